package wasmfile

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/tetratelabs/wazero"
)

// withData returns a module with one page of memory, and these segments.
func withData(segments ...[]byte) *Module {
	m := &Module{}
	m.add(MemorySection, []byte{0, 1})
	for _, segment := range segments {
		m.add(DataSection, segment)
	}
	return m
}

func at(address int64, text string) []byte {
	return appendBytes(Code{active}.Const(I32, address).Op(OpEnd), []byte(text))
}

func TestJoinData(t *testing.T) {
	m := withData(at(64, "b"), at(65+maxGap, "c"), at(63, "a"), at(67+2*maxGap, "d"))
	m.JoinData()
	if want := withData(at(63, "ab"+string(make([]byte, maxGap))+"c"), at(67+2*maxGap, "d")); !bytes.Equal(m.Encode(), want.Encode()) {
		t.Errorf("got %q", m.Encode())
	}

	named := withData(at(0, "a"), at(2, "b"))
	named.section(DataCountSection).body = []byte{2}
	sum := appendBytes(Code{active}.Const(I32, 4).Const(I32, 4).Op(0x6a, OpEnd), []byte("c"))
	for name, m := range map[string]*Module{
		"no data":           withData(),
		"named by code":     named,
		"an overlap":        withData(at(1, "x"), at(0, "ab"), at(3, "c")),
		"a passive segment": withData(at(0, "a"), at(2, "b"), []byte{1, 0}),
		"a sum":             withData(at(0, "a"), at(2, "b"), sum),
		"past 2 GiB":        withData(at(0, "a"), at(2, "b"), at(-60, "c")),
	} {
		before := m.Encode()
		if m.JoinData(); !bytes.Equal(m.Encode(), before) {
			t.Errorf("%s: it was changed", name)
		}
	}
}

func FuzzJoinedDataMakesTheSameMemory(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		var segments [][]byte
		for address := random.Int64N(PageSize); len(segments) < 20; address += random.Int64N(4*maxGap) - maxGap {
			segments = append(segments, at(address, "toolhost"[random.IntN(9):]))
		}
		f.Add(withData(segments...).section(DataSection).body)
	}
	f.Fuzz(func(t *testing.T, section []byte) {
		// wazero allocates by the sizes that it reads, so they are checked first.
		r := &reader{data: section}
		if r.each(func() { r.dataAddress(); r.bytes() }); r.err != nil {
			return
		}
		runtime := wazero.NewRuntimeWithConfig(t.Context(), wazero.NewRuntimeConfigInterpreter())
		defer runtime.Close(t.Context())
		memory := func(m *Module) []byte {
			instance, err := runtime.Instantiate(t.Context(), m.Encode())
			if err != nil {
				return nil
			}
			data, _ := instance.Memory().Read(0, PageSize)
			return data
		}
		m := withData()
		m.section(DataSection).body = section
		want := memory(m)
		if m.JoinData(); !bytes.Equal(memory(m), want) {
			t.Errorf("it became %q", m.section(DataSection).body)
		}
	})
}
