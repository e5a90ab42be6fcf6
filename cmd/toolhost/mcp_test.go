//go:build cgo

package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/bytecodealliance/wasmtime-go/v48"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/internal/testtools"
)

const catModule = `(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (func (export "_start")
    (i32.store (i32.const 0) (i32.const 16))
    (i32.store (i32.const 4) (i32.const 60000))
    (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 4)))
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))`

// tooLong leaves a client no room for its prefix.
var tooLong = strings.Repeat("n", 60)

// oddTools returns a folder with the probe, two tools with bad names, and tools that echo under schemas which clients have choked on.
func oddTools(t *testing.T) string {
	t.Helper()
	cat, err := wasmtime.Wat2Wasm(catModule)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	for name, schema := range map[string]string{
		"array":     `{type: array}`,
		"text":      `{type: string}`,
		"nothing":   `{type: "null"}`,
		"bare":      ``,
		"either":    `{oneOf: [{required: [a]}, {required: [b]}], properties: {a: true, b: true}}`,
		"text.hash": ``,
		tooLong:     ``,
		"odd": `{$id: "urn:odd", type: object, properties: {
  mail: {type: string, format: email, x-mcp-header: "not a header"}, code: {type: string, pattern: "(?i)^abc$"},
  pair: {type: array, prefixItems: [true], items: false}, never: false, any: {nullable: true}}}`,
	} {
		manifest := "name: " + name + "\nrun: {wasm: tool.wasm}\n"
		if schema != "" {
			manifest += "input_schema: " + schema + "\noutput_schema: " + schema + "\n"
		}
		writeFile(t, dir, name+"/tool.yaml", manifest)
		writeFile(t, dir, name+"/tool.wasm", string(cat))
	}
	if err := os.CopyFS(filepath.Join(dir, "probe"), os.DirFS(testtools.Build(t, "testdata/probe"))); err != nil {
		t.Fatal(err)
	}
	return dir
}

// needsNPM skips where test/deps has not run, or fails with CI=true.
func needsNPM(t *testing.T) {
	t.Helper()
	_, err := exec.LookPath("node")
	if err == nil {
		_, err = os.Stat("../../node_modules/.installed")
	}
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip("run test/deps first: ", err)
	}
}

// runProgram returns what a program other than toolhost prints. It gets none of the developer's NATS settings.
func runProgram(t *testing.T, natsURL string, args ...string) (string, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	for _, v := range os.Environ() {
		if !strings.HasPrefix(v, "NATS_") {
			cmd.Env = append(cmd.Env, v)
		}
	}
	cmd.Env = append(cmd.Env, "XDG_CONFIG_HOME="+t.TempDir(), "TOOLHOST_STATE=", "NATS_URL="+natsURL)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// launchForURL starts a server that runs until the test ends, and returns the URL that it prints.
func launchForURL(t *testing.T, args ...string) string {
	t.Helper()
	p := launch(t, nil, args...)
	p.await("it printed its URL", func() bool { return strings.Contains(p.stdout.String(), "\n") })
	return strings.Fields(p.stdout.String())[0]
}

func TestAgents(t *testing.T) {
	t.Parallel()
	dir := oddTools(t)
	natsURL := launchForURL(t, "dev", dir, "--listen", "127.0.0.1:0")

	t.Run("list --format", func(t *testing.T) {
		for format, pattern := range map[string]string{
			"openai":           `^\[\{"type":"function","function":\{"name":"array","description":"array","parameters":\{"type":"object",`,
			"openai-responses": `^\[\{"type":"function","name":"array","description":"array","parameters":\{"type":"object",.*"strict":false`,
			"anthropic":        `^\[\{"name":"array","description":"array","input_schema":\{"type":"object",`,
			"mcp":              `^\{"tools":\[\{.*"readOnlyHint":true.*"inputSchema":\{"type":"object",.*"name":"array"`,
		} {
			p := launch(t, nil, "list", "--format", format, "--nats", natsURL)
			if p.exits(0, pattern, ""); !json.Valid([]byte(p.stdout.String())) || strings.Contains(p.stdout.String(), `"oneOf":`) {
				t.Errorf("%s: %s", format, &p.stdout)
			}
		}
		launch(t, nil, "list", "--format", "antropic").exits(2, "^$", `did you mean "anthropic"`)
		launch(t, nil, "__complete", "call", "--nats", natsURL, "").exits(0, `(?m)^probe\tDoes as it is told`, "")
	})

	goAgent := filepath.Join(t.TempDir(), "agent.exe")
	for name, agent := range map[string][]string{"the Go example": {goAgent}, "the Node example": {"node", "../../examples/agents/node/agent.js"}} {
		t.Run(name, func(t *testing.T) {
			if agent[0] != goAgent {
				needsNPM(t)
			} else if out, err := exec.Command("go", "build", "-o", goAgent, "../../examples/agents/go").CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			for _, c := range []struct {
				args  []string
				want  string
				fails bool
			}{
				{nil, "probe (wasm): Does as it is told", false},
				{[]string{"bare", `{"n":1152921504606846977}`}, "ran in wasm\n" + `{"n":1152921504606846977}`, false},
				{[]string{"probe", `{"echo":1}`}, "invalid_input: ", true},
				{[]string{"probe.bob"}, "unknown_tool: ", true},
			} {
				if out, err := runProgram(t, natsURL, append(agent, c.args...)...); (err != nil) != c.fails || !strings.Contains(out, c.want) {
					t.Errorf("%q: %v, want %q in:\n%s", c.args, err, c.want, out)
				}
			}
		})
	}

	t.Run("the TypeScript MCP clients", func(t *testing.T) {
		needsNPM(t)
		tokens := writeFile(t, t.TempDir(), "tokens.yaml", "callers: {alice: a-token-for-this-test}")
		httpURL := launchForURL(t, "mcp", dir, "--dev", "--http", "0", "--http-tokens", tokens)
		if out, err := runProgram(t, "", "node", "testdata/mcp/clients.js", dir, httpURL, natsURL); err != nil || !strings.Contains(out, "ok list changes") {
			t.Errorf("%v\n%s", err, out)
		}
	})
}

// piped returns a handshake, a list and a call of the tool "bare", as a script would pipe them in.
func piped() io.Reader {
	var input strings.Builder
	for i, request := range []string{
		`"method":"initialize","params":{"protocolVersion":"2024-11-05","capabilities":{},"clientInfo":{"name":"t","version":"1"}}`,
		`"method":"tools/list"`,
		`"method":"tools/call","params":{"name":"bare","arguments":{"n":1152921504606846977}}`,
	} {
		fmt.Fprintf(&input, `{"jsonrpc":"2.0","id":%d,%s}`+"\r\n", i, request)
	}
	return strings.NewReader(input.String())
}

// converse keeps the input open until the replies have come, however slow the machine.
func converse(t *testing.T, args ...string) *process {
	t.Helper()
	in, more, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer in.Close()
	defer more.Close()
	p := launch(t, in, append([]string{"mcp"}, args...)...)
	_, _ = io.Copy(more, piped())
	p.await("it replied", func() bool { return strings.Count(p.stdout.String(), "\n") >= 3 })
	return p
}

const (
	threeReplies = `^(\{"jsonrpc":"2.0","id":\d,"result":.*\n){3}$`
	bareReply    = `"structuredContent":\{"n":1152921504606846977\}`
)

func TestMCPOnStdio(t *testing.T) {
	t.Parallel()
	dir := oddTools(t)
	if err := os.RemoveAll(filepath.Join(dir, "probe")); err != nil { // it is slow to compile
		t.Fatal(err)
	}
	// The cache is cold, and the input ends before any tool has loaded.
	p := launch(t, piped(), "mcp", dir, "--dev", "--verbose", "--state", t.TempDir())
	p.exits(0, threeReplies, tooLong+`(?s:.*)text\.hash`)
	p.exits(0, bareReply, "")

	// Without --dev the lock decides.
	bare, policy := filepath.Join(dir, "bare"), writeFile(t, t.TempDir(), "policy.yaml", "unreviewed: refuse")
	converse(t, bare, "--policy", policy).exits(0, `denied: `, "unreviewed")
	approveForServe(t, bare)
	converse(t, bare, "--policy", policy).exits(0, bareReply, "")

	only := func(subjects ...string) *server.SubjectPermission { return &server.SubjectPermission{Allow: subjects} }
	address := strings.TrimPrefix(natstest.Start(t, &server.Options{Users: []*server.User{
		{Username: "worker", Password: "x"},
		{Username: "alice", Password: "x", Permissions: &server.Permissions{
			Publish: only("tools.list.alice", "tools.call.*.alice"), Subscribe: only("_INBOX_alice.>"),
		}},
	}}).ClientURL(), "nats://")
	worker := startServe(t, bare, "--nats", "nats://worker:x@"+address)
	converse(t, "--nats", "nats://alice:x@"+address, "--caller", "alice").exits(0, bareReply, "")
	launch(t, piped(), "mcp", "--nats", "nats://alice:x@"+address, "--caller", "bob").exits(1, "^$", "denied")
	worker.signal(syscall.SIGTERM)
	worker.exits(0, "", "")

	installtest.Require(t)
	p = converse(t, bare, "--dev", "--verbose", "--min-tier", "gvisor")
	p.exits(0, threeReplies, "")
	p.exits(0, `"tier":"gvisor".*`+bareReply, "")
}

func TestMCPUsage(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--dev":                                  "--dev is for a folder",
		"testdata/probe --nats 127.0.0.1:1":      "--nats is for a gateway",
		"testdata/probe --http 0.0.0.0:0":        "callers need tokens",
		"testdata/probe --http-tokens t":         "need --http",
		"--http 0 --http-tokens t --caller bob":  "each token names its caller",
		"testdata/mcp":                           "there is no tool.yaml",
		"testdata/probe --policy no-such-policy": "no-such-policy",
	} {
		launch(t, nil, append([]string{"mcp"}, strings.Fields(args)...)...).exits(2, "^$", want)
	}
}

// TestMCPConformance runs the official suite against real tools in real sandboxes.
func TestMCPConformance(t *testing.T) {
	t.Parallel()
	needsNPM(t)
	installtest.Require(t)
	write := func(name, contents string) string {
		return "base64 -d <<<'" + base64.StdEncoding.EncodeToString([]byte(contents)) + "' >/out/" + name + "; "
	}
	png, text := write("a.png", "\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"), write("a.txt", "text")
	dir := t.TempDir()
	for name, script := range map[string]string{
		"test_simple_text":            "",
		"test_image_content":          png,
		"test_audio_content":          write("a.wav", "RIFF\x24\x00\x00\x00WAVEfmt "),
		"test_embedded_resource":      text,
		"test_multiple_content_types": png + text + write("empty", ""),
		"test_error_handling":         "echo it failed >&2; exit 1; ",
		"test_tool_with_logging":      "for step in started working done; do echo $step >&2; done; ",
		"test_tool_with_progress":     "for n in 0 50 100; do echo toolhost:progress $n/100 >&2; sleep 0.2; done; sleep 1; ",
		"json_schema_2020_12_tool":    "",
	} {
		writeFile(t, dir, name+"/tool.yaml", fmt.Sprintf(`name: %s
run: {command: [bash, -c, %q]}
files: {out: true}
limits: {timeout: 1m}
input_schema:
  $schema: https://json-schema.org/draft/2020-12/schema
  type: object
  $defs: {address: {type: object, properties: {city: {type: string}}}}
  properties: {address: {$ref: "#/$defs/address"}}
  additionalProperties: false
`, name, script+"echo {}"))
	}
	p := launch(t, nil, "mcp", dir, "--dev", "--http", "0", "--pool-min", "0")
	p.await("it printed its URL", func() bool { return strings.Contains(p.stdout.String(), "\n") })
	// The other scenarios are for resources, prompts, sampling and elicitation, which no tool here can use.
	out, _ := runProgram(t, "", "node", "../../node_modules/@modelcontextprotocol/conformance/dist/index.js",
		"server", "--suite", "all", "--url", strings.TrimSpace(p.stdout.String()))
	for _, scenario := range []string{
		"server-initialize", "ping", "logging-set-level", "server-sse-multiple-streams", "dns-rebinding-protection",
		"tools-list", "tools-call-simple-text", "tools-call-image", "tools-call-audio", "tools-call-embedded-resource",
		"tools-call-mixed-content", "tools-call-with-logging", "tools-call-error", "tools-call-with-progress", "json-schema-2020-12",
	} {
		if !regexp.MustCompile(`(?m) ` + scenario + `: [1-9]\d* passed, 0 failed`).MatchString(out) {
			t.Errorf("%s did not pass", scenario)
		}
	}
	p.signal(syscall.SIGTERM)
	if p.exits(0, "", ""); t.Failed() {
		t.Log(out, &p.stderr)
	}
}
