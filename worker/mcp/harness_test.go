package mcp

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/httpaccess"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker"
)

const patience = time.Minute

// A rig is a real host, whose tools echo unless their names say otherwise.
type rig struct {
	t    *testing.T
	dir  string
	host *host.Host
	// started and stopped get a value as each call of "slow" does. It ends only when cancelled, or at release.
	started, stopped, release chan struct{}
	calls                     chan host.Request
}

var someFiles = []tiers.File{
	{Name: "a b/plot.png", Data: []byte("\x89PNG\r\n\x1a\n\x00")},
	{Name: "beep.wav", Data: []byte("RIFF\x24\x00\x00\x00WAVEfmt ")},
	{Name: "empty.txt"},
	{Name: "fake#.png", Data: []byte{0xff, 0xfe, 0}},
	{Name: "rows.csv", Data: []byte("BM,b\n1,2\n")},
}

func newRig(t *testing.T, policy string, tools ...string) *rig {
	t.Helper()
	r := &rig{t: t, dir: t.TempDir(), started: make(chan struct{}, 8), stopped: make(chan struct{}, 8), release: make(chan struct{}), calls: make(chan host.Request, 1024)}
	config := host.Config{
		Tiers:          []tiers.Tier{&faketier.Tier{OnRun: r.run}, &faketier.Tier{At: manifests.GVisor, OnRun: r.run}},
		TrustManifests: true,
		Observe:        func(req host.Request, _ host.Result, _ *tiers.Error) { r.calls <- req },
	}
	if policy != "" {
		config.Policy = writeTemp(t, policy)
	}
	var err error
	if r.host, err = host.New(config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.host.Close() })
	r.add(append(tools, "name: echo", "name: slow\nlimits: {timeout: 10m}")...)
	return r
}

func writeTemp(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func (r *rig) add(tools ...string) {
	r.t.Helper()
	for _, manifest := range tools {
		faketier.WriteTool(r.t, r.dir, strings.Fields(manifest)[1], manifest)
	}
	if err := r.host.Load(r.t.Context(), r.dir); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) run(ctx context.Context, tool *manifests.Tool, call tiers.Call) (tiers.Result, error) {
	switch tool.Name {
	case "slow":
		r.started <- struct{}{}
		defer func() { r.stopped <- struct{}{} }()
		select {
		case <-ctx.Done():
			return tiers.Result{}, tiers.AsError(ctx.Err())
		case <-r.release:
		}
	case "files":
		return tiers.Result{Output: []byte(`{"n":1}`), Files: someFiles}, nil
	case "chatty":
		if call.Watch != nil {
			call.Watch(tiers.Event{Log: "a line"})
			for _, done := range []float64{1, 1, 0.5} {
				call.Watch(tiers.Event{Progress: &tiers.Progress{Done: done}})
			}
			for done := 2; done <= 100_000; done++ {
				call.Watch(tiers.Event{Progress: &tiers.Progress{Done: float64(done), Total: 100_000}})
			}
		}
	}
	return tiers.Result{Output: call.Input}, nil
}

func (r *rig) local(config Config) *Server {
	config.Poll = 10 * time.Millisecond
	s := New(r.host, config)
	r.t.Cleanup(s.Close)
	return s
}

// gateway puts a real NATS server and a worker between. The options may define the users "worker" and "gateway".
func (r *rig) gateway(config Config, options *server.Options) *Server {
	r.t.Helper()
	as := func(user string) string { return "nats://" + user + ":x@" }
	address := strings.TrimPrefix(natstest.StartCore(r.t, options).ClientURL(), "nats://")
	w, err := worker.Start(natstest.Connect(r.t, as("worker")+address), r.host, worker.Config{})
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = w.Drain(r.t.Context()) })
	config.Poll = 10 * time.Millisecond
	s, err := NewGateway(natstest.Connect(r.t, as("gateway")+address), "", config)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(s.Close)
	return s
}

func receive[T any](t *testing.T, from <-chan T, what string) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatal("timed out waiting for ", what)
		panic("unreachable")
	}
}

// A peer is a client that sees the bytes on the wire.
type peer struct {
	t        *testing.T
	revision string
	lines    chan string
	lastID   int
	// notes holds the notifications that came before the last reply.
	notes []string

	stdin io.WriteCloser

	url, token, session string
	// drop ends the last HTTP request.
	drop func()
}

func newPeer(t *testing.T, revision string) *peer {
	return &peer{t: t, revision: revision, lines: make(chan string, 1<<16)}
}

func (p *peer) collect(from io.Reader) {
	lines := bufio.NewScanner(from)
	for lines.Buffer(nil, 1<<26); lines.Scan(); {
		if line := strings.TrimPrefix(lines.Text(), "data: "); p.url == "" || strings.HasPrefix(line, "{") {
			p.lines <- line
		}
	}
}

func overStdio(t *testing.T, s *Server, revision string) *peer {
	p := newPeer(t, revision)
	stdin, toStdin := io.Pipe()
	fromStdout, stdout := io.Pipe()
	p.stdin = toStdin
	go func() {
		if err := s.ServeStdio(t.Context(), stdin, stdout); err != nil {
			p.lines <- err.Error()
		}
		stdout.Close()
	}()
	go func() {
		p.collect(fromStdout)
		p.lines <- "EOF"
	}()
	t.Cleanup(func() { toStdin.Close() })
	return p.greet()
}

func serveHTTP(t *testing.T, s *Server, tokens string) string {
	t.Helper()
	config := httpaccess.Config{Address: "0"}
	if tokens != "" {
		config.Tokens = writeTemp(t, tokens)
	}
	l, err := httpaccess.Listen(config)
	if err != nil {
		t.Fatal(err)
	}
	served := make(chan error)
	go func() {
		served <- l.Serve(t.Context(), l.Guard(s.Handler(t.Context(), func(r *http.Request) string { return httpaccess.Caller(r.Context()) })))
	}()
	t.Cleanup(func() {
		http.DefaultClient.CloseIdleConnections()
		<-served
	})
	return l.URL()
}

func overHTTP(t *testing.T, url, token, revision string) *peer {
	p := newPeer(t, revision)
	p.url, p.token = url, token
	return p.greet()
}

func (p *peer) isCurrent() bool { return p.revision >= firstStateless }

func (p *peer) greet() *peer {
	p.t.Helper()
	if p.isCurrent() {
		has(p.t, p.ask("server/discover", `{}`), p.revision)
		return p
	}
	has(p.t, p.ask("initialize", `{"protocolVersion":"`+p.revision+`","capabilities":{},"clientInfo":{"name":"t","version":"1"}}`), p.revision)
	p.write(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return p
}

func (p *peer) request(ctx context.Context, method, body string) *http.Request {
	var message struct {
		Method string
		Params struct{ Name string }
	}
	_ = json.Unmarshal([]byte(body), &message)
	req, _ := http.NewRequestWithContext(ctx, method, p.url, strings.NewReader(body))
	for name, value := range map[string]string{
		"Content-Type": "application/json", "Accept": "application/json, text/event-stream", "Authorization": "Bearer " + p.token,
		"Mcp-Protocol-Version": p.revision, "Mcp-Method": message.Method, "Mcp-Name": message.Params.Name, sessionHeader: p.session,
	} {
		if value != "" {
			req.Header.Set(name, value)
		}
	}
	return req
}

// write waits for the response's header only when that is sure to come at once.
func (p *peer) write(line string) {
	if p.url == "" {
		_, _ = io.WriteString(p.stdin, line+"\n")
		return
	}
	method := http.MethodPost
	if line == "" {
		method = http.MethodGet
	}
	ctx, drop := context.WithCancel(p.t.Context())
	req, header := p.request(ctx, method, line), make(chan http.Header, 1)
	p.drop = drop
	go func() {
		response, err := http.DefaultClient.Do(req)
		if err != nil {
			close(header)
			return
		}
		defer response.Body.Close()
		header <- response.Header
		p.collect(response.Body)
	}()
	if !strings.Contains(line, `"tools/call"`) {
		if session := (<-header).Get(sessionHeader); session != "" {
			p.session = session
		}
	}
}

func (p *peer) start(method, params string) int {
	if p.isCurrent() {
		meta := `"io.modelcontextprotocol/protocolVersion":"` + p.revision + `","io.modelcontextprotocol/clientCapabilities":{}`
		if strings.Contains(params, `"_meta":{`) {
			params = strings.Replace(params, `"_meta":{`, `"_meta":{`+meta+",", 1)
		} else {
			params = strings.Replace(`{"_meta":{`+meta+`},`+params[1:], ",}", "}", 1)
		}
	}
	p.lastID++
	p.write(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`, p.lastID, method, params))
	return p.lastID
}

func (p *peer) next() string {
	p.t.Helper()
	return receive(p.t, p.lines, "a message")
}

func (p *peer) ask(method, params string) string {
	p.t.Helper()
	id := p.start(method, params)
	for p.notes = nil; ; {
		line := p.next()
		if strings.HasPrefix(line, fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,`, id)) {
			return line
		}
		p.notes = append(p.notes, line)
	}
}

func (p *peer) call(name, arguments string) string {
	p.t.Helper()
	return p.ask("tools/call", `{"name":"`+name+`","arguments":`+arguments+`}`)
}

// has checks that text has each part, and none that starts with !.
func has(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if plain, banned := strings.CutPrefix(part, "!"); strings.Contains(text, plain) == banned {
			t.Errorf("want %s in %.2000s", part, text)
		}
	}
}

// eachWay runs a test over both transports, in the last revision with sessions and the current one, on a folder and through a gateway.
func eachWay(t *testing.T, tools []string, test func(*testing.T, *rig, *peer)) {
	for _, backend := range []string{"folder", "gateway"} {
		for _, transport := range []string{"stdio", "http"} {
			for _, revision := range []string{"2025-11-25", firstStateless} {
				t.Run(backend+" "+transport+" "+revision, func(t *testing.T) {
					r := newRig(t, "", tools...)
					var s *Server
					if backend == "folder" {
						s = r.local(Config{})
					} else {
						s = r.gateway(Config{}, nil)
					}
					if transport == "stdio" {
						test(t, r, overStdio(t, s, revision))
					} else {
						test(t, r, overHTTP(t, serveHTTP(t, s, ""), "", revision))
					}
				})
			}
		}
	}
}
