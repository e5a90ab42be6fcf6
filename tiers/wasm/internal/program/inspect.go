// Package program checks that a module can be a tool, and rewrites it so that
// the host can save and restore its state on any engine.
package program

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/toolhost/toolhost/imports"
	"github.com/toolhost/toolhost/internal/wasmfile"
)

// The exports that a tool's author provides.
const (
	CommandMain = "_start"
	Initialize  = "_initialize"
	Warm        = "toolhost_warm"
	SDKMain     = "toolhost_call"
)

// Tables live outside linear memory, so they have ceilings of their own: 8 MB in all.
const (
	MaxTables        = 4
	MaxTableElements = 250_000
)

// A Program is what is known of a module without compiling it.
type Program struct {
	// SDK means that the module exports SDKMain. Any other is a WASI command.
	SDK bool
	// Go means that Go's linker made it.
	Go bool
	// MinMemory and MaxMemory are the module's own bounds, in bytes.
	MinMemory, MaxMemory int64
	// Globals is how many values Save returns and Restore takes.
	Globals int
}

// Inspect refuses, by name, an import outside the table and a missing entry point.
func Inspect(binary []byte) (Program, error) {
	m, err := wasmfile.Parse(binary)
	if err != nil {
		return Program{}, err
	}
	for _, imp := range m.Imports {
		signature := imp.Type.String()
		if imp.Kind != wasmfile.KindFunc {
			signature = "a " + imp.Kind.String()
		}
		if _, err := imports.Check(imp.Module, imp.Name, signature); err != nil {
			return Program{}, err
		}
	}
	if err := errors.Join(checkExports(m), checkTables(m)); err != nil {
		return Program{}, err
	}
	if len(m.Memories) > 1 {
		return Program{}, errors.New("the module has more than one memory, which is not supported")
	}

	p := Program{Globals: len(mutableGlobals(m)) + addedGlobals}
	_, p.SDK = m.Export(SDKMain)
	producers, _ := m.Custom("producers")
	p.Go = bytes.Contains(producers, []byte("\x0eGo cmd/compile"))
	for _, memory := range m.Memories {
		p.MinMemory, p.MaxMemory = int64(memory.Min)*wasmfile.PageSize, 1<<32
		if memory.HasMax {
			p.MaxMemory = int64(memory.Max) * wasmfile.PageSize
		}
	}
	return p, nil
}

func checkExports(m *wasmfile.Module) error {
	signatures := map[string]string{CommandMain: "()", Initialize: "()", Warm: "(i64, i32, i32) -> i32", SDKMain: "(i32)"}
	runnable := false
	for _, e := range m.Exports {
		if strings.HasPrefix(e.Name, reservedPrefix) {
			return fmt.Errorf("the module exports %.100q, and names that start with %q are the host's; rename it", e.Name, reservedPrefix)
		}
		want, known := signatures[e.Name]
		if !known {
			continue
		}
		if got, ok := m.FuncType(e.Index); !ok || e.Kind != wasmfile.KindFunc || got.String() != want {
			return fmt.Errorf("the module's export %s must be a function of type %s", e.Name, want)
		}
		runnable = runnable || e.Name == CommandMain || e.Name == SDKMain
	}
	if !runnable {
		return fmt.Errorf("the module exports neither %s nor %s; build it with a toolhost SDK, or as a WASI preview 1 command", SDKMain, CommandMain)
	}
	return nil
}

func checkTables(m *wasmfile.Module) error {
	if len(m.Tables) > MaxTables {
		return fmt.Errorf("the module has %d tables, and the ceiling is %d", len(m.Tables), MaxTables)
	}
	for _, table := range m.Tables {
		if table.Min > MaxTableElements {
			return fmt.Errorf("the module has a table of %d elements, and the ceiling is %d", table.Min, MaxTableElements)
		}
	}
	return nil
}

func mutableGlobals(m *wasmfile.Module) (indexes []uint32) {
	for i, g := range m.Globals {
		if g.Mutable {
			indexes = append(indexes, uint32(i))
		}
	}
	return indexes
}
