package main

import (
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/toolhost/toolhost/internal/testtools"
)

const nothing = `^$`

func TestRun(t *testing.T) {
	probe, dir := testtools.Build(t, "testdata/probe"), t.TempDir()
	const saved = "{\r\n  \"echo\": \"é\u2028\"\r\n}\r\n"
	const echoed = `^"é(\x{2028}|\\u2028)"\n$`
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(saved)
	for name, c := range map[string]struct {
		args           []string
		stdin          string
		status         int
		stdout, stderr string
	}{
		"no input":         {nil, "", 0, `^""\n$`, nothing},
		"log":              {[]string{`{"echo":"<a>","log":"a\tb\u001b[2J\n"}`}, "", 0, `^"<a>"\n$`, `^a\tb\\x1b\[2J\n$`},
		"file with a mark": {[]string{"@" + writeFile(t, dir, "bom.json", "\ufeff"+saved)}, "", 0, echoed, nothing},
		"UTF-16 on stdin":  {[]string{"-"}, utf16, 0, echoed, nothing},
		"missing file":     {[]string{"@gone.json"}, "", 2, nothing, `gone\.json`},
		"as JSON":          {[]string{"--json", `{"echo":"<"}`}, "", 0, `^\{"result":"<","tier":"wasm","fuel":[1-9]\d*\}\n$`, nothing},
		"wazero":           {[]string{"--engine", "wazero", `{"echo":"a"}`}, "", 0, `^"a"\n$`, nothing},
		"unknown engine":   {[]string{"--engine", "v8"}, "", 2, nothing, `wasmtime and wazero`},
		"tool fails":       {[]string{`{"fail":"no\u001b[2J"}`}, "", 1, nothing, `tool_error: .*no\\x1b`},
		"fails as JSON":    {[]string{"--json", `{"fail":"no"}`}, "", 1, `^\{"error":\{"code":"tool_error",.*"retryable":false\},"tier":"wasm","fuel":[1-9]`, nothing},
		"against schema":   {[]string{`{"echo":1}`}, "", 1, nothing, `invalid_input: .*echo`},
		"not JSON":         {[]string{`{echo:a}`}, "", 1, nothing, `invalid_input: .*JSON`},
		"timeout":          {[]string{"--timeout", "50ms", `{"sleep_ms":3600000}`}, "", 1, nothing, `timeout: `},
		"absent tier":      {[]string{"--min-tier", "microVM"}, "", 1, nothing, `tier_unavailable: .*microvm`},
		"misspelt tier":    {[]string{"--min-tier", "gviser"}, "", 2, nothing, `did you mean "gvisor"`},
		"lower ceiling":    {[]string{"--max-input", "1KB", "-"}, strings.Repeat(" ", 1025), 1, nothing, `too_large: .*1 KiB`},
	} {
		t.Run(name, func(t *testing.T) {
			launch(t, strings.NewReader(c.stdin), append([]string{"run", probe}, c.args...)...).exits(c.status, c.stdout, c.stderr)
		})
	}

	t.Run("at the ceiling", func(t *testing.T) {
		text := strings.Repeat("<", 8<<20-len(`{"echo":""}`))
		p := launch(t, strings.NewReader(`{"echo":"`+text+`"}`), "run", probe, "-")
		if p.exits(0, "", nothing); p.stdout.String() != `"`+text+"\"\n" {
			t.Errorf("got %d bytes back", len(p.stdout.String()))
		}
		launch(t, strings.NewReader(`{"echo":"<`+text+`"}`), "run", probe, "-").exits(1, nothing, `too_large: .*8 MiB`)
	})
	t.Run("endless input", func(t *testing.T) {
		launch(t, endless{}, "run", probe, "-").exits(1, nothing, `too_large: .*8 MiB`)
	})
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

// greeter is the source of a WASI command that prints a JSON string.
func greeter(greeting string) string {
	return "package main\n\nimport \"syscall\"\n\nfunc main() { syscall.Write(1, []byte(`\"" + greeting + "\"`)) }\n"
}

func writeGreeter(t *testing.T) (dir string) {
	dir = t.TempDir()
	writeFile(t, dir, "greet/tool.yaml", "name: greet\nrun: {wasm: greet.wasm}\n")
	writeFile(t, dir, "greet/go.mod", "module greet\n\ngo 1.24\n")
	writeFile(t, dir, "greet/main.go", greeter("hello"))
	return dir
}

func TestRunBuildsWhatIsStale(t *testing.T) {
	dir := writeGreeter(t)
	launch(t, nil, "run", dir).exits(0, `^"hello"\n$`, nothing)
	writeFile(t, dir, "greet/main.go", "package main\n\nfunc main() { oops }\n")
	launch(t, nil, "run", dir).exits(1, nothing, `main\.go:3.*oops`)
	writeFile(t, dir, "greet/main.go", greeter("goodbye"))
	launch(t, nil, "run", dir).exits(0, `^"goodbye"\n$`, nothing)
}

func TestDev(t *testing.T) {
	dir := writeGreeter(t)
	writeFile(t, dir, "broken/tool.yaml", "name: broken\nrum: {wasm: a.wasm}\n")
	dev := launch(t, nil, "dev", dir, "--listen", "127.0.0.1:0")
	dev.await("it printed its URL", func() bool { return strings.HasSuffix(dev.stdout.String(), "\n") })
	url := strings.TrimSpace(dev.stdout.String())
	call := func(name string) *process { return launch(t, nil, "call", name, "--nats", url) }

	call("greet").exits(0, `^"hello"\n$`, nothing)
	call("broken").exits(1, nothing, `tool\.yaml:2.*did you mean "run"`)
	call("great").exits(1, nothing, `unknown_tool: .*did you mean "greet"`)
	launch(t, nil, "dev", dir, "--listen", strings.TrimPrefix(url, "nats://")).exits(1, nothing, `choose another address with --listen`)

	writeFile(t, dir, "greet/main.go", "package main\n\nfunc main() { oops }\n")
	dev.awaitLog("oops")
	call("greet").exits(0, `^"hello"\n$`, nothing)

	writeFile(t, dir, "greet/main.go", greeter("goodbye"))
	dev.await("it reloaded", func() bool { return strings.Count(dev.stderr.String(), "msg=loaded tool=greet") == 2 })
	call("greet").exits(0, `^"goodbye"\n$`, nothing)

	dev.signal(syscall.SIGINT)
	dev.exits(0, `^nats://127\.0\.0\.1:\d+\n$`, `broken.tool\.yaml:2`)
}
