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

// Append adds encoded entries to a section that is a vector, making the section if need be.
func (m *Module) Append(id SectionID, entries ...[]byte) {
	s := m.section(id)
	r := &reader{data: s.body}
	body := append(AppendU32(nil, r.u32()+uint32(len(entries))), r.data...)
	for _, entry := range entries {
		body = append(body, entry...)
	}
	s.body = body
}

// Encode returns an export as an entry for [Module.Append].
func (e Export) Encode() []byte {
	return AppendU32(append(AppendBytes(nil, []byte(e.Name)), byte(e.Kind)), e.Index)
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
// what rewrite returns for it. An error from reading a body ends it.
func (m *Module) RewriteCode(rewrite func(*Body) []byte) error {
	s := m.section(CodeSection)
	r := &reader{data: s.body}
	count := (&reader{data: s.body}).u32()
	if uint64(count) > uint64(len(m.Funcs)) {
		return fmt.Errorf("not a valid WebAssembly 2.0 module: it has %d function bodies for %d functions", count, len(m.Funcs))
	}
	out := AppendU32(make([]byte, 0, len(s.body)), count)
	index := uint32(len(m.Funcs)) - count
	r.each(func() {
		body := newBody(index, r.bytes())
		out = AppendBytes(out, rewrite(body))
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
			name = AppendBytes(nil, []byte(s.name))
		}
		out = AppendU32(append(out, byte(s.id)), uint32(len(name)+len(s.body)))
		out = append(append(out, name...), s.body...)
	}
	return out
}
