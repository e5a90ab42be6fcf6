package tooltest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

func TestDifference(t *testing.T) {
	long := strings.Repeat("x", 300)
	for _, c := range []struct {
		got, want string
		partly    bool
		fault     string
	}{
		{`{"a":1.50,"b":[-0,1e2]}`, `{"b":[0,100],"a":15e-1}`, false, ""},
		{`9007199254740993`, `9007199254740992`, false, "result is 9007199254740993, want 9007199254740992"},
		{`-1`, `1`, false, "result is -1"},
		{`1e999999999`, `1`, false, "want 1"},
		{`"1"`, `1`, false, `result is "1", want 1`},
		{`{}`, `null`, false, "want null"},
		{`{"a":1,"b":2}`, `{"a":1}`, false, `also has {"b":2}`},
		{`{"a":{"b":2,"c":3}}`, `{"a":{"b":2}}`, true, ""},
		{`{"a":{}}`, `{"a":{"b":null}}`, true, "result.a.b is missing"},
		{`[1,2,3]`, `[1,3]`, true, ""},
		{`[1,2,3]`, `[3,1]`, true, "lacks 1"},
		{`[1,2,3]`, `[1,1]`, true, "lacks 1"},
		{`[1]`, `[]`, true, "has 1 items, want 0"},
		{`[1,2,3]`, `[1,3]`, false, "has 3 items, want 2"},
		{`[{"a":1}]`, `[{"a":2}]`, true, "result[0].a is 1, want 2"},
		{`"33"`, `"3"`, true, `want "3"`},
		{`"` + long + `a"`, `"` + long + `b"`, false, "differs at byte 300"},
	} {
		if fault := difference([]byte(c.got), []byte(c.want), c.partly); (fault == "") != (c.fault == "") || !strings.Contains(fault, c.fault) {
			t.Errorf("%.40s against %.40s: got %q, want %q", c.got, c.want, fault, c.fault)
		}
	}
}

var badFiles = map[string]string{
	"":                                                       "there are none",
	"toolhost: 2\nmore: 1":                                   "upgrade toolhost",
	"cases:\n- name: a\n  outputs: 1":                        `tests.yaml:3: cases[0]: unknown key "outputs"; did you mean "output"`,
	"cases: [{output: 1, error: timeout}]":                   "only one of",
	"cases: [{includes: }]":                                  "it is empty",
	"cases: [{error: invalid}]":                              "unknown value",
	"cases: [{error: {message: a}}]":                         "name the error's code",
	"cases: [{name: a}, {name: a}]":                          "already on line 1",
	"cases: [{files: {a: nothing.csv}}]":                     `cannot read "nothing.csv"`,
	"cases: [{files: {a: ../outside}}]":                      `cannot read "../outside"`,
	"cases: [{input: 1, files: {a: b}}]":                     "must be a mapping",
	"cases: [{http: [{url: /a}]}]":                           "whole address",
	"cases: [{http: [{url: 'http://a', status: 99}]}]":       "from 200 to 599",
	"cases: [{http: [{url: 'http://a', body: a, json: 1}]}]": "only one of body",
}

func folderWith(t *testing.T, manifest, cases string) string {
	t.Helper()
	dir := t.TempDir()
	faketier.WriteTool(t, dir, "tool", "name: tool\n"+manifest)
	for name, data := range map[string]string{"tool/tests.yaml": cases, "tool/reply.txt": "from a file", "outside": ""} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(data), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, "tool")
}

func TestBadFiles(t *testing.T) {
	for text, want := range badFiles {
		if _, err := Read(folderWith(t, "", text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	if _, err := Read(t.TempDir()); !errors.Is(err, ErrNoCases) {
		t.Error(err)
	}
}

func FuzzParse(f *testing.F) {
	for text := range badFiles {
		f.Add(text)
	}
	f.Add("\ufeffcases:\r\n- {input: {a: [1]}, output: {a: [1.0]}, log: x}\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		cases, err := parse("tests.yaml", []byte(text), func(string) ([]byte, error) { return nil, fs.ErrNotExist })
		for _, c := range cases {
			if fault := difference(c.input, c.input, false); err == nil && fault != "" {
				t.Errorf("%s differs from itself: %s", c.input, fault)
			}
		}
	})
}

type runFunc = func(context.Context, *manifests.Tool, tiers.Call) (tiers.Result, error)

// run returns the report as it is printed, on a host that has a tier for each function.
func run(t *testing.T, manifest, text string, have map[manifests.Tier]runFunc, in ...manifests.Tier) (Report, string) {
	t.Helper()
	folder, config := folderWith(t, manifest, text), host.Config{TrustManifests: true}
	for level, onRun := range have {
		config.Tiers = append(config.Tiers, &faketier.Tier{At: level, OnRun: onRun})
	}
	h, err := host.New(config)
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	m, manifestErr := manifests.Read(folder)
	cases, casesErr := Read(folder)
	if err := errors.Join(manifestErr, casesErr, h.Load(t.Context(), folder)); err != nil {
		t.Fatal(err)
	}
	report := Run(t.Context(), h, m, cases, in)
	var out bytes.Buffer
	if err := report.Write(&out, false); err != nil {
		t.Fatal(err)
	}
	return report, out.String()
}

func TestCannedReplies(t *testing.T) {
	// The tool asks for each address in its input, and returns what came back.
	fetch := func(ctx context.Context, _ *manifests.Tool, call tiers.Call) (tiers.Result, error) {
		var got []string
		for _, address := range decode(call.Input).([]any) {
			response := call.Egress.Do(ctx, tiers.HTTPRequest{Method: "POST", URL: address.(string), Body: strings.NewReader("ping")})
			got = append(got, fmt.Sprint(response.Status, " ", string(response.Body)))
		}
		return tiers.Result{Output: []byte(show(got))}, nil
	}
	const a = "https://api.example.com/a"
	for text, fault := range map[string]string{
		`input: [A, A, A], output: ["503 ", "200 [1]", "200 [1]"], http: [{method: post, url: A, status: 503}, {method: POST, url: A, json: [1]}]`: "",
		`input: ["A?x=1&y=2"], output: [200 from a file], http: [{method: POST, url: "A?y=2&x=1", sent: pin, file: reply.txt}]`:                    "",
		`input: [A]`: "no canned reply to POST " + a + ` with the body "ping"`,
		`input: [A], http: [{method: POST, url: A, sent: pong}]`:                    "no canned reply",
		`input: [], http: [{url: A}]`:                                               "http[0] was never asked for: GET " + a,
		`input: [&b "https://other.example.com/"], http: [{method: POST, url: *b}]`: "POST https://other.example.com/ was refused",
	} {
		report, out := run(t, "grants: {egress: [{host: api.example.com, methods: [POST], secret: token}]}",
			"cases: [{"+strings.ReplaceAll(text, "A", a)+"}]", map[manifests.Tier]runFunc{manifests.Wasm: fetch})
		if report.Passed() != (fault == "") || !strings.Contains(out, fault) {
			t.Errorf("%s: want %q in:\n%s", text, fault, out)
		}
	}
}

func TestTiers(t *testing.T) {
	answers := func(output string) runFunc {
		return func(context.Context, *manifests.Tool, tiers.Call) (tiers.Result, error) {
			return tiers.Result{Output: []byte(output), Fuel: 1_234_567, Memory: 5 << 20}, nil
		}
	}
	const wasm, gvisor, microvm = manifests.Wasm, manifests.GVisor, manifests.MicroVM
	same, other := answers(`{"a":1,"b":1}`), answers(`{"a":1,"b":2}`)
	type have = map[manifests.Tier]runFunc
	for _, c := range []struct {
		manifest string
		have     have
		passes   bool
		want     string
	}{
		{"", have{wasm: same, gvisor: other, microvm: same}, true, "suggested limits: {fuel: 20_000_000, memory: 16MiB}"},
		{"tier: microvm", have{microvm: same}, true, "ok  case 1  microvm"},
		{"", have{wasm: same, gvisor: same, microvm: answers(`{"a":2}`)}, false, "tests.yaml:1: case 1, in microvm:\n    result.a is 2, want 1"},
		{"deterministic: true", have{wasm: same, gvisor: other, microvm: same}, false, "differs from that in wasm"},
		{"", have{wasm: same, gvisor: same}, false, "NOT TESTED in microvm"},
		{"", have{wasm: same, microvm: same}, false, "NOT TESTED in gvisor"},
	} {
		report, out := run(t, c.manifest, "cases: [{includes: {a: 1}}]", c.have, wasm, gvisor, microvm)
		if report.Passed() != c.passes || !strings.Contains(out, c.want) || strings.Contains(out, "suggested") != c.passes {
			t.Errorf("want %q in:\n%s", c.want, out)
		}
	}
}
