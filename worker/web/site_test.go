package web_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/httpaccess"
	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/metrics"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/internal/review"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/web"
)

const hostile = `"><img/src=x/onerror=alert(1)></td><script>alert(2)</script>`

// yielder is a module that imports sched_yield.
const yielder = "\x00asm\x01\x00\x00\x00" + "\x01\x05\x01\x60\x00\x01\x7f" + "\x02\x26\x01\x16wasi_snapshot_preview1\x0bsched_yield\x00\x00"

func token(caller string) string { return "a-token-for-tests-of-" + caller }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writeTools approves all but "stranger".
func writeTools(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	approve := func(exception *lockfile.Exception) {
		survey, err := review.Read(dir, manifests.Reader{})
		must(t, err)
		must(t, lockfile.Update(t.Context(), filepath.Join(dir, "tools.lock"), func(lock lockfile.Lock) error {
			_, err := review.Approve(lock, survey, review.Decision{By: "rita", Now: time.Now(), Exception: exception})
			return err
		}))
	}
	faketier.WriteTool(t, dir, "excepted", "name: excepted\ntrust: {source: third-party}")
	approve(&lockfile.Exception{Tier: manifests.Wasm, Reason: hostile, Expires: time.Now().Add(24 * time.Hour).Truncate(time.Second)})
	faketier.WriteTool(t, dir, "plain", "name: plain\nversion: 1.0.0")
	faketier.WriteTool(t, dir, "sandboxed", "name: sandboxed\ntrust: {runs_untrusted_code: true}")
	faketier.WriteTool(t, dir, "fetcher", "name: fetcher\ngrants: {egress: [{host: api.example.com, paths: [/v1/], secret: api_key}]}")
	faketier.WriteTool(t, dir, "odd", "name: odd\ndescription: "+strconv.Quote(hostile+" \u202e "+strings.Repeat("x", 900)))
	must(t, os.WriteFile(filepath.Join(dir, "odd", "tool.wasm"), []byte(yielder), 0o644))
	approve(nil)
	faketier.WriteTool(t, dir, "stranger", "name: stranger\ngrants: {egress: [{host: api.example.com}]}")
	return dir
}

// pooled gives a tier's runners a pool, and says whether they are emulated.
type pooled struct {
	faketier.Tier
	emulated bool
}

type pooledRunner struct {
	tiers.Runner
	emulated bool
}

func (p *pooled) Load(ctx context.Context, tool *manifests.Tool) (tiers.Runner, error) {
	runner, err := p.Tier.Load(ctx, tool)
	return pooledRunner{runner, p.emulated}, err
}

func (pooledRunner) Warm() int        { return 2 }
func (r pooledRunner) Emulated() bool { return r.emulated }

// A fleet is two workers, of which the first serves HTTP and the second emulates its microVMs.
type fleet struct {
	t        *testing.T
	url      string
	hosts    [2]*host.Host
	draining atomic.Bool
}

func newFleet(t *testing.T) *fleet {
	t.Helper()
	// A report of 50 calls does not fit in one of this server's messages.
	f, dir, natsURL := &fleet{t: t}, writeTools(t), natstest.StartCore(t, &server.Options{MaxPayload: 4 << 10}).ClientURL()
	policy, tokens := filepath.Join(t.TempDir(), "policy.yaml"), filepath.Join(t.TempDir(), "tokens.yaml")
	t.Setenv("API_KEY", "the-secret-itself")
	must(t, os.WriteFile(policy, []byte("callers: {alice: {tools: [plain]}, bob: {}}\n"+
		"secrets: {api_key: {env: API_KEY, tools: [fetcher], hosts: [api.example.com]}}"), 0o600))
	must(t, os.WriteFile(tokens, fmt.Appendf(nil, "toolhost: 1\ncallers: {alice: %s, operator: %s, nobody: %s}", token("alice"), token("operator"), token("nobody")), 0o600))
	var sites [2]*web.Site
	for i := range sites {
		collector := &metrics.Collector{}
		h, err := host.New(host.Config{Policy: policy, Observe: collector.Observe, Tiers: []tiers.Tier{
			&pooled{}, &pooled{Tier: faketier.Tier{At: manifests.GVisor}}, &pooled{faketier.Tier{At: manifests.MicroVM}, i == 1},
		}})
		must(t, err)
		t.Cleanup(func() { h.Close() })
		must(t, h.Load(t.Context(), dir))
		f.hosts[i], sites[i] = h, web.New(web.Config{Host: h, Metrics: collector, Worker: fmt.Sprint("w", i+1), Operators: []string{"operator"}, Ready: func() error {
			if f.draining.Load() {
				return errors.New("draining")
			}
			return nil
		}})
		conn := natstest.Connect(t, natsURL)
		must(t, errors.Join(sites[i].Join(conn, ""), conn.Flush()))
	}
	l, err := httpaccess.Listen(httpaccess.Config{Address: "127.0.0.1:0", Tokens: tokens})
	must(t, err)
	go l.Serve(t.Context(), sites[0].Handler(l.Guard)) //nolint:errcheck // the requests would fail
	f.url = l.URL()
	return f
}

func (f *fleet) call(worker int, req host.Request) { _, _ = f.hosts[worker].Call(f.t.Context(), req) }

func (f *fleet) ask(method, path, caller string) (status int, body string) {
	f.t.Helper()
	req, err := http.NewRequestWithContext(f.t.Context(), method, f.url+path, nil)
	must(f.t, err)
	if caller != "" {
		req.Header.Set("Authorization", "Bearer "+token(caller))
	}
	response, err := http.DefaultClient.Do(req)
	must(f.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(f.t, err)
	return response.StatusCode, string(text)
}

// want asks until the body matches, as a loaded machine can make a peer answer late.
func (f *fleet) want(path, caller, pattern string) (body string) {
	f.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if _, body = f.ask("GET", path, caller); regexp.MustCompile(pattern).MatchString(body) {
			return body
		}
	}
	f.t.Errorf("%s as %s: got %s, want %#q", path, caller, body, pattern)
	return body
}

func TestTrustSaysWhetherATierFits(t *testing.T) {
	f := newFleet(t)
	for tool, pattern := range map[string]string{
		"plain":     `^\{"format":1,"name":"plain","version":"1.0.0",.*"tier":"wasm",.*"risk_tier":"wasm","fits":true,"concerns":\[\],"review":"approved","review_detail":"by rita"`,
		"excepted":  `"tier":"wasm",.*"risk_tier":"gvisor","fits":false,"concerns":\["an exception runs it in wasm, though it is third-party`,
		"sandboxed": `"tier":"microvm",.*"fits":false,"concerns":\["worker w2 emulates microvm`,
		"fetcher":   `"egress":\[\{"scheme":"https","host":"api.example.com","port":443,"methods":\["GET"\],"paths":\["/v1/"\],"secret":"api_key"\}\]`,
		"stranger":  `"tier":"microvm",.*"review":"unreviewed",.*"source":"third-party",.*"egress":\[\]`,
		"odd":       `"imports":\["wasi_snapshot_preview1.sched_yield"\]`,
		"nosuch":    `^\{"error":\{"code":"unknown_tool"`,
	} {
		f.want("/api/v1/trust/"+tool, "operator", pattern)
	}
}

func TestOverviewHasEveryWorker(t *testing.T) {
	f := newFleet(t)
	for range 60 {
		f.call(1, host.Request{Tool: "plain", Caller: "bob", Input: []byte(`"private"`)})
	}
	f.call(0, host.Request{Tool: "plain", Caller: "alice", Input: []byte(`private`)})
	body := f.want("/api/v1/trust", "operator", `"name":"w2"`)
	var got struct {
		Tools   []any
		Workers []struct{ Tiers []host.TierStatus }
		Calls   []struct{ Worker, Error string }
		Latency []struct{ Counts metrics.Histogram }
	}
	must(t, json.Unmarshal([]byte(body), &got))
	if len(got.Tools) != 6 || len(got.Workers) != 2 || got.Workers[1].Tiers[0].Pools[0].Ready != 2 || got.Latency[0].Counts.Count() != 60 ||
		got.Calls[0].Error != "invalid_input" || got.Calls[1].Worker != "w2" || strings.Contains(body, "private") || strings.Contains(body, "the-secret-itself") {
		t.Errorf("got %s", body)
	}
}

func TestAccess(t *testing.T) {
	f := newFleet(t)
	f.call(0, host.Request{Tool: "plain", Caller: "alice"})
	f.call(0, host.Request{Tool: "plain", Caller: "bob"})
	for path, want := range map[string][4]int{
		"/healthz": {200, 200, 200, 200}, "/readyz": {200, 200, 200, 200}, "/metrics": {401, 403, 403, 200},
		"/": {401, 403, 200, 200}, "/activity": {401, 403, 200, 200}, "/api/v1/trust/": {401, 403, 200, 200},
		"/tools/plain": {401, 403, 200, 200}, "/api/v1/trust/plain": {401, 403, 200, 200},
		"/tools/fetcher": {401, 403, 404, 200}, "/api/v1/trust/fetcher": {401, 403, 404, 200},
		"/assets/page.html": {401, 404, 404, 404},
	} {
		for i, caller := range []string{"", "nobody", "alice", "operator"} {
			status, body := f.ask("GET", path, caller)
			if status != want[i] {
				t.Errorf("%s as %q: got %d, want %d: %.200s", path, caller, status, want[i], body)
			}
			if seesOthers := regexp.MustCompile(`bob|fetcher`).MatchString(body); status == 200 && seesOthers && caller != "operator" {
				t.Errorf("%s shows %q another's call or tool: %s", path, caller, body)
			}
		}
		if status, _ := f.ask("POST", path, "operator"); status < 400 {
			t.Errorf("POST %s: got %d", path, status)
		}
	}
	f.want("/", "alice", `>alice</td>`)
	f.want("/", "operator", `>bob</td>`)

	f.draining.Store(true)
	if status, body := f.ask("GET", "/readyz", ""); status != 503 || body != "draining\n" {
		t.Errorf("while draining: got %d %s", status, body)
	}
	f.want("/metrics", "operator", `\ntoolhost_ready 0\n`)
}
