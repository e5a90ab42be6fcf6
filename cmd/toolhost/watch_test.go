package main

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/internal/testtools"
	"github.com/toolhost/toolhost/worker/client"
)

func (p *process) pageURL() string {
	p.t.Helper()
	pattern := regexp.MustCompile(`url\W+(http://[\d.:]+)`)
	p.await("it named its page", func() bool { return pattern.MatchString(p.stderr.String()) })
	return pattern.FindStringSubmatch(p.stderr.String())[1]
}

// awaitPage returns once what the process serves at path has the text.
func (p *process) awaitPage(path, text string) {
	p.t.Helper()
	url := p.pageURL() + path
	p.await(path+" had "+text, func() bool {
		response, err := http.Get(url)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return strings.Contains(string(body), text)
	})
}

func TestAuditAndReplay(t *testing.T) {
	url, dir := natstest.Start(t, nil).ClientURL(), testtools.Build(t, "testdata/probe")
	manifest, err := os.ReadFile(filepath.Join(dir, "tool.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	writeFile(t, dir, "tool.yaml", string(manifest)+"deterministic: true\n")
	approveForServe(t, dir)
	policy := writeFile(t, t.TempDir(), "policy.yaml", "audit: {digests_only: {callers: [lawyer]}}")
	serve := startServe(t, dir, "--nats", url, "--policy", policy, "--audit", "strict", "--verbose")
	conn := natstest.Connect(t, url)
	call := func(caller, input string) string {
		c, _ := client.New(conn, client.Config{Caller: caller})
		result, _ := c.Call(t.Context(), client.Request{Tool: "probe", Input: []byte(input)})
		return result.ID
	}
	toolhost := func(args ...string) *process { return launch(t, nil, append(args, "--nats", url)...) }

	follower := toolhost("audit", "--follow", "--json", "--caller", "alice")
	worked, failed, refused := call("alice", `{"echo":"a\u202eb"}`), call("bob", `{"fail":"\u001b[2J"}`), call("bob", `{"eco":1}`)
	private := call("lawyer", `{"log":"salary","fail":"salary"}`)
	follower.await("it followed", func() bool { return strings.Contains(follower.stdout.String(), worked) })
	follower.signal(syscall.SIGINT)
	follower.exits(0, `^\{"format":1,.*"caller":"alice".*"result":\{.*"json":"a\\u202eb"\},"fuel":\d+,"memory":\d+.*\}\n$`, nothing)

	toolhost("audit", "--failed", "--since", "1h").exits(0, `^TIME.*\n.* bob +wasm .*tool_error: \\x1b\[2J\n.* bob +- .*invalid_input: .*\n.* lawyer .*tool_error\n$`, nothing)
	toolhost("audit", private[:8]).exits(0, `"omitted": "confidential"`, nothing)
	toolhost("audit", "--since", "soon").exits(2, nothing, `write it like 90m`)
	toolhost("audit", strings.Repeat("0", 32)).exits(1, nothing, `has no call`)

	toolhost("replay", worked[:12]).exits(0, `^recorded +wasm .*\nreplayed +wasm .*\nsame\n$`, nothing)
	toolhost("replay", failed).exits(0, `tool_error\nsame\n$`, nothing)
	toolhost("replay", refused).exits(1, nothing, `nothing to replay`)
	toolhost("replay", private).exits(2, nothing, `only the digest`)
	toolhost("replay", private, `{}`).exits(2, nothing, `not the recorded input`)
	toolhost("replay", private, `{"log":"salary","fail":"salary"}`).exits(2, nothing, `--caller "lawyer", or --disclose`)
	toolhost("replay", private, `{"log":"salary","fail":"salary"}`, "--caller", "lawyer").exits(0, `same\n$`, nothing)
	if strings.Contains(serve.stderr.String(), "salary") || strings.Contains(toolhost("audit", "--all", "--json").output(), "salary") {
		t.Errorf("a confidential call's data is in the trail, or in the log:\n%s", &serve.stderr)
	}

	// Other code under the same name and version.
	writeFile(t, dir, "probe.wasm", answersSeven)
	approveForServe(t, dir)
	serve.await("the other code answered", func() bool { return toolhost("call", "probe").output() == "7\n" })
	toolhost("replay", worked).exits(1, nothing, `now serve sha256:.*--changed`)
	toolhost("replay", worked, "--changed").exits(1, `different\nfrom byte 0:\n- "a.*b"\n\+ 7\n$`, nothing)
	t.Run("in a sandbox", func(t *testing.T) {
		installtest.Require(t)
		launch(t, nil, "replay", call("", `{}`), "--min-tier", "gvisor", "--nats", url).exits(0, `^recorded +wasm .*\nreplayed +gvisor .*\nsame\n$`, nothing)
	})
}

// answersSeven is a WASI command that writes "7": its memory starts with an iovec, and the digit.
const answersSeven = "\x00asm\x01\x00\x00\x00" + "\x01\x0c\x02\x60\x04\x7f\x7f\x7f\x7f\x01\x7f\x60\x00\x00" +
	"\x02\x23\x01\x16wasi_snapshot_preview1\x08fd_write\x00\x00" + "\x03\x02\x01\x01" + "\x05\x03\x01\x00\x01" +
	"\x07\x13\x02\x06memory\x02\x00\x06_start\x00\x01" + "\x0a\x0f\x01\x0d\x00\x41\x01\x41\x00\x41\x01\x41\x10\x10\x00\x1a\x0b" +
	"\x0b\x0f\x01\x00\x41\x00\x0b\x09\x08\x00\x00\x00\x01\x00\x00\x007"

func (p *process) output() string {
	<-p.ended
	return p.stdout.String()
}

func TestStrictRecordsOutlastAKilledWorker(t *testing.T) {
	// The first server has no JetStream, so the spool is all that there is.
	core, dir, spool := natstest.StartCore(t, &server.Options{}).ClientURL(), servedProbe(t), t.TempDir()
	args := []string{"--audit", "strict", "--audit-spool", spool, "--http", "127.0.0.1:0"}
	if os.Geteuid() == 0 { // no other user can reach a test's folder
		args = append(args, "--run-as", "root")
	}
	first := startServe(t, dir, append(args, "--nats", core)...)
	first.awaitLog("needs JetStream")
	conn := natstest.Connect(t, core)
	for range 5 {
		wantReply(t, send(t, conn, `{"echo":"kept"}`), "kept")
	}
	first.signal(syscall.SIGKILL)
	<-first.ended

	url := natstest.Start(t, nil).ClientURL()
	startServe(t, dir, append(args, "--nats", url)...).awaitPage("/metrics", "\ntoolhost_audit_spool_bytes 0\n")
	launch(t, nil, "audit", "--nats", url).exits(0, `^TIME.*\n(.* probe .* ok\n){5}$`, nothing)

	nowhere := startServe(t, dir, "--nats", core, "--audit", "strict", "--audit-spool", "off", "--http", "127.0.0.1:0")
	nowhere.awaitPage("/readyz", "audit records cannot be stored")
	wantReply(t, send(t, conn, `{}`), `"busy"`)
}

func TestHealthMetricsSpansAndLog(t *testing.T) {
	var exported sharedBuffer
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/traces" {
			_, _ = io.Copy(&exported, r.Body)
		}
	}))
	defer collector.Close()
	url, dir := natstest.Start(t, nil).ClientURL(), servedProbe(t)
	serve := launch(t, nil, "serve", dir, "--nats", url, "--http", "127.0.0.1:0", "--otlp", collector.URL, "--log-format", "json")
	serve.awaitPage("/healthz", "ok")
	serve.awaitPage("/readyz", "ready")

	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	conn := natstest.Connect(t, url)
	c, _ := client.New(conn, client.Config{})
	traced, err := c.Call(t.Context(), client.Request{Tool: "probe", TraceParent: "00-" + traceID + "-00f067aa0ba902b7-01"})
	if err != nil {
		t.Fatal(err)
	}
	serve.awaitPage("/metrics", `toolhost_pool_hits_total{tool="probe",tier="wasm"} 1`)
	serve.awaitPage("/api/v1/trust/probe", `"fits":true`)
	writeFile(t, dir, "tool.yaml", "limts: {}")
	serve.awaitLog("limts")

	last := send(t, conn, `{"sleep_ms":1500,"echo":"last"}`)
	serve.signal(syscall.SIGTERM)
	serve.awaitPage("/readyz", "draining")
	wantReply(t, last, "last")
	serve.exits(0, nothing, "")
	for line := range strings.Lines(serve.stderr.String()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("the log has a line that is not JSON: %s", line)
		}
	}
	rawID, _ := hex.DecodeString(traceID)
	if spans := []byte(exported.String()); bytes.Count(spans, rawID) != 2 || !bytes.Contains(spans, []byte("execute_tool probe")) {
		t.Errorf("the collector got %q", spans)
	}
	launch(t, nil, "audit", "--last", "1", "--json", "--nats", url).exits(0, `"json":"last"`, nothing)
	launch(t, nil, "replay", traced.ID, "--nats", url).exits(1, nothing, `not deterministic`)
}

func TestAuditNamesAMissingPermission(t *testing.T) {
	forbidden := &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"$JS.>"}}}
	url := natstest.Start(t, &server.Options{Users: []*server.User{{Username: "alice", Password: "p", Permissions: forbidden}}}).ClientURL()
	launch(t, nil, "audit", "--nats", url, "--user", "alice", "--password", "p").exits(1, nothing, `Violation.*use an auditor's credentials`)
}
