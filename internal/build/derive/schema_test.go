package derive

import (
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"math/big"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/internal/schema"
)

var (
	fset    = token.NewFileSet()
	imports = importer.ForCompiler(fset, "gc", exportData)
)

// exportData asks the go command, as a test built with -trimpath does not know GOROOT.
func exportData(pkg string) (io.ReadCloser, error) {
	path, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", pkg).Output()
	if err != nil {
		return nil, err
	}
	return os.Open(strings.TrimSpace(string(path)))
}

func derive(t *testing.T, source, name string, direction Direction) (string, error) {
	t.Helper()
	file, err := parser.ParseFile(fset, "source.go", source, 0)
	if err != nil {
		t.Fatal(err)
	}
	pkg, err := (&types.Config{Importer: imports}).Check("p", fset, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	object := pkg.Scope().Lookup(name)
	raw, err := Schema(object.Type(), direction, object.Pos())
	return string(raw), err
}

// withField is a package whose type T has one field, on line 3. Its tag is written between apostrophes.
func withField(field string) string {
	return "package p\ntype T struct {\n" + strings.ReplaceAll(field, "'", "`") + "\n}\ntype inner struct{ A int }"
}

func TestFields(t *testing.T) {
	for _, c := range []struct {
		field     string
		direction Direction
		want      string
	}{
		{`A []string`, Output, `{"type":"array","items":{"type":"string"}}},"required":["A"]`},
		{`A map[string]uint`, Output, `{"type":"object","additionalProperties":{"type":"integer","minimum":0}}},"required":["A"]`},
		{`A *int`, Input, `{"type":["integer","null"]}}`},
		{`A *int`, Output, `{"type":["integer","null"]}},"required":["A"]`},
		{`A *int 'json:",omitempty"'`, Output, `{"type":"integer"}}`},
		{`A int8 'json:",omitzero" maximum:"9" yaml:"a" db:"a"'`, Input, `{"type":"integer","minimum":-128,"maximum":9}}`},
		{`A *string 'enum:"a, b" description:"Which."'`, Input, `{"type":["string","null"],"enum":["a","b",null],"description":"Which."}}`},
		{`A float64 'enum:"1,2.5"'`, Input, `{"type":"number","enum":[1,2.5]}},"required":["A"]`},
		{`A int64 'maximum:"9007199254740993"'`, Input, `{"type":"integer","maximum":9007199254740993}},"required":["A"]`},
		{`A []string 'pattern:"^\\d+$" maxItems:"3" uniqueItems:"true"'`, Input,
			`{"type":"array","items":{"type":"string","pattern":"^\\d+$"},"maxItems":3,"uniqueItems":true}},"required":["A"]`},
	} {
		got, err := derive(t, withField(c.field), "T", c.direction)
		if want := `{"type":"object","properties":{"A":` + c.want + `,"additionalProperties":false}`; err != nil || got != want {
			t.Errorf("%s:\n got %s, %v\nwant %s", c.field, got, err, want)
		}
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	for field, want := range map[string]string{
		`A chan int`:                      "cannot carry the type chan int",
		`A []func()`:                      "cannot carry the type func()",
		`A error`:                         "cannot carry the type error",
		`A map[bool]int`:                  "cannot carry the keys",
		`*inner`:                          "embed it without the *",
		`A int 'minimum:"one"'`:           `"one" is not a JSON number`,
		`A int 'minLength:"1"'`:           "for a value of type string",
		`A string 'maxLength:"-1"'`:       "must be at least 0",
		`A string 'pattern:"("'`:          "missing closing )",
		`A string 'pattern:"\d"'`:         "double each backslash",
		`A string 'json:"a",title:"b"'`:   "cannot read the tag",
		`A string 'json: "a"'`:            "cannot read the tag",
		`A string 'descripton:"a"'`:       `did you mean "description"`,
		`A string 'maxlength:"1"'`:        `did you mean "maxLength"`,
		`A int 'min:"1"'`:                 "use minimum",
		`A int 'default:"1"'`:             "choose the default in the handler",
		`A int 'enum:"1,b"'`:              `"b" is not of type integer`,
		`A int 'minimum:"2" maximum:"1"'`: "minimum is greater than maximum",
	} {
		_, err := derive(t, withField(field), "T", Input)
		if fault, ok := errors.AsType[*Error](err); !ok || fset.Position(fault.Pos).Line != 3 || !strings.Contains(fault.Message, want) {
			t.Errorf("%s: got %v, want %q on line 3", field, err, want)
		}
	}
}

func TestOtherPackagesTagsPass(t *testing.T) {
	if _, err := derive(t, withField(`A int 'form:"a" xml:"a" toml:"a" validate:"gt=0" env:"A" example:"1"'`), "T", Input); err != nil {
		t.Error(err)
	}
}

func TestTypesThatDoubleAreRefused(t *testing.T) {
	source := "package p\ntype T40 int\n"
	for i := range 40 {
		source += fmt.Sprintf("type T%d struct{ A, B []T%d }\n", i, i+1)
	}
	if _, err := derive(t, source, "T0", Input); err == nil || !strings.Contains(err.Error(), "use a smaller type") {
		t.Errorf("got %v", err)
	}
}

func keysOf(t *testing.T, object []byte) (keys []string) {
	decoder := json.NewDecoder(strings.NewReader(string(object)))
	for _, err := decoder.Token(); decoder.More(); err = decoder.Decode(new(json.RawMessage)) {
		if err != nil {
			t.Fatal(err)
		}
		key, _ := decoder.Token()
		keys = append(keys, fmt.Sprint(key))
	}
	return keys
}

func TestAgreesWithEncodingJSON(t *testing.T) {
	source, err := os.ReadFile("types_test.go")
	if err != nil {
		t.Fatal(err)
	}
	address := netip.MustParseAddr("192.0.2.1")
	tree := Tree{Next: &Tree{}, Children: []Tree{{}}}
	for _, c := range []struct {
		name  string
		value any      // with every field present
		wrong []string // pairs of a part of its JSON, and a replacement that must be refused
	}{
		{"Embedding", &Embedding{Right: &Right{}}, []string{`"Tagged":""`, `"Tagged":0`, `"Shadowed":false`, `"Shadowed":""`, `"first":0,`, ``}},
		{"Forms", &Forms{Bytes: []byte{1}, Number: "1", Big: big.NewInt(7), Flag: new(true), ByNumber: map[int]string{-1: ""},
			ByText: map[netip.Addr]float32{address: 1}, InMap: map[string]pointerText{"a": {}}},
			[]string{`"AQ=="`, `[1]`, `[0,0]`, `[0,256]`, `"Big":7`, `"Big":"7"`, `"Quoted":"0"`, `"Quoted":0`, `"-1"`, `"x"`, `"text"`, `{"N":0}`, `"true"`, `"yes"`}},
		{"Tree", &tree, []string{`[{"Next":null}]`, `[{"Next":1}]`}},
		{"Forest", &Forest{Page[Tree]{[]Tree{tree}}, &tree}, []string{`{"Next":null}`, `{"Next":{"Next":1}}`}},
	} {
		raw, err := derive(t, string(source), c.name, Output)
		if err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		compiled, _ := schema.Compile([]byte(raw))
		encoded, err := json.Marshal(c.value)
		if err != nil {
			t.Fatal(err)
		}
		if err := compiled.Check(encoded, 0); err != nil {
			t.Errorf("%s: %v\n%s\n%s", c.name, err, encoded, raw)
		}
		var parts struct{ Properties json.RawMessage }
		if err := json.Unmarshal([]byte(raw), &parts); err != nil {
			t.Fatal(err)
		}
		if got, want := fmt.Sprint(keysOf(t, parts.Properties)), fmt.Sprint(keysOf(t, encoded)); got != want {
			t.Errorf("%s has properties %s, and encoding/json writes %s", c.name, got, want)
		}
		for i := 0; i < len(c.wrong); i += 2 {
			if changed := strings.Replace(string(encoded), c.wrong[i], c.wrong[i+1], 1); compiled.Check([]byte(changed), 0) == nil {
				t.Errorf("%s accepts %s", c.name, changed)
			}
		}
	}
}
