package program

import (
	"slices"

	"github.com/toolhost/toolhost/internal/wasmfile"
	"github.com/toolhost/toolhost/tiers/wasm/internal/engine"
)

// RewriteVersion is part of the key of cached code. Raise it when Rewrite's output changes.
const RewriteVersion = "1"

const reservedPrefix = "toolhost:"

// The exports that Rewrite adds.
const (
	// Start is the module's start function, if it had one. The host calls it, so that it is metered.
	Start = reservedPrefix + "start"
	// Grow is memory.grow, as (pages i32) -> i32.
	Grow = reservedPrefix + "grow"
	// LastGrown returns the results of the guest's last memory.grow and table.grow,
	// which tell whether a limit caused its failure.
	LastGrown = reservedPrefix + "last_grown"
	// Save returns every mutable global, and Restore sets them. They are absent
	// if the module has state that neither they nor its memory hold.
	Save    = reservedPrefix + "save"
	Restore = reservedPrefix + "restore"
)

const (
	addedGlobals = 2
	// maxSavedGlobals keeps Save and Restore within every engine's limit on a signature.
	maxSavedGlobals = 256
)

// Rewrite adds the exports above and caps the tables. The module must have
// passed Inspect and be valid: an invalid one could name what is added.
func Rewrite(binary []byte) ([]byte, error) {
	m, err := wasmfile.Parse(binary)
	if err != nil {
		return nil, err
	}
	memoryGrown, tableGrown := m.AddGlobal(wasmfile.I32), m.AddGlobal(wasmfile.I32)
	restorable := true
	err = m.RewriteCode(func(body *wasmfile.Body) wasmfile.Code {
		code := body.Declare()
		for op, raw := range body.Instructions() {
			code = append(code, raw...)
			switch op {
			case wasmfile.OpMemoryGrow:
				code = code.Index(wasmfile.OpGlobalSet, memoryGrown).Index(wasmfile.OpGlobalGet, memoryGrown)
			case wasmfile.OpTableGrow:
				code = code.Index(wasmfile.OpGlobalSet, tableGrown).Index(wasmfile.OpGlobalGet, tableGrown)
				restorable = false
			case wasmfile.OpTableSet, wasmfile.OpTableFill, wasmfile.OpTableCopy, wasmfile.OpTableInit,
				wasmfile.OpElemDrop, wasmfile.OpDataDrop:
				restorable = false
			}
		}
		return code
	})
	if err != nil {
		return nil, err
	}

	m.CapTables(MaxTableElements)
	if len(m.Memories) == 0 {
		m.AddEmptyMemory()
	}
	m.AddExport(engine.MemoryExport, wasmfile.KindMemory, 0)
	if m.Start != nil {
		m.Remove(wasmfile.StartSection)
		m.AddExport(Start, wasmfile.KindFunc, *m.Start)
	}
	i32 := []wasmfile.ValueType{wasmfile.I32}
	export(m, Grow, i32, i32, wasmfile.Code{}.Index(wasmfile.OpLocalGet, 0).Index(wasmfile.OpMemoryGrow, 0))
	export(m, LastGrown, nil, slices.Repeat(i32, 2),
		wasmfile.Code{}.Index(wasmfile.OpGlobalGet, memoryGrown).Index(wasmfile.OpGlobalGet, tableGrown))
	if restorable {
		exportGlobals(m)
	}
	return m.Encode(), nil
}

// exportGlobals adds Save and Restore, if every mutable global is a plain number.
func exportGlobals(m *wasmfile.Module) {
	var types []wasmfile.ValueType
	var save, restore wasmfile.Code
	for i, index := range mutableGlobals(m) {
		t := m.Globals[index].Type
		if i >= maxSavedGlobals || t == wasmfile.V128 || t == wasmfile.FuncRef || t == wasmfile.ExternRef {
			return
		}
		types = append(types, t)
		save = save.Index(wasmfile.OpGlobalGet, index)
		restore = restore.Index(wasmfile.OpLocalGet, uint32(i)).Index(wasmfile.OpGlobalSet, index)
	}
	export(m, Save, nil, types, save)
	export(m, Restore, types, nil, restore)
}

func export(m *wasmfile.Module, name string, params, results []wasmfile.ValueType, code wasmfile.Code) {
	m.AddExport(name, wasmfile.KindFunc, m.AddFunc(wasmfile.FuncType{Params: params, Results: results}, code))
}
