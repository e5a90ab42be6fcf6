// Package wasmfile reads and rewrites WebAssembly 2.0 binaries without
// compiling them. It treats its input as hostile, takes time and memory in
// proportion to it, and leaves type checking to the engine.
package wasmfile

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	magic   = "\x00asm"
	version = "\x01\x00\x00\x00"

	funcTypeForm = 0x60

	// maxEntries is the Web's limit on types, functions, globals and exports.
	maxEntries = 1_000_000
	// maxSections bounds custom sections, each of which costs more to hold than to write.
	maxSections = 1000
)

// PageSize is the unit of a linear memory's size.
const PageSize = 64 << 10

// A SectionID names a section.
type SectionID byte

// The sections.
const (
	CustomSection SectionID = iota
	TypeSection
	ImportSection
	FunctionSection
	TableSection
	MemorySection
	GlobalSection
	ExportSection
	StartSection
	ElementSection
	CodeSection
	DataSection
	DataCountSection
)

// rank is a section's place in a module: the data count comes before the code.
func (id SectionID) rank() int {
	if id == DataCountSection {
		return 2*int(CodeSection) - 1
	}
	return 2 * int(id)
}

// A Kind is the kind of an import or an export.
type Kind byte

// The kinds.
const (
	KindFunc Kind = iota
	KindTable
	KindMemory
	KindGlobal
)

func (k Kind) String() string { return [...]string{"function", "table", "memory", "global"}[k] }

// A ValueType is a type as the binary format encodes it.
type ValueType byte

// The value types.
const (
	I32       ValueType = 0x7f
	I64       ValueType = 0x7e
	F32       ValueType = 0x7d
	F64       ValueType = 0x7c
	V128      ValueType = 0x7b
	FuncRef   ValueType = 0x70
	ExternRef ValueType = 0x6f
)

var typeNames = map[ValueType]string{
	I32: "i32", I64: "i64", F32: "f32", F64: "f64", V128: "v128", FuncRef: "funcref", ExternRef: "externref",
}

func (t ValueType) String() string { return typeNames[t] }

// A FuncType is a function's signature.
type FuncType struct{ Params, Results []ValueType }

// String prints the signature as "(i32, i64) -> i32", or "()" for none.
func (t FuncType) String() string {
	list := func(types []ValueType) string {
		names := make([]string, len(types))
		for i, t := range types {
			names[i] = t.String()
		}
		return strings.Join(names, ", ")
	}
	if len(t.Results) == 0 {
		return "(" + list(t.Params) + ")"
	}
	return "(" + list(t.Params) + ") -> " + list(t.Results)
}

// An Import is something that a module needs from its host.
type Import struct {
	Module, Name string
	Kind         Kind
	Type         FuncType // of a function
}

// An Export is something that a module offers.
type Export struct {
	Name  string
	Kind  Kind
	Index uint32
}

// Limits is the size of a memory, in pages, or of a table, in elements.
type Limits struct {
	Min, Max uint32
	HasMax   bool
}

// A Table is the type of a table that the module defines.
type Table struct {
	Type ValueType
	Limits
}

// A Global is the type of a global that the module defines.
type Global struct {
	Type    ValueType
	Mutable bool
}

type section struct {
	id   SectionID
	name string // of a custom section
	body []byte
}

// A Module is a parsed binary. Change it through its methods, not its fields.
type Module struct {
	Types    []FuncType
	Imports  []Import
	Funcs    []uint32 // the type index of every function, imported ones first
	Tables   []Table
	Memories []Limits
	Globals  []Global
	Exports  []Export
	Start    *uint32

	sections []section
}

// Parse reads a module. The result shares memory with binary and never changes it.
func Parse(binary []byte) (*Module, error) {
	header, ok := bytes.CutPrefix(binary, []byte(magic))
	switch {
	case !ok || len(header) < len(version):
		return nil, errors.New(`not a WebAssembly binary: it does not start with "\0asm"; name the compiled .wasm file`)
	case header[2] == 1 && header[3] == 0:
		return nil, errors.New("this is a component-model binary, and only core modules run; build it for WASI preview 1 (wasip1)")
	case string(header[:len(version)]) != version:
		return nil, fmt.Errorf("unknown WebAssembly binary version % x; build it for WASI preview 1 (wasip1)", header[:len(version)])
	}

	m := &Module{}
	r := &reader{data: header[len(version):]}
	for lastRank := 0; len(r.data) > 0; {
		s := section{id: SectionID(r.byte()), body: r.bytes()}
		if s.id != CustomSection {
			if s.id.rank() <= lastRank {
				r.failf("section %d is repeated or out of order", s.id)
			}
			lastRank = s.id.rank()
		}
		if err := m.parseSection(&s); err != nil {
			r.failf("section %d: %w", s.id, err)
		}
		if m.sections = append(m.sections, s); len(m.sections) > maxSections {
			r.failf("it has more than %d sections", maxSections)
		}
	}
	if r.err != nil {
		return nil, fmt.Errorf("not a valid WebAssembly 2.0 module: %w", r.err)
	}
	return m, nil
}

func (m *Module) parseSection(s *section) error {
	r := &reader{data: s.body}
	switch s.id {
	case CustomSection:
		s.name = r.name()
		s.body = r.data
		return r.err
	case TypeSection:
		r.each(func() {
			if form := r.byte(); form != funcTypeForm {
				r.failf("type form %#x belongs to the GC proposal, which is not supported", form)
			}
			m.Types = append(m.Types, FuncType{Params: r.valueTypes(), Results: r.valueTypes()})
		})
	case ImportSection:
		r.each(func() { m.parseImport(r) })
	case FunctionSection:
		r.each(func() { m.addFunc(r) })
	case TableSection:
		r.each(func() { m.Tables = append(m.Tables, Table{Type: r.valueType(), Limits: r.limits()}) })
	case MemorySection:
		r.each(func() { m.Memories = append(m.Memories, r.limits()) })
	case GlobalSection:
		r.each(func() {
			m.Globals = append(m.Globals, Global{Type: r.valueType(), Mutable: r.byte() != 0})
			for r.err == nil && r.instruction() != OpEnd { //nolint:revive // passes the initial value
			}
		})
	case ExportSection:
		r.each(func() { m.Exports = append(m.Exports, Export{Name: r.name(), Kind: r.kind(), Index: r.u32()}) })
	case StartSection:
		m.Start = new(r.u32())
	case ElementSection, CodeSection, DataSection, DataCountSection:
		return nil
	default:
		return errors.New("it belongs to a proposal that is not supported, such as exception handling")
	}
	if len(r.data) > 0 {
		r.failf("it has bytes left over")
	}
	return r.err
}

func (m *Module) parseImport(r *reader) {
	imp := Import{Module: r.name(), Name: r.name(), Kind: r.kind()}
	switch imp.Kind {
	case KindFunc:
		imp.Type = m.addFunc(r)
	case KindTable:
		r.valueType()
		r.limits()
	case KindMemory:
		r.limits()
	case KindGlobal:
		r.valueType()
		r.byte()
	}
	m.Imports = append(m.Imports, imp)
}

func (m *Module) addFunc(r *reader) FuncType {
	index := r.u32()
	if uint64(index) >= uint64(len(m.Types)) {
		r.failf("a function has the unknown type %d", index)
		return FuncType{}
	}
	m.Funcs = append(m.Funcs, index)
	return m.Types[index]
}

func (r *reader) kind() Kind {
	k := Kind(r.byte())
	if k > KindGlobal {
		r.failf("import or export kind %d is not supported", k)
		return KindFunc
	}
	return k
}

func (r *reader) valueType() ValueType {
	t := ValueType(r.byte())
	if t.String() == "" {
		r.failf("value type %#x is not supported", byte(t))
	}
	return t
}

func (r *reader) valueTypes() (types []ValueType) {
	r.each(func() {
		if types = append(types, r.valueType()); len(types) > 1000 {
			r.failf("a signature has more than 1000 types")
		}
	})
	return types
}

func (r *reader) limits() Limits {
	flags := r.byte()
	if flags > 1 {
		r.failf("shared, 64-bit and custom-page memories and tables are not supported")
	}
	l := Limits{Min: r.u32(), HasMax: flags == 1}
	if l.HasMax {
		l.Max = r.u32()
	}
	return l
}

// FuncType returns the signature of a function, if there is one at that index.
func (m *Module) FuncType(index uint32) (FuncType, bool) {
	if uint64(index) >= uint64(len(m.Funcs)) {
		return FuncType{}, false
	}
	return m.Types[m.Funcs[index]], true
}

// Export returns the export of that name.
func (m *Module) Export(name string) (Export, bool) {
	i := slices.IndexFunc(m.Exports, func(e Export) bool { return e.Name == name })
	if i < 0 {
		return Export{}, false
	}
	return m.Exports[i], true
}

// Custom returns the first custom section of that name.
func (m *Module) Custom(name string) ([]byte, bool) {
	for _, s := range m.sections {
		if s.id == CustomSection && s.name == name {
			return s.body, true
		}
	}
	return nil, false
}
