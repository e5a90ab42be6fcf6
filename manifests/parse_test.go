package manifests

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const everyField = `toolhost: 1
name: wordcount
version: 1.10
description: Zähle die Wörter.
run:
  command: [python3, main.py]   # starts in /tool
  image: python
  output: text
input_schema: {type: object, maximum: 9007199254740993}
output_schema: true
deterministic: false
idempotent: false
files: {in: [data], out: true}
trust:
  source: third-party
  runs_untrusted_code: true
  data: high-stakes
grants:
  filesystem: none
  mounts: [reference]
  egress:
    - {host: api.example.com, methods: [POST, GET], paths: [/v1/items/], secret: items_token}
    - {host: example.org, scheme: http, port: 8080}
limits: {fuel: 1000000000, memory: 128MiB, timeout: 90s, output: 1MiB, cpu: 0.5, processes: 8, scratch: 1GiB}
budget: {latency: 50ms, cost: low}
tier: microvm
`

var everyFieldParsed = &Manifest{
	Name: "wordcount", Version: "1.10", Description: "Zähle die Wörter.", Path: "tool.yaml",
	Run:         Run{Command: []string{"python3", "main.py"}, Image: "python", TextOutput: true},
	InputSchema: json.RawMessage(`{"type":"object","maximum":9007199254740993}`), OutputSchema: json.RawMessage("true"),
	Files: Files{In: []string{"data"}, Out: true},
	Trust: Trust{ThirdParty: true, RunsUntrustedCode: true, HighStakes: true, Answered: true},
	Grants: Grants{Filesystem: Scratch, Mounts: []string{"reference"}, Egress: []Egress{
		{Scheme: "https", Host: "api.example.com", Port: 443, Methods: []string{"GET", "POST"}, Paths: []string{"/v1/items/"}, Secret: "items_token"},
		{Scheme: "http", Host: "example.org", Port: 8080, Methods: []string{"GET"}, Paths: []string{"/"}},
	}},
	Limits: Limits{Fuel: 1e9, Memory: 128 << 20, Timeout: 90 * time.Second, Output: 1 << 20, CPU: 0.5, Processes: 8, Scratch: 1 << 30},
	Budget: Budget{Latency: 50 * time.Millisecond, LowCost: true},
	Tier:   MicroVM,
}

func parseText(text string) (*Manifest, error) {
	return parse("tool.yaml", []byte(text), func(string) ([]byte, error) { return nil, fs.ErrNotExist })
}

func TestManifestReadsAsMeant(t *testing.T) {
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		text, _ := unicode.UTF16(order, mark).NewEncoder().String(strings.ReplaceAll(everyField, "\n", "\r\n"))
		return text
	}
	texts := []string{
		everyField, "\ufeff" + everyField, "---\n" + everyField + "...\n", strings.TrimSpace(everyField),
		utf16(unicode.LittleEndian, unicode.UseBOM), utf16(unicode.BigEndian, unicode.UseBOM), utf16(unicode.LittleEndian, unicode.IgnoreBOM),
	}
	for _, respelt := range [][2]string{
		{"\n", "\r\n"}, {"\n", "\r"}, {"\n", "  \n\n"}, {"128MiB", "128MB"}, {"128MiB", "128 MiB"}, {"128MiB", "134217728"},
		{"1000000000", "1e9"}, {"1000000000", "1_000_000_000"}, {"1000000000", `"1,000,000,000"`}, {"microvm", "microVM"},
		{"90s", "1m30s"}, {"90s", "90 seconds"}, {"0.5", "500m"}, {"third-party", "Third party"}, {"code: true", "code: yes"},
		{"[data]", "data"}, {"[POST, GET]", "[get, post, GET]"}, {"api.example.com", "API.Example.com."},
		{"{type: object, maximum: 9007199254740993}", `'{"type": "object", "maximum": 9007199254740993}'`},
	} {
		texts = append(texts, strings.ReplaceAll(everyField, respelt[0], respelt[1]))
	}
	for _, text := range texts {
		if got, err := parseText(text); err != nil || !reflect.DeepEqual(got, everyFieldParsed) {
			t.Errorf("%q:\n got %+v, %v\nwant %+v", text, got, err, everyFieldParsed)
		}
	}
}

func TestDefaults(t *testing.T) {
	for text, want := range map[string]Manifest{
		`run: {wasm: .\out\a.wasm}`:                     {Run: Run{Wasm: "out/a.wasm"}, Idempotent: true},
		"run: {command: ./a}\ntrust:":                   {Run: Run{Command: []string{"./a"}, Image: "base"}, Idempotent: true},
		"run: {plugin: a}":                              {Run: Run{Plugin: "a"}},
		"run: {plugin: a}\ngrants: {mounts: [b, a, b]}": {Run: Run{Plugin: "a"}, Grants: Grants{Filesystem: ReadOnly, Mounts: []string{"a", "b"}}},
	} {
		want.Name, want.Path, want.Limits = "a", "tool.yaml", DefaultLimits()
		if got, err := parseText("name: a\n" + text); err != nil || !reflect.DeepEqual(*got, want) {
			t.Errorf("%s:\n got %+v, %v\nwant %+v", text, got, err, want)
		}
	}
}

func aliasBomb() string {
	text := "input_schema:\n  a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 30; i++ {
		text += fmt.Sprintf("  a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	return text
}

// faults are each the third line of a manifest, and what its error must say.
var faults = map[string]string{
	"limts: {}":                                              `3: unknown key "limts"; did you mean "limits"?`,
	"limits:\n  fuel: 1\n  memroy: 1GiB":                     `5: limits: unknown key "memroy"; did you mean "memory"?`,
	"banana: 1":                                              "3: unknown key \"banana\"; use one of toolhost, name,",
	"name: b":                                                `3: the key "name" is already on line 1`,
	"input_schema: {type: a, type: b}":                       `3: input_schema: the key "type" is already on line 3`,
	"toolhost: 2\nnew_key: 1":                                "3: toolhost: the file has format 2, and this toolhost reads format 1; upgrade",
	"tier: gvsior":                                           `3: tier: unknown tier "gvsior"; did you mean "gvisor"?`,
	"tier: process":                                          "3: tier: only run.plugin",
	"trust: {source: thrid-party}":                           `3: trust.source: unknown value "thrid-party"; did you mean "third-party"?`, //nolint:misspell // on purpose
	"trust: {runs_untrusted_code: maybe}":                    "3: trust.runs_untrusted_code: \"maybe\" is neither",
	"trust: {reviewed: true}":                                `3: trust: unknown key "reviewed"`,
	"trust: first-party":                                     "3: trust: expected",
	"version: 1 beta":                                        "3: version:",
	"description: [a, b]":                                    "3: description: expected one value",
	"description: Note: this":                                "3: not valid YAML",
	"limits:\n\tfuel: 1":                                     "4: not valid YAML",
	"limits: {memory: 64}":                                   "3: limits.memory: 64 bytes is not from 64 KiB",
	"limits: {memory: lots}":                                 `3: limits.memory: "lots" is not a size`,
	"limits: {timeout: 10}":                                  "3: limits.timeout: \"10\" is not a length of time; write a number and its unit",
	"limits: {timeout: 0s}":                                  "3: limits.timeout: must be more than zero",
	"limits: {timeout: 100w}":                                "3: limits.timeout: must be from",
	"limits: {fuel: -1}":                                     "3: limits.fuel:",
	"limits: {fuel: 1e30}":                                   "3: limits.fuel: \"1e30\" is too large",
	"limits: {processes: 1e10}":                              "3: limits.processes: must be at most",
	"grants: {mounts: [../etc]}":                             "3: grants.mounts[0]:",
	"grants: {egress: [a.com]}":                              "3: grants.egress[0]: write a rule",
	"grants: {egress: [{port: 1}]}":                          "3: grants.egress[0].host: missing",
	"grants: {egress: [{host: '*.a.com'}]}":                  "has a wildcard",
	"grants: {egress: [{host: 'https://a.com'}]}":            "is more than a host",
	"grants: {egress: [{host: аpple.com}]}":                  "xn--",
	"grants: {egress: [{host: a, port: 65536}]}":             "port: must be from 1 to 65535",
	"grants: {egress: [{host: a, methods: [PSOT]}]}":         `did you mean "POST"?`,
	"grants: {egress: [{host: a, methods: []}]}":             "an empty list allows nothing",
	"grants: {egress: [{host: a, paths: [/a/%2e%2E/b]}]}":    "is not a path prefix",
	"grants: {egress: [{host: a, paths: [/a/*]}]}":           "is not a path prefix",
	"deterministic: true\ngrants: {egress: [{host: a.com}]}": "3: deterministic: a tool with egress cannot be deterministic",
	"input_schema: [object]":                                 "3: input_schema: a schema is a mapping",
	"input_schema: ../in.json":                               "3: input_schema: \"../in.json\" leads outside",
	"input_schema: in.json":                                  `3: input_schema: cannot read "in.json"`,
	"input_schema: {maximum: .inf}":                          "3: input_schema.maximum: \".inf\" is not a JSON number",
	"input_schema: {maximum: 010}":                           "is not a JSON number",
	"input_schema: &a {not: *a}":                             "an alias contains itself",
	"input_schema: " + strings.Repeat("[", 300) + strings.Repeat("]", 300): "deeper than the ceiling of 256",
	aliasBomb():                   "aliases expand the file",
	"description: !!binary YQ==":  `3: the tag "!!binary"`,
	"---\ntier: wasm":             "3: a second YAML document",
	"<<<<<<< HEAD":                "3: the file is half merged",
	"description: caf\xe9":        "3: this line is not UTF-8",
	"# a comment\u2028tier: wasm": "3: this line holds the control character U+2028",
}

func TestFaultsNameTheLineAndTheMend(t *testing.T) {
	texts := map[string]string{
		"":                                                  "1: name: missing",
		"name: a":                                           "1: run: missing",
		"name: text.hash\nrun: {wasm: a}":                   `1: name: "text.hash" is not a name`,
		"name: " + strings.Repeat("n", 49):                  "is not a name",
		"name: a\nrun: a.wasm":                              "2: run: say what kind",
		"name: a\nrun: {}":                                  "2: run: give one of",
		"name: a\nrun:\n  wasm: a\n  plugin: b":             "4: run.plugin: run.wasm is also set",
		"name: a\nrun: {wasm: /etc/a}":                      "leads outside",
		"name: a\nrun: {wasm: 'C:\\a'}":                     "leads outside",
		"name: a\nrun: {plugin: a/../../b}":                 "leads outside",
		"name: a\nrun: {wasm: a, image: base}":              "2: run.image: only run.command",
		"name: a\nrun: {command: python3 a.py}":             "write it as a list",
		"name: a\nrun: {command: []}":                       "name a program",
		"name: a\nrun: {command: [a]}\ndeterministic: true": "3: deterministic: only a Wasm tool",
	}
	for fault, want := range faults {
		texts["name: a\nrun: {wasm: a.wasm}\n"+fault] = want
	}
	for text, want := range texts {
		_, err := parseText(text)
		if fault, ok := errors.AsType[*Error](err); !ok || fault.Line == 0 || !strings.HasPrefix(err.Error(), "tool.yaml:") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestSecretIsNotRepeated(t *testing.T) {
	_, err := parseText("name: a\nrun: {wasm: a}\ngrants: {egress: [{host: a, secret: Bearer hunter2}]}")
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(everyField)
	for fault := range faults {
		f.Add("name: a\nrun: {wasm: a.wasm}\n" + fault)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m, err := parseText(text)
		if err != nil {
			if _, ok := errors.AsType[*Error](err); !ok {
				t.Errorf("%v is not an *Error", err)
			}
			return
		}
		l := m.Limits
		if !ValidName(m.Name) || min(l.Memory, l.Output, l.Scratch, int64(l.Timeout), int64(l.Fuel), int64(l.Processes)) <= 0 ||
			m.Run.Wasm != "" && !fs.ValidPath(m.Run.Wasm) || m.InputSchema != nil && !json.Valid(m.InputSchema) {
			t.Errorf("accepted %+v", m)
		}
	})
}
