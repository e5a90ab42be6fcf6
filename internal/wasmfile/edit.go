package wasmfile

import (
	"fmt"
	"slices"
)

// SetCustom replaces every custom section of that name with one at the end.
func (m *Module) SetCustom(name string, body []byte) {
	m.sections = slices.DeleteFunc(m.sections, func(s section) bool { return s.id == CustomSection && s.name == name })
	m.sections = append(m.sections, section{id: CustomSection, name: name, body: body})
}

// Remove drops a section.
func (m *Module) Remove(id SectionID) {
	m.sections = slices.DeleteFunc(m.sections, func(s section) bool { return s.id == id })
}

// AddTypes adds signatures, after those that there are.
func (m *Module) AddTypes(signatures ...FuncType) {
	entries := make([][]byte, len(signatures))
	for i, t := range signatures {
		entries[i] = appendBytes(appendBytes([]byte{funcTypeForm}, []byte(string(t.Params))), []byte(string(t.Results)))
	}
	m.add(TypeSection, entries...)
	m.Types = append(m.Types, signatures...)
}

// AddFunc adds a function with no locals and returns its index. The code needs no final end.
func (m *Module) AddFunc(t FuncType, code Code) uint32 {
	typeIndex := uint32(len(m.Types))
	m.AddTypes(t)
	m.add(FunctionSection, AppendU32(nil, typeIndex))
	m.add(CodeSection, appendBytes(nil, append(Code{0}, code...).Op(OpEnd)))
	m.Funcs = append(m.Funcs, typeIndex)
	return uint32(len(m.Funcs) - 1)
}

// AddGlobal adds a mutable i32 or i64 that starts at zero, and returns its
// index. The module must import no globals.
func (m *Module) AddGlobal(t ValueType) uint32 {
	m.add(GlobalSection, Code{byte(t), 1}.Const(t, 0).Op(OpEnd))
	m.Globals = append(m.Globals, Global{Type: t, Mutable: true})
	return uint32(len(m.Globals) - 1)
}

// AddEmptyMemory adds a memory that has no pages and cannot grow.
func (m *Module) AddEmptyMemory() {
	empty := Limits{HasMax: true}
	m.add(MemorySection, empty.appendTo(nil))
	m.Memories = append(m.Memories, empty)
}

// AddExport adds an export.
func (m *Module) AddExport(name string, kind Kind, index uint32) {
	m.add(ExportSection, AppendU32(append(appendBytes(nil, []byte(name)), byte(kind)), index))
	m.Exports = append(m.Exports, Export{Name: name, Kind: kind, Index: index})
}

// CapTables lowers the maximum of each table to that many elements.
func (m *Module) CapTables(elements uint32) {
	m.Remove(TableSection)
	for i := range m.Tables {
		t := &m.Tables[i]
		if !t.HasMax || t.Max > elements {
			t.Max, t.HasMax = elements, true
		}
		m.add(TableSection, t.appendTo([]byte{byte(t.Type)}))
	}
}

// appendTo encodes limits that have a maximum.
func (l Limits) appendTo(p []byte) []byte { return AppendU32(AppendU32(append(p, 1), l.Min), l.Max) }

// add appends entries to a section that is a vector, making the section if need be.
func (m *Module) add(id SectionID, entries ...[]byte) {
	s := m.section(id)
	r := &reader{data: s.body}
	count := AppendU32(nil, r.u32()+uint32(len(entries)))
	s.body = slices.Concat(count, r.data, slices.Concat(entries...))
}

func (m *Module) section(id SectionID) *section {
	at := 0
	for i, s := range m.sections {
		if s.id == id {
			return &m.sections[i]
		}
		if s.id != CustomSection && s.id.rank() < id.rank() {
			at = i + 1
		}
	}
	m.sections = slices.Insert(m.sections, at, section{id: id, body: []byte{0}})
	return &m.sections[at]
}

// RewriteCode replaces the body of each function that the module defines with
// what rewrite returns for it, which must not change the module. An error from reading a body ends it.
func (m *Module) RewriteCode(rewrite func(*Body) Code) error {
	s := m.section(CodeSection)
	r := &reader{data: s.body}
	count := (&reader{data: s.body}).u32()
	if uint64(count) > uint64(len(m.Funcs)) {
		return fmt.Errorf("not a valid WebAssembly 2.0 module: it has %d function bodies for %d functions", count, len(m.Funcs))
	}
	out := AppendU32(make([]byte, 0, len(s.body)), count)
	index := uint32(len(m.Funcs)) - count
	r.each(func() {
		body := newBody(m.Types[m.Funcs[index]], r.bytes())
		out = appendBytes(out, rewrite(body))
		if body.code.err != nil {
			r.failf("function %d: %w", index, body.code.err)
		}
		index++
	})
	if len(r.data) > 0 {
		r.failf("the code section has bytes left over")
	}
	if r.err != nil {
		return fmt.Errorf("not a valid WebAssembly 2.0 module: %w", r.err)
	}
	s.body = out
	return nil
}

// Encode returns the binary, with the edits made so far.
func (m *Module) Encode() []byte {
	out := []byte(magic + version)
	for _, s := range m.sections {
		var name []byte
		if s.id == CustomSection {
			name = appendBytes(nil, []byte(s.name))
		}
		out = AppendU32(append(out, byte(s.id)), uint32(len(name)+len(s.body)))
		out = append(append(out, name...), s.body...)
	}
	return out
}
