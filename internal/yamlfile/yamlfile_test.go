package yamlfile_test

import (
	"encoding/json"
	"regexp"
	"testing"

	"github.com/toolhost/toolhost/internal/yamlfile"
)

func TestJSON(t *testing.T) {
	for text, want := range map[string]string{
		"{z: 1, a: [True, ~, no, '1', 2030-01-01, <b>]}":                  `{"z":1,"a":[true,null,"no","1","2030-01-01","<b>"]}`,
		"[9007199254740993, 123456789012345678901234567890, 1.10, 1e999]": `[9007199254740993,123456789012345678901234567890,1.10,1e999]`,
		"[1_000, +1, .5, -.5, 1., 0xff, !!str 1]":                         `[1000,1,0.5,-0.5,1,255,"1"]`,
		"{a: &x {p: 1, q: 2}, b: {<<: *x, q: 3}}":                         `{"a":{"p":1,"q":2},"b":{"q":3,"p":1}}`,
		"---\n1: x\n---\n": `{"1":"x"}`,
	} {
		root, err := yamlfile.Parse("f", []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		if got := root.JSON(); string(got) != want || root.Err() != nil {
			t.Errorf("%s: got %s, %v; want %s", text, got, root.Err(), want)
		}
	}
}

func TestSet(t *testing.T) {
	for text, want := range map[string]string{
		"# head\na:   1  # one":       "# head\na:   1  # one\nk:\n  x: 1\n",
		"\ufeffa: 1\r\n":              "a: 1\r\nk:\r\n  x: 1\r\n",
		"k: {y: 2} # old\na: 1 # one": "k: # old\n  x: 1\na: 1 # one\n",
		"k:\na: 1\n":                  "k:\n  x: 1\na: 1\n",
		`{"a": 1}`:                    "{\"a\": 1, k: {x: 1}}\n",
		"  a: 1\n":                    "a: 1\nk:\n  x: 1\n",
		"a: 1\n...\n":                 "a: 1\nk:\n  x: 1\n",
	} {
		if got, err := yamlfile.Set("f", []byte(text), "k", "x: 1"); string(got) != want || err != nil {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func FuzzYAMLToJSON(f *testing.F) {
	f.Add("a: &x [1_0, .5, {<<: {b: 0x1}}]\nc: *x")
	f.Fuzz(func(t *testing.T, text string) {
		if root, err := yamlfile.Parse("f", []byte(text)); err == nil {
			if got := root.JSON(); root.Err() == nil && !json.Valid(got) {
				t.Errorf("%q gives %s", text, got)
			}
		}
	})
}

func FuzzParseJSON(f *testing.F) {
	f.Add(`{"a": [1.10, {"b": null}], "c": "\ud83d\ude00"}`)
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := yamlfile.ParseJSON("f", []byte(text)); err == nil && !json.Valid(got) {
			t.Errorf("%q gives %s", text, got)
		}
	})
}

func TestPastedTextNamesItsFault(t *testing.T) {
	for text, want := range map[string]string{
		"```yaml\nname: a\n```\n":            "f:1: .*code fence",
		"name: a\nrun:\u00a0b\ntier: wasm\n": "f:2: .*no-break",
		"name:\u3000a\nrun: b\n":             "f:1: .*special space",
	} {
		if _, err := yamlfile.Parse("f", []byte(text)); err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
