package schema

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// FuzzScan holds the scanner to encoding/json, but for what it refuses on purpose.
func FuzzScan(f *testing.F) {
	for _, seed := range []string{`{"a":[1,-0.5e+3,true,false,null,"\u00e9\n\ud800é"],"b":{}}`, ` [] `, `01`, `1.`, `-`, `[1,]`, `{"a":1,}`,
		`"\x"`, `"\u12"`, "\"\n\"", `tru`, `{"a" 1}`, `[1 2]`, `1e`, "\x00", `[}`, `{"a":1]`, `"\`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, err := scan(data, nil, maxMaxDepth)
		valid := json.Valid(data) && utf8.Valid(data)
		if (err == nil) != valid && (err == nil || !strings.HasSuffix(err.Error(), "appears twice")) {
			t.Errorf("%q: valid is %v, and the scanner says %v", data, valid, err)
		}
	})
}

// Neither the scanner's rules nor the gates may change a verdict of the bare library.
func TestAgreesWithTheLibrary(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(1, 2))}
	verdicts := map[[2]bool]int{}
	for range 1500 {
		raw := `{"$defs":{"d":` + g.schema(2) + `},` + g.keywords(2) + `}`
		document, _ := jsonschema.UnmarshalJSON(strings.NewReader(raw))
		compiler := jsonschema.NewCompiler()
		if err := compiler.AddResource(location, document); err != nil {
			t.Fatal(err)
		}
		bare, s := compiler.MustCompile(location), compile(t, raw)
		for range 30 {
			input := []byte(g.value(2))
			value, _ := jsonschema.UnmarshalJSON(bytes.NewReader(input))
			want, got := bare.Validate(value), s.Check(input, 0)
			if (want == nil) != (got == nil) || got != nil && !strings.HasPrefix(got.Error(), "$") {
				t.Fatalf("%s against %s:\nlibrary: %v\n   ours: %v", input, raw, want, got)
			}
			byRule, _ := scan(input, s.rule, DefaultMaxDepth)
			verdicts[[2]bool{got == nil, byRule}]++
		}
	}
	for _, verdict := range [][2]bool{{true, true}, {true, false}, {false, false}} {
		if verdicts[verdict] < 2000 {
			t.Errorf("too few cases of one kind to prove much: %v", verdicts)
		}
	}
}

type generator struct{ *rand.Rand }

func (g generator) pick(options ...string) string { return options[g.IntN(len(options))] }

func (g generator) number() string {
	return g.pick("0", "-0", "1", "1.0", "2", "-1", "0.5", "1e0", "0.50000000000000000001", "9007199254740992",
		"9007199254740993", "9223372036854775807", "9223372036854775808", "1e400", "-1e400", "1e-400")
}

func (g generator) value(depth int) string {
	switch kind := g.IntN(3 + min(depth, 1)*3); kind {
	case 0:
		return g.number()
	case 1:
		return g.pick(`""`, `"a"`, `"\u0061"`, `"ab"`, `"é"`, `"\ud83d\ude00"`, `"1"`)
	case 2:
		return g.pick("null", "true", "false")
	case 3:
		items := make([]string, []int{0, 1, 2, 3, 12}[g.IntN(5)])
		for i := range items {
			items[i] = g.value(depth - 1)
		}
		return "[" + strings.Join(items, ",") + "]"
	}
	var members []string
	for _, key := range []string{g.pick(`"a"`, `"\u0061"`), `"b"`, `"c"`} {
		if g.IntN(2) == 0 {
			members = append(members, key+":"+g.value(depth-1))
		}
	}
	return "{" + strings.Join(members, ",") + "}"
}

func (g generator) schema(depth int) string {
	if depth < 0 || g.IntN(8) == 0 {
		return g.pick("true", "false", "{}", `{"$ref":"#/$defs/d"}`, `{"$ref":"#"}`, `{"type":"integer"}`)
	}
	return "{" + g.keywords(depth) + "}"
}

func (g generator) keywords(depth int) string {
	sub := func() string { return g.schema(depth - 1) }
	var members []string
	used := map[string]bool{}
	for range 1 + g.IntN(3) {
		keyword := g.pick("type", "enum", "properties", "additionalProperties", "required", "items", "minimum", "maximum",
			"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "pattern", "anyOf")
		if g.IntN(4) == 0 {
			keyword = g.pick("anyOf", "oneOf", "allOf", "not", "if", "then", "else", "const", "contains", "prefixItems", "uniqueItems", "$ref",
				"propertyNames", "patternProperties", "unevaluatedItems", "unevaluatedProperties", "dependentSchemas",
				"exclusiveMinimum", "exclusiveMaximum")
		}
		if used[keyword] {
			continue
		}
		used[keyword] = true
		var value string
		switch keyword {
		case "type":
			value = g.pick(`"integer"`, `"number"`, `"string"`, `"object"`, `"array"`, `["boolean","null"]`)
		case "enum":
			value = `["a",` + g.value(1) + `]`
		case "const":
			value = g.value(1)
		case "properties", "patternProperties", "dependentSchemas":
			value = `{"a":` + sub() + `,"b":` + sub() + `}`
		case "required":
			value = g.pick(`["a"]`, `["b","c"]`)
		case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum":
			value = g.number()
		case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
			value = g.pick("0", "1", "2")
		case "pattern":
			value = g.pick(`"^a"`, `"^.$"`)
		case "anyOf", "oneOf", "allOf", "prefixItems":
			value = "[" + sub() + "," + sub() + "]"
		case "uniqueItems":
			value = "true"
		case "$ref":
			value = `"#/$defs/d"`
		default:
			value = sub()
		}
		members = append(members, `"`+keyword+`":`+value)
	}
	return strings.Join(members, ",")
}
