package egress_test

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/toolhost/toolhost/host/egress"
	"github.com/toolhost/toolhost/internal/egresstest"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

const (
	api = "https://api.example"
	// token has what every encoder treats differently.
	token    = "tk_9fQ2xL7p/Zr+W4<m>&V8==aB"
	bound    = "secrets: {token: {file: token, prefix: Bearer, tools: [probe], hosts: [api.example]}}\n"
	anything = "{host: api.example, methods: [GET, HEAD, POST]}"
	withKey  = "{host: api.example, methods: [GET, HEAD, POST], secret: token}"
)

// A rig is a broker, and the one server that it can reach.
type rig struct {
	*egresstest.Server
	t      *testing.T
	broker *egress.Broker
	tool   egress.Tool
	dir    string

	mu   sync.Mutex
	log  strings.Builder
	seen []*http.Request
}

func (r *rig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func grants(t testing.TB, rules string) []manifests.Egress {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "tool.yaml"), []byte("name: probe\nrun: {wasm: a.wasm}\ngrants: {egress: ["+rules+"]}"), 0o644); err != nil {
		t.Fatal(err)
	}
	m, err := manifests.Read(dir)
	if err != nil {
		t.Fatal(err)
	}
	return m.Grants.Egress
}

// newRig serves "ok" if the handler is nil.
func newRig(t *testing.T, rules, operator string, handler http.HandlerFunc) *rig {
	t.Helper()
	r := &rig{t: t, dir: t.TempDir(), tool: egress.Tool{Name: "probe", Grants: grants(t, rules)}}
	r.Server = egresstest.Start(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		r.seen = append(r.seen, request)
		r.mu.Unlock()
		if handler == nil {
			fmt.Fprint(w, "ok")
		} else {
			handler(w, request)
		}
	}), "api.example", "other.example")
	t.Cleanup(r.Close)
	r.write("token", token+"\n")
	r.start(r.Network(), operator)
	return r
}

func (r *rig) start(network egress.Network, operator string) {
	r.broker = egress.New(network, slog.New(slog.NewTextHandler(r, nil)))
	r.t.Cleanup(r.broker.Close)
	r.setPolicy(operator)
}

func (r *rig) write(name, text string) {
	r.t.Helper()
	if err := os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o600); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) setPolicy(text string) {
	r.t.Helper()
	p, err := policy.Parse(filepath.Join(r.dir, "policy.yaml"), []byte("toolhost: 1\n"+text))
	if err != nil {
		r.t.Fatal(err)
	}
	r.broker.SetPolicy(p)
}

// arrived returns the requests that have reached the server since it was last asked.
func (r *rig) arrived() (seen []*http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	seen, r.seen = r.seen, nil
	return seen
}

func get(url string, header ...string) tiers.HTTPRequest {
	request := tiers.HTTPRequest{Method: "GET", URL: url}
	for i := 0; i < len(header); i += 2 {
		request.Header = append(request.Header, tiers.HTTPField{Name: header[i], Value: header[i+1]})
	}
	return request
}

func post(url, body string) tiers.HTTPRequest {
	return tiers.HTTPRequest{Method: "POST", URL: url, Body: strings.NewReader(body)}
}

// do makes a call of one request. Whatever the test, the token must be in nothing that comes of it.
func (r *rig) do(request tiers.HTTPRequest) (tiers.HTTPResponse, egress.Decision) {
	r.t.Helper()
	call := r.broker.Open(r.tool, nil)
	response := call.Do(r.t.Context(), request)
	decisions := call.Decisions()
	if len(decisions) != 1 || decisions[0].Failure != response.Failure {
		r.t.Fatalf("%s: %+v is the record of %+v", request.URL, decisions, response)
	}
	record, _ := json.Marshal(decisions)
	r.mu.Lock()
	defer r.mu.Unlock()
	if all := fmt.Sprint(response.Header, string(response.Body), string(record), r.log.String()); strings.Contains(strings.ToLower(all), strings.ToLower(token[:11])) {
		r.t.Errorf("%s: the secret is in %.1000s", request.URL, all)
	}
	return response, decisions[0]
}

// want checks that a request gets this body, and returns it as the server saw it.
func (r *rig) want(request tiers.HTTPRequest, body string) *http.Request {
	r.t.Helper()
	r.arrived()
	response, decision := r.do(request)
	seen := r.arrived()
	if response.Failure != "" || string(response.Body) != body || !decision.Allowed || len(seen) != 1 {
		r.t.Fatalf("%s: got %d %.300q after %d requests, want %.300q", request.URL, response.Status, response.Body, len(seen), body)
	}
	return seen[0]
}

func (r *rig) wantFailure(request tiers.HTTPRequest, kind tiers.HTTPFailure, words string) egress.Decision {
	r.t.Helper()
	response, decision := r.do(request)
	if response.Failure != kind || !strings.Contains(string(response.Body), words) || decision.Reason != string(response.Body) {
		r.t.Errorf("%.100q: got %d %s %.400q, want %s with %q", request.URL, response.Status, response.Failure, response.Body, kind, words)
	}
	return decision
}

// wantDenied also checks that nothing was dialled or sent.
func (r *rig) wantDenied(request tiers.HTTPRequest, words string) {
	r.t.Helper()
	r.arrived()
	_, before := r.Asked()
	decision := r.wantFailure(request, tiers.HTTPDenied, words)
	if _, after := r.Asked(); decision.Allowed || decision.Secret != "" || len(after) != len(before) || len(r.arrived()) > 0 {
		r.t.Errorf("%.100q left: %+v", request.URL, decision)
	}
}

// raw answers with these very bytes, and holds the connection until the broker closes it or sends more.
func raw(w http.ResponseWriter, text string) {
	conn, _, _ := http.NewResponseController(w).Hijack()
	defer conn.Close()
	_, _ = io.WriteString(conn, text)
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = conn.Read(make([]byte, 1))
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
