package strict

import (
	"fmt"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/internal/schema"
)

var inputCases = []struct{ name, original, listed string }{
	{"none", ``, `{"type":"object","properties":{}}`},
	{"null", `null`, `{"type":"object","properties":{}}`},
	{"true", `true`, `{"type":"object","properties":{}}`},
	{
		"a plain schema keeps its order and its digits",
		`{"type":"object","properties":{"z":{"maximum":9007199254740993},"a":{"pattern":"^<(?:a)$"}},"additionalProperties":false,"required":["z"]}`,
		`{"type":"object","properties":{"z":{"maximum":9007199254740993},"a":{"pattern":"^<(?:a)$"}},"additionalProperties":false,"required":["z"]}`,
	},
	{
		"definitions and recursion stay",
		`{"type":"object","properties":{"a":{"$ref":"#/$defs/a"},"next":{"$ref":"#"}},"$defs":{"a":{"type":"string"}}}`,
		`{"type":"object","properties":{"a":{"$ref":"#/$defs/a"},"next":{"$ref":"#"}},"$defs":{"a":{"type":"string"}}}`,
	},
	{
		"alternatives",
		`{"oneOf":[{"properties":{"k":{"const":1},"a":{}}},{"properties":{"k":{"const":2}}}]}`,
		`{"type":"object","properties":{"k":{"anyOf":[{"const":1},{"const":2}]},"a":{}},"description":"The arguments must also fit this JSON Schema: ` +
			`{\"oneOf\":[{\"properties\":{\"k\":{\"const\":1},\"a\":{}}},{\"properties\":{\"k\":{\"const\":2}}}]}"}`,
	},
	{
		"a reference at the top",
		`{"$ref":"#/$defs/in","allOf":[{"properties":{"b":{}},"required":["b"]}],"$defs":{"in":{"properties":{"a":{}},"required":["a"]}}}`,
		`{"$defs":{"in":{"properties":{"a":{}},"required":["a"]}},"type":"object","properties":{"a":{},"b":{}},"required":["a","b"]}`,
	},
	{
		"a string",
		`{"type":"string"}`,
		`{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}`,
	},
	{
		"a wrapped reference to the top is written out",
		`{"type":"array","items":{"anyOf":[{"type":"number"},{"$ref":"#"}]}}`,
		`{"type":"object","properties":{"input":{"type":"array","items":{"anyOf":[{"type":"number"},{}]}}},"required":["input"]}`,
	},
	{
		"booleans, headers and arrays without items",
		`{"type":["object","null"],"properties":{"a":true,"b":false,"c":{"type":"array","x-mcp-header":"C"}}}`,
		`{"type":"object","properties":{"a":{},"b":{"not":{}},"c":{"type":"array","items":{}}}}`,
	},
	{
		"draft 4",
		`{"$schema":"http://json-schema.org/draft-04/schema#","type":"object","properties":{"a":{"minimum":0,"exclusiveMinimum":true},"id":{"items":[{}]}}}`,
		`{"type":"object","properties":{"a":{"exclusiveMinimum":0},"id":{"prefixItems":[{}]}}}`,
	},
	{
		"a pattern that only Go reads",
		`{"type":"object","properties":{"a":{"pattern":"(?i)x"}}}`,
		`{"type":"object","properties":{"a":{"description":"It must match the RE2 pattern (?i)x"}}}`,
	},
	{
		"an odd name",
		`{"type":"object","properties":{"a b":{}},"required":["a b"],"additionalProperties":false}`,
		`{"type":"object","properties":{},"description":"The arguments must also fit this JSON Schema: {\"properties\":{\"a b\":{}},\"required\":[\"a b\"]}"}`,
	},
}

func TestInput(t *testing.T) {
	for _, c := range inputCases {
		got, err := Input([]byte(c.original))
		if err != nil || string(got.JSON) != c.listed || got.Wrapped != strings.Contains(c.listed, `"input"`) {
			t.Errorf("%s: %v, wrapped %v\n got %s\nwant %s", c.name, err, got.Wrapped, got.JSON, c.listed)
		}
	}
}

var outputCases = []struct{ original, result, listed string }{
	{``, `1`, ``},
	{`{"minimum":1}`, `1`, ``},
	{`{"type":"array"}`, `[]`, `{"type":"object","properties":{"result":{"type":"array"}},"required":["result"]}`},
	{
		`{"$id":"urn:x","type":"object","properties":{"a":{"format":"email","pattern":"(?i)x"},"b":{"prefixItems":[{}],"items":false}}}`,
		`{"a":"X","b":[1]}`,
		`{"type":"object","properties":{"a":{},"b":{}}}`,
	},
	{
		`{"$ref":"#/$defs/n","$defs":{"n":{"type":"object","properties":{"next":{"$ref":"#/$defs/n","description":"d"}},"additionalProperties":false}}}`,
		`{"next":{"next":{}}}`,
		`{"type":"object","properties":{"next":{"description":"d"}},"additionalProperties":false}`,
	},
	{
		`{"type":"object","properties":{"r":{"$id":"urn:r","items":{"$ref":"#/$defs/a"},"$defs":{"a":{"type":"null"}}}},"$defs":{"a":{"type":"string"}}}`,
		`{"r":[null]}`,
		`{"type":"object","properties":{"r":{"items":{"type":"null"}}}}`,
	},
	{`{"type":"object","patternProperties":{"^x":{}},"additionalProperties":false}`, `{"x":1}`, `{"type":"object"}`},
}

func TestOutput(t *testing.T) {
	for _, c := range outputCases {
		if got, err := Output([]byte(c.original), false); err != nil || string(got.JSON) != c.listed {
			t.Errorf("%s: %v\n got %s\nwant %s", c.original, err, got.JSON, c.listed)
		}
	}
}

func TestReferencesCannotMultiplyASchema(t *testing.T) {
	definitions := `"d0":{"description":"` + strings.Repeat("x", 1000) + `"}`
	for i := 1; i <= 10; i++ {
		reference := fmt.Sprintf(`{"$ref":"#/$defs/d%d"}`, i-1)
		definitions += fmt.Sprintf(`,"d%d":{"anyOf":[%s]}`, i, strings.Repeat(reference+",", 19)+reference)
	}
	raw := []byte(`{"type":"object","properties":{"a":{"$ref":"#/$defs/d10"},"b":{"$ref":"#b"}},"$defs":{` + definitions + `}}`)
	input, _ := Input(raw)
	output, _ := Output(raw, false)
	for _, listed := range []Schema{input, output} {
		if size := len(listed.JSON); size == 0 || size > 128<<10 {
			t.Errorf("%d bytes are listed for %d", size, len(raw))
		}
	}
}

// FuzzSchemas holds both forms to their promises for any schema that a host accepts.
func FuzzSchemas(f *testing.F) {
	for _, c := range inputCases {
		f.Add(c.original, `{}`)
	}
	for _, c := range outputCases {
		f.Add(c.original, c.result)
	}
	f.Fuzz(func(t *testing.T, raw, result string) {
		input, inputErr := Input([]byte(raw))
		output, outputErr := Output([]byte(raw), false)
		original, err := schema.Compile([]byte(raw))
		if err != nil {
			return
		}
		if inputErr != nil || outputErr != nil {
			t.Fatal(inputErr, outputErr)
		}
		top, _ := parse(input.JSON)
		if top.text("type") != "object" || top.child("properties") == nil || top.has("oneOf") || top.has("anyOf") || top.has("allOf") || top.has("$ref") {
			t.Fatalf("the input is listed as %s", input.JSON)
		}
		if _, err := schema.Compile(input.JSON); err != nil {
			t.Fatalf("%s: %v", input.JSON, err)
		}
		listed, err := schema.Compile(output.JSON)
		if err != nil {
			t.Fatalf("%s: %v", output.JSON, err)
		}
		if original.Check([]byte(result), 0) != nil {
			return
		}
		if output.Wrapped {
			result = `{"result":` + result + `}`
		}
		if err := listed.Check([]byte(result), 0); err != nil {
			t.Fatalf("%s refuses %s: %v", output.JSON, result, err)
		}
	})
}
