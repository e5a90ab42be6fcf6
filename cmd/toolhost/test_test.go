package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/internal/testtools"
	"github.com/toolhost/toolhost/manifests"
)

func TestTestCommand(t *testing.T) {
	t.Parallel()
	dir := testtools.Build(t, "testdata/probe")
	launch(t, nil, "test", dir).exits(2, "^$", "put a tests.yaml beside")
	writeFile(t, dir, "tests.yaml", "cases: [{outputs: 1}]")
	launch(t, nil, "test", dir).exits(2, "^$", `tests.yaml:1: .*did you mean "output"`)

	writeFile(t, dir, "tests.yaml", "\ufeff"+strings.ReplaceAll(`toolhost: 1
cases:
  - {name: good echo, input: {echo: hi, log: "a line\n"}, output: hi, log: a line}
  - {name: good failure, input: {fail: no paper}, error: {code: tool_error, message: paper}}
  - {name: bad echo, input: {echo: hi, log: "\e[2Jclue"}, output: ho}
  - {name: bad failure, input: {fail: no paper}}
  - {name: bad code, input: {fail: no paper}, error: crashed}
  - {name: bad message, input: {fail: no paper}, error: {code: tool_error, message: ink}}
  - {name: bad success, error: tool_error}
  - {name: bad log, log: a line}
`, "\n", "\r\n"))
	p := launch(t, nil, "test", dir)
	p.exits(1, `(?s)(ok +good.*){2}(FAIL +bad.*){6}tests.yaml:5: bad echo, in wasm:\n +result is "hi", want "ho"\n +log \| [^\x1b]*clue`, "1 of 1 tools did not pass")
	launch(t, nil, "test", dir, "--run", "nothing").exits(2, "^$", "no case's name matches")
	launch(t, nil, "test", dir, "--run", "good", "--json").exits(0, `^\[\{"tool":"probe",.*"fuel":[1-9].*"suggested_limits":\{"fuel":\d+,"memory":\d+\}`, "^$")

	// The cases pass under the limits that they suggest.
	p = launch(t, nil, "test", dir, "--run", "good")
	p.exits(0, `ok +good echo +wasm +[\d,]+ fuel +[\d.]+ MiB`, "^$")
	limits := regexp.MustCompile(`limits: \{.*?\}`).FindString(p.stdout.String())
	writeFile(t, dir, "tool.yaml", "name: probe\nrun: {wasm: probe.wasm}\n"+limits)
	launch(t, nil, "test", dir, "--run", "good").exits(0, regexp.QuoteMeta("(now "+strings.TrimPrefix(limits, "limits: ")+")"), "^$")

	policy := writeFile(t, t.TempDir(), "policy.yaml", "allowed_tiers: [wasm]")
	launch(t, nil, "test", dir, "--run", "good", "--all-tiers", "--policy", policy).exits(1, "NOT TESTED in gvisor.*\n.*NOT TESTED in microvm", "did not pass")
	installtest.Require(t)
	launch(t, nil, "test", dir, "--run", "good echo", "--tiers", "wasm,gvisor").exits(0, `ok +good echo +wasm .*\n +ok +good echo +gvisor`, "^$")
}

func TestExamplesPassTheirCases(t *testing.T) {
	t.Parallel()
	// The examples in other languages are tested where their toolchains are.
	for _, name := range []string{"calculator", "diff", "html-to-markdown", "jq", "wordcount", "split-file", "csv-stats", "search-archive"} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join("../../examples", name)
			m, err := manifests.Read(dir)
			if err != nil {
				t.Fatal(err)
			}
			if len(m.Files.In) > 0 {
				installtest.Require(t)
			}
			if m.Run.Wasm != "" { // so that nothing is built in the repository
				cases, err := os.ReadFile(filepath.Join(dir, "tests.yaml"))
				if err != nil {
					t.Fatal(err)
				}
				dir = testtools.Example(t, name)
				writeFile(t, dir, "tests.yaml", string(cases))
			}
			launch(t, nil, "test", dir).exits(0, "^"+name+"\n  ok ", "")
		})
	}
}
