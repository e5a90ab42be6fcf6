package wasmfile

import (
	"errors"
	"slices"
)

// ReplaceImport puts a function in the place of the import at that index, and leaves
// calls to it as they are. The module must import only functions.
func (m *Module) ReplaceImport(index uint32, module, name string, t FuncType) error {
	if int(index) >= len(m.Imports) || slices.ContainsFunc(m.Imports, func(imp Import) bool { return imp.Kind != KindFunc }) {
		return errors.New("the module lacks that import, or imports more than functions")
	}
	m.Imports[index], m.Funcs[index] = Import{Module: module, Name: name, Type: t}, uint32(len(m.Types))
	m.AddTypes(t)
	m.Remove(ImportSection)
	for i, imp := range m.Imports {
		names := appendBytes(appendBytes(nil, []byte(imp.Module)), []byte(imp.Name))
		m.add(ImportSection, AppendU32(append(names, byte(KindFunc)), m.Funcs[i]))
	}
	return nil
}

// RemoveExports drops every export.
func (m *Module) RemoveExports() {
	m.Remove(ExportSection)
	m.Exports = nil
}

// AddToTable puts a function at the end of the first table, which must exist, and returns its place.
func (m *Module) AddToTable(function uint32) uint32 {
	place := m.Tables[0].Min
	m.Tables[0].Min++
	m.Tables[0].Max = max(m.Tables[0].Max, place+1)
	m.Remove(TableSection)
	for _, t := range m.Tables {
		if t.HasMax {
			m.add(TableSection, t.appendTo([]byte{byte(t.Type)}))
		} else {
			m.add(TableSection, AppendU32([]byte{byte(t.Type), 0}, t.Min))
		}
	}
	m.add(ElementSection, AppendU32(append(Code{0}.Const(I32, int64(place)).Op(OpEnd), 1), function))
	return place
}

// AddPassiveData adds a segment for memory.init, and returns its index.
func (m *Module) AddPassiveData(data []byte) uint32 {
	index := (&reader{data: m.section(DataSection).body}).u32()
	m.add(DataSection, appendBytes([]byte{1}, data))
	m.section(DataCountSection).body = AppendU32(nil, index+1)
	return index
}
