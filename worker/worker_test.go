package worker_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker"
	"github.com/toolhost/toolhost/worker/client"
)

// patience is only ever used up by a test that fails.
const patience = 30 * time.Second

// newHost serves the tools "quick" and "slow".
func newHost(t testing.TB, config host.Config) *host.Host {
	t.Helper()
	dir := t.TempDir()
	faketier.WriteTool(t, dir, "quick", "name: quick\nversion: 1.0.0\ndescription: Is a < b?\ninput_schema: {maximum: 9007199254740992}")
	faketier.WriteTool(t, dir, "slow", "name: slow")
	config.TrustManifests = true
	if config.Tiers == nil {
		config.Tiers = []tiers.Tier{&faketier.Tier{}}
	}
	h, err := host.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { h.Close() })
	if err := h.Load(t.Context(), dir); err != nil {
		t.Fatal(err)
	}
	return h
}

func startWorker(t testing.TB, conn *nats.Conn, hostConfig host.Config, config worker.Config) *worker.Worker {
	t.Helper()
	w, err := worker.Start(conn, newHost(t, hostConfig), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { w.Drain(t.Context()) }) //nolint:errcheck // the context has ended, which cancels what is left
	return w
}

// serve starts a server and a worker, and returns a caller's connection.
func serve(t testing.TB, options *server.Options, config host.Config) *nats.Conn {
	t.Helper()
	url := natstest.Start(t, options).ClientURL()
	startWorker(t, natstest.Connect(t, url), config, worker.Config{})
	return natstest.Connect(t, url)
}

func running(run func(context.Context, *manifests.Tool, tiers.Call) (tiers.Result, error)) host.Config {
	return host.Config{Tiers: []tiers.Tier{&faketier.Tier{OnRun: run}}}
}

func request(t testing.TB, conn *nats.Conn, subject, body string, header nats.Header) *nats.Msg {
	t.Helper()
	reply, err := conn.RequestMsg(&nats.Msg{Subject: subject, Data: []byte(body), Header: header}, patience)
	if err != nil {
		t.Fatalf("%s: %v", subject, err)
	}
	return reply
}

func wantFailure(t *testing.T, reply *nats.Msg, status int, code, part string) {
	t.Helper()
	var body struct {
		Error struct {
			Code, Message string
			Retryable     *bool
		}
	}
	if err := json.Unmarshal(reply.Data, &body); err != nil || body.Error.Code != code || body.Error.Retryable == nil || !strings.Contains(body.Error.Message, part) {
		t.Errorf("got %.300s, want %s that says %q", reply.Data, code, part)
	}
	if reply.Header.Get("Nats-Service-Error-Code") != strconv.Itoa(status) || !strings.HasPrefix(reply.Header.Get("Nats-Service-Error"), code) {
		t.Errorf("got headers %v, want status %d", reply.Header, status)
	}
}

func newClient(t testing.TB, conn *nats.Conn, config client.Config) *client.Client {
	t.Helper()
	c, err := client.New(conn, config)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestPlainRequest(t *testing.T) {
	conn := serve(t, nil, host.Config{})
	const exact = `{"n":1152921504606846977, "s":"<é>"}`
	ids := map[string]bool{}
	for body, want := range map[string]string{exact: exact, "": "{}"} {
		reply := request(t, conn, "tools.call.quick", body, nil)
		if string(reply.Data) != want || len(reply.Header) != 3 ||
			reply.Header.Get("Toolhost-Tier") != "wasm" || reply.Header.Get("Toolhost-Fuel") != "1234" {
			t.Errorf("got %s with %v", reply.Data, reply.Header)
		}
		ids[reply.Header.Get("Toolhost-Call-Id")] = true
	}
	if len(ids) != 2 {
		t.Errorf("call ids: %v", ids)
	}
}

func TestRefusals(t *testing.T) {
	conn := serve(t, nil, host.Config{})
	for name, c := range map[string]struct {
		tool, body string
		header     nats.Header
		status     int
		code, part string
	}{
		"misspelt tool":   {"quikc", "", nil, 404, "unknown_tool", `"quick"`},
		"long subject":    {"quick.a.b", "", nil, 400, "invalid_input", "<tool>.<caller>"},
		"not JSON":        {"quick", "{", nil, 400, "invalid_input", "JSON"},
		"exact maximum":   {"quick", "9007199254740993", nil, 400, "invalid_input", "9007199254740992"},
		"absent tier":     {"quick", "", nats.Header{"Toolhost-Min-Tier": {"microVM"}}, 503, "tier_unavailable", "microvm"},
		"lower case":      {"quick", "", nats.Header{"toolhost-min-tier": {"gvisor"}}, 503, "tier_unavailable", "gvisor"},
		"repeated":        {"quick", "", nats.Header{"Toolhost-Min-Tier": {"wasm", "gvisor", "wasm"}}, 503, "tier_unavailable", "gvisor"},
		"misspelt tier":   {"quick", "", nats.Header{"Toolhost-Min-Tier": {"gviser"}}, 400, "invalid_input", `"gvisor"`},
		"misspelt header": {"quick", "", nats.Header{"Toolhost-MinTier": {"gvisor"}}, 400, "invalid_input", `"Toolhost-Min-Tier"`},
		"no unit":         {"quick", "", nats.Header{"Toolhost-Timeout": {"5"}}, 400, "invalid_input", "unit"},
		"no time":         {"quick", "", nats.Header{"Toolhost-Timeout": {"-1s"}}, 400, "invalid_input", "no time"},
		"time gone":       {"quick", "", nats.Header{"Toolhost-Timeout": {"1ns"}}, 408, "timeout", "did not run"},
		"version":         {"quick", "", nats.Header{"Toolhost-Version": {"2.0.0"}}, 404, "unknown_tool", "1.0.0"},
	} {
		t.Run(name, func(t *testing.T) {
			wantFailure(t, request(t, conn, "tools.call."+c.tool, c.body, c.header), c.status, c.code, c.part)
		})
	}
}

func TestMalformedHeadersAreRefused(t *testing.T) {
	s := natstest.Start(t, nil)
	startWorker(t, natstest.Connect(t, s.ClientURL(), quietly), host.Config{}, worker.Config{})
	conn := natstest.Connect(t, s.ClientURL())
	replies, _ := conn.SubscribeSync("_INBOX.reply")
	raw, err := net.Dial("tcp", s.Addr().String())
	if err = errors.Join(err, conn.Flush()); err != nil {
		t.Fatal(err)
	}
	defer raw.Close()
	const header = "NATS/1.0\r\nToolhost-Min-Tier gvisor\r\n\r\n"
	fmt.Fprintf(raw, "CONNECT {\"headers\":true}\r\nHPUB tools.call.quick _INBOX.reply %d %[1]d\r\n%s\r\n", len(header), header)
	reply, err := replies.NextMsg(patience)
	if err != nil {
		t.Fatal(err)
	}
	wantFailure(t, reply, 400, "invalid_input", "malformed")
}

var quietly = nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})

func TestCallerComesFromSubjectAlone(t *testing.T) {
	seen := make(chan host.Request, 10)
	conn := serve(t, nil, host.Config{Observe: func(req host.Request, _ host.Result, _ *tiers.Error) { seen <- req }})
	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	header := nats.Header{"Caller": {"bob"}, "Nats-Request-Info": {`{"user":"bob"}`}, "traceparent": {trace}, "Toolhost-Idempotency-Key": {"k"}}
	for subject, want := range map[string]string{"tools.call.quick.alice": "alice", "tools.call.quick": ""} {
		request(t, conn, subject, `{"caller":"bob"}`, header)
		if req := <-seen; req.Caller != want || req.TraceParent != trace {
			t.Errorf("%s: got %+v", subject, req)
		}
	}
}

func TestToolTextCannotAddHeaders(t *testing.T) {
	const message = "no\r\nToolhost-Tier: microvm\r\n\r\n\x1b[2J"
	conn := serve(t, nil, running(func(context.Context, *manifests.Tool, tiers.Call) (tiers.Result, error) {
		return tiers.Result{}, tiers.Errorf(tiers.ToolError, "%s", message)
	}))
	reply := request(t, conn, "tools.call.quick", "", nil)
	wantFailure(t, reply, 422, "tool_error", message)
	if got := reply.Header.Values("Toolhost-Tier"); len(got) != 1 || got[0] != "wasm" || strings.Contains(reply.Header.Get("Nats-Service-Error"), "\x1b") {
		t.Errorf("got %q", reply.Header)
	}
}

func TestOversizeReplyIsNeverATimeout(t *testing.T) {
	// The input is the size of the output, or less than zero for the size of an error.
	config := running(func(_ context.Context, _ *manifests.Tool, call tiers.Call) (tiers.Result, error) {
		size, _ := strconv.Atoi(string(call.Input))
		if size < 0 {
			return tiers.Result{}, tiers.Errorf(tiers.ToolError, "cause %s", strings.Repeat("\x01", -size))
		}
		return tiers.Result{Output: []byte(`"` + strings.Repeat("<", size-2) + `"`)}, nil
	})
	for _, limit := range []int{64 << 10, 1 << 20} {
		conn := serve(t, &server.Options{MaxPayload: int32(limit)}, config)
		call := func(size int) *nats.Msg { return request(t, conn, "tools.call.quick", strconv.Itoa(size), nil) }
		small := call(2)
		fits := limit - (small.Size() - len(small.Subject) - len(small.Data))
		if reply := call(fits); len(reply.Data) != fits {
			t.Errorf("a reply that just fits %d: got %.200s", limit, reply.Data)
		}
		for _, size := range []int{fits + 1, limit - 1, limit, 2 * limit} {
			wantFailure(t, call(size), 413, "too_large", "max_payload")
		}
		wantFailure(t, call(-2*limit), 422, "tool_error", "cause")
	}
}

func TestListAndPrefix(t *testing.T) {
	conn := natstest.Connect(t, natstest.Start(t, nil).ClientURL())
	startWorker(t, conn, host.Config{}, worker.Config{Prefix: "acme.ai"})
	for _, subject := range []string{"acme.ai.list", "acme.ai.list.alice"} {
		const want = `{"tools":[{"name":"quick","version":"1.0.0","description":"Is a < b?",` +
			`"input_schema":{"maximum":9007199254740992},"output_schema":null,"tier":"wasm",`
		if got := request(t, conn, subject, "", nil).Data; !strings.HasPrefix(string(got), want) {
			t.Errorf("got %s", got)
		}
	}
	if got := request(t, conn, "acme.ai.call.quick", "1", nil).Data; string(got) != "1" {
		t.Errorf("got %s", got)
	}
	if _, err := conn.Request("tools.list", nil, patience); !errors.Is(err, nats.ErrNoResponders) {
		t.Errorf("the default prefix: %v", err)
	}
	if _, err := worker.Start(conn, newHost(t, host.Config{}), worker.Config{Prefix: "a.*"}); err == nil {
		t.Error("a wildcard passed for a prefix")
	}
}

func callStats(t *testing.T, conn *nats.Conn) *micro.EndpointStats {
	t.Helper()
	var stats micro.Stats
	if err := json.Unmarshal(request(t, conn, "$SRV.STATS.toolhost", "", nil).Data, &stats); err != nil {
		t.Fatal(err)
	}
	return stats.Endpoints[0]
}

func TestDiscovery(t *testing.T) {
	conn := serve(t, nil, running(func(context.Context, *manifests.Tool, tiers.Call) (tiers.Result, error) {
		time.Sleep(10 * time.Millisecond)
		return tiers.Result{Output: []byte("1")}, nil
	}))
	var ping micro.Ping
	if err := json.Unmarshal(request(t, conn, "$SRV.PING", "", nil).Data, &ping); err != nil || ping.Name != "toolhost" || ping.Type != micro.PingResponseType {
		t.Fatalf("got %+v, %v", ping, err)
	}
	var info micro.Info
	if err := json.Unmarshal(request(t, conn, "$SRV.INFO.toolhost."+ping.ID, "", nil).Data, &info); err != nil || info.Endpoints[0].Subject != "tools.call.>" {
		t.Errorf("got %+v, %v", info, err)
	}
	for _, tool := range []string{"quick", "quick", "secret"} {
		request(t, conn, "tools.call."+tool, "", nil)
	}
	eventually(t, "three calls to be counted", func() bool { return callStats(t, conn).NumRequests == 3 })
	if stats := callStats(t, conn); stats.NumErrors != 1 || stats.LastError != "unknown_tool" || stats.ProcessingTime < 20*time.Millisecond {
		t.Errorf("got %+v", stats)
	}
}
