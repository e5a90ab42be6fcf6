package wasmfile

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
)

func sample() []byte {
	m := &Module{}
	m.AddEmptyMemory()
	counter := m.AddGlobal(I64)
	code := Code{}.Const(I64, -1<<40).Index(OpGlobalSet, counter).Index(OpLocalGet, 0)
	m.AddExport("f", KindFunc, m.AddFunc(FuncType{Params: []ValueType{I32, F64}, Results: []ValueType{I32}}, code))
	return m.Encode()
}

func parse(t *testing.T, binary []byte) *Module {
	t.Helper()
	m, err := Parse(binary)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestSectionsAreAddedInOrder(t *testing.T) {
	m := parse(t, sample())
	export, _ := m.Export("f")
	if signature, _ := m.FuncType(export.Index); signature.String() != "(i32, f64) -> i32" || len(m.Memories) != 1 || m.Globals[0] != (Global{I64, true}) {
		t.Errorf("%+v", m)
	}
}

func TestDescriptionIsReplacedAndVersioned(t *testing.T) {
	m := parse(t, sample())
	for _, schema := range []string{`{"type":"string"}`, `{"maximum":9007199254740993}`} {
		if err := m.SetDescription(Description{InputSchema: json.RawMessage(schema)}); err != nil {
			t.Fatal(err)
		}
		m = parse(t, m.Encode())
		if d, err := m.Description(); err != nil || string(d.InputSchema) != schema || d.OutputSchema != nil {
			t.Errorf("got %s, %v", d, err)
		}
	}
	for body, want := range map[string]string{`{"toolhost":2}`: "upgrade toolhost", `{"toolhost":1`: "damaged"} {
		m.SetCustom(descriptionSection, []byte(body))
		if _, err := m.Description(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", body, err)
		}
	}
}

func TestCountsAreNotTrusted(t *testing.T) {
	for body, want := range map[string]string{
		"\x01\x05\xff\xff\xff\xff\x0f":       "ceiling is 1000000",
		"\x01\x03\xff\xff\x03":               "ends too early",
		"\x01\xff\xff\xff\xff\x0f":           "ends too early",
		"\x03\x02\x01\x07":                   "unknown type 7",
		"\x07\x01\x00\x07\x01\x00":           "repeated",
		strings.Repeat("\x00\x01\x00", 1001): "more than 1000 sections",
	} {
		if _, err := Parse([]byte(magic + version + body)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.12q: got %v, want %q", body, err, want)
		}
	}
}

// FuzzParse checks that what parses is written back as something that parses the same.
func FuzzParse(f *testing.F) {
	f.Add(sample())
	f.Fuzz(func(t *testing.T, binary []byte) {
		m, err := Parse(binary)
		if err != nil {
			return
		}
		once := m.Encode()
		if twice := parse(t, once).Encode(); !bytes.Equal(once, twice) {
			t.Errorf("%x became %x", once, twice)
		}
	})
}
