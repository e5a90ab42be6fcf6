package host_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/schema"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

func serveFiles(t *testing.T, manifest string, run func(tiers.Call) tiers.Result) *host.Host {
	config := on(&faketier.Tier{At: manifests.GVisor, OnRun: func(_ context.Context, _ *manifests.Tool, call tiers.Call) (tiers.Result, error) {
		return run(call), nil
	}})
	config.MaxInput, config.MaxFiles = 1024, 4096
	return serve(t, config, "name: t\n"+manifest)
}

func wantFit(t *testing.T, listed []byte, value string, fits bool) {
	t.Helper()
	s, err := schema.Compile(listed)
	if err != nil {
		t.Fatalf("%s: %v", listed, err)
	}
	if err := s.Check([]byte(value), 0); (err == nil) != fits {
		t.Errorf("%.200s against the listed %s: %v", value, listed, err)
	}
}

func TestFilesIn(t *testing.T) {
	var seen string
	h := serveFiles(t, "files: {in: [a, b]}\ninput_schema: {required: [a]}", func(call tiers.Call) tiers.Result {
		seen = fmt.Sprintf("%s %.20q", call.Input, call.Files)
		return tiers.Result{Output: []byte("{}")}
	})
	sized := func(n int) string { return `{"name":"x","text":"` + strings.Repeat("y", n) + `"}` }
	for name, c := range map[string]struct {
		input string
		code  tiers.Code
		want  string
	}{
		"text": {`{ "n": 1152921504606846977, "a" : {"text":"é\n","name":"r é.csv"}, "s":"\u003c" }`, "",
			`{ "n": 1152921504606846977, "a" : "/in/r é.csv", "s":"\u003c" } [{"r é.csv" "é\n"}]`},
		"base64":         {`{"a":{"name":"d/x","base64":"//4A\r\nQQ==\n"}}`, "", `{"a":"/in/d/x"} [{"d/x" "\xff\xfe\x00A"}]`},
		"URL base64":     {`{"a":{"name":"x","base64":"__4AQQ"}}`, "", `{"a":"/in/x"} [{"x" "\xff\xfe\x00A"}]`},
		"empty":          {`{"a":{"name":"x","text":""}}`, "", `{"a":"/in/x"} [{"x" ""}]`},
		"one name twice": {`{"a":` + sized(1) + `,"b":` + sized(2) + `}`, "", `{"a":"/in/x","b":"/in/2/x"} [{"x" "y"} {"2/x" "yy"}]`},
		"at the ceiling": {`{"a":` + sized(4096) + `}`, "", `{"a":"/in/x"} [{"x" "yyyyyyyyyyyyyyyyyyyy"}]`},

		"past the ceiling":  {`{"a":` + sized(4096) + `,"b":` + sized(1) + `}`, tiers.TooLarge, "4 KiB"},
		"far past it":       {`{"a":` + sized(1<<20), tiers.TooLarge, "4 KiB"},
		"too much besides":  {`{"a":` + sized(1) + `,"s":` + sized(1024) + `}`, tiers.TooLarge, "1 KiB"},
		"left out":          {`{}`, tiers.InvalidInput, "a"},
		"a path":            {`{"a":"/etc/passwd"}`, tiers.InvalidInput, `{"name": "data.csv", "text"`},
		"a path, as well":   {`{"a":` + sized(1) + `,"\u0061":"/mnt/x"}`, tiers.InvalidInput, ""},
		"a path, in caps":   {`{"a":` + sized(1) + `,"A":"/mnt/x"}`, tiers.InvalidInput, `spelled "a"`},
		"ref":               {`{"a":{"name":"x","ref":"sha256:0"}}`, tiers.InvalidInput, "no file store"},
		"both":              {`{"a":{"name":"x","text":"","base64":""}}`, tiers.InvalidInput, "send one"},
		"null text":         {`{"a":{"name":"x","text":null}}`, tiers.InvalidInput, "not a string"},
		"unknown member":    {`{"a":{"name":"x","content":""}}`, tiers.InvalidInput, `"content"`},
		"not base64":        {`{"a":{"name":"x","base64":"a, b"}}`, tiers.InvalidInput, "not base64"},
		"name leads out":    {`{"a":{"name":"../tool/x","text":""}}`, tiers.InvalidInput, "relative path"},
		"absolute name":     {`{"a":{"name":"/x","text":""}}`, tiers.InvalidInput, "relative path"},
		"control character": {`{"a":{"name":"x\u0000","text":""}}`, tiers.InvalidInput, "relative path"},
		"long name":         {`{"a":{"name":"` + strings.Repeat("n", 256) + `","text":""}}`, tiers.InvalidInput, "255"},
		"not JSON":          {`{"a":{"name":`, tiers.InvalidInput, "JSON"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := h.Call(t.Context(), host.Request{Tool: "t", Input: []byte(c.input)})
			if c.code != "" {
				wantError(t, err, c.code, c.want)
				return
			}
			if err != nil || seen != c.want {
				t.Errorf("the tool saw %s, %v; want %s", seen, err, c.want)
			}
			wantFit(t, h.List()[0].InputSchema, c.input, true)
		})
	}
}

func TestListedInputSchemaAsksForAFile(t *testing.T) {
	const asPath = `{properties: {a: {type: string, description: Sales.}}, additionalProperties: false}`
	for _, authors := range []string{
		"", "input_schema: " + asPath, "input_schema: {allOf: [" + asPath + "]}", `input_schema: {$ref: "#/$defs/in", $defs: {in: ` + asPath + "}}",
	} {
		h := serveFiles(t, "files: {in: [a]}\n"+authors, func(call tiers.Call) tiers.Result { return tiers.Result{Output: call.Input} })
		const good = `{"a":{"name":"x","text":"1"}}`
		if _, err := h.Call(t.Context(), host.Request{Tool: "t", Input: []byte(good)}); err != nil {
			t.Errorf("%s: %v", authors, err)
		}
		listed := h.List()[0].InputSchema
		wantFit(t, listed, good, true)
		wantFit(t, listed, `{"a":"/in/x"}`, false)
		wantFit(t, listed, `{"a":{"name":"x"}}`, false)
		if authors != "" && !strings.Contains(string(listed), "Sales.") {
			t.Errorf("%s lost the description", listed)
		}
	}
}

func TestFilesOut(t *testing.T) {
	two := []tiers.File{{Name: "d/b.bin", Data: []byte{0, 1}}, {Name: "a.txt", Data: []byte("<é>\n")}}
	for name, c := range map[string]struct {
		manifest, output string
		files            []tiers.File
		code             tiers.Code
		want             string
	}{
		"object": {"output_schema: {properties: {n: {}}, additionalProperties: false}", `{"n": 1152921504606846977}`, two, "",
			`{"n": 1152921504606846977,"files":[{"name":"a.txt","text":"<é>\n"},{"name":"d/b.bin","base64":"AAE="}]}`},
		"none":       {"", `{}`, nil, "", `{"files":[]}`},
		"text":       {"run: {wasm: tool.wasm, output: text}", "hi", nil, "", `{"text":"hi","files":[]}`},
		"no object":  {"", "7\n", nil, "", `{"result":7,"files":[]}`},
		"array":      {`output_schema: {type: array, items: {$ref: "#/$defs/n"}, $defs: {n: {type: integer}}}`, `[1]`, nil, "", `{"result":[1],"files":[]}`},
		"name taken": {"", `{"files":3}`, nil, tiers.InvalidOutput, "another name"},
		"bad name":   {"", `{}`, []tiers.File{{Name: "../x"}}, tiers.InvalidOutput, "relative path"},
		"too large":  {"", `{}`, []tiers.File{{Name: "x", Data: make([]byte, 4097)}}, tiers.TooLarge, "4 KiB"},
	} {
		t.Run(name, func(t *testing.T) {
			h := serveFiles(t, "files: {out: true}\n"+c.manifest, func(tiers.Call) tiers.Result {
				return tiers.Result{Output: []byte(c.output), Files: c.files}
			})
			result, err := h.Call(t.Context(), host.Request{Tool: "t"})
			if c.code != "" {
				wantError(t, err, c.code, c.want)
				return
			}
			if err != nil || string(result.Output) != c.want {
				t.Errorf("got %s, %v; want %s", result.Output, err, c.want)
			}
			wantFit(t, h.List()[0].OutputSchema, c.want, true)
		})
	}
}
