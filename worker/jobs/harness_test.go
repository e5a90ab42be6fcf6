package jobs_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker"
	"github.com/toolhost/toolhost/worker/client"
)

const (
	// patience is only ever used up by a test that fails.
	patience = time.Minute
	// shortLease is for tests that wait one out.
	shortLease = time.Second
)

// An order is the input of every tool here. The output, or the error, is its Name and Size more bytes.
type order struct {
	Name string `json:"name"`
	// Say is logged. Then the tool sleeps, and with Hold waits to be released.
	Say   []string      `json:"say,omitempty"`
	Sleep time.Duration `json:"sleep,omitempty"`
	Hold  bool          `json:"hold,omitempty"`
	Fail  bool          `json:"fail,omitempty"`
	// Stuck is for a sandbox that does not start.
	Stuck bool   `json:"stuck,omitempty"`
	Size  int    `json:"size,omitempty"`
	Pad   string `json:"pad,omitempty"`
}

func (o order) to(tool string) client.Request {
	input, _ := json.Marshal(o)
	return client.Request{Tool: tool, Input: input}
}

func (o order) keyed(tool, key string) client.Request {
	req := o.to(tool)
	req.IdempotencyKey = key
	return req
}

func (o order) output() string { return `"` + o.Name + strings.Repeat("<", o.Size) + `"` }

// A fleet is a server and workers that serve the tools "pure", which is idempotent, and "effect", which is not.
type fleet struct {
	*testing.T
	ctx    context.Context
	server *server.Server
	stores worker.StoreConfig
	policy string

	release chan struct{}
	mu      sync.Mutex
	runs    map[string]int // by name
	stops   map[string]int
	audited []string // each call's code, or "ok"
}

func newFleet(t *testing.T, options *server.Options) *fleet {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return &fleet{T: t, ctx: ctx, server: natstest.Start(t, options), release: make(chan struct{}), runs: map[string]int{}, stops: map[string]int{}}
}

// A member is one worker.
type member struct {
	*worker.Worker
	conn *nats.Conn
	host *host.Host
}

// kill is as near to SIGKILL as one process gets: the worker says nothing more. test/faults has the real thing.
func (m member) kill() { m.conn.Close() }

// start adds a worker with so many slots in each of the tiers, or in Wasm alone.
func (f *fleet) start(slots int, levels ...manifests.Tier) member {
	f.Helper()
	dir := f.TempDir()
	faketier.WriteTool(f, dir, "pure", "name: pure\nlimits: {timeout: 1h}")
	faketier.WriteTool(f, dir, "effect", "name: effect\nlimits: {timeout: 1h}\ngrants: {egress: [{host: api.example.com, methods: [POST]}]}")
	config := host.Config{TrustManifests: true, Capacity: host.Capacity{Running: slots}, Observe: f.audit}
	if len(levels) == 0 {
		levels = append(levels, manifests.Wasm)
	}
	for _, level := range levels {
		config.Tiers = append(config.Tiers, &faketier.Tier{At: level, OnRun: f.run})
	}
	if f.policy != "" {
		config.Policy = filepath.Join(f.TempDir(), "policy.yaml")
		f.must(os.WriteFile(config.Policy, []byte(f.policy), 0o644))
	}
	h, err := host.New(config)
	f.must(err)
	f.Cleanup(func() { h.Close() })
	f.must(h.Load(f.ctx, dir))
	conn := f.connect()
	w, err := worker.Start(conn, h, worker.Config{Stores: f.stores})
	f.must(err)
	f.Cleanup(func() { _ = w.Drain(f.Context()) }) // the context has ended, which cancels what is left
	return member{w, conn, h}
}

func (f *fleet) run(ctx context.Context, _ *manifests.Tool, call tiers.Call) (tiers.Result, error) {
	var o order
	if err := json.Unmarshal(call.Input, &o); err != nil {
		return tiers.Result{}, err
	}
	if o.Stuck {
		return tiers.Result{}, tiers.Errorf(tiers.TierUnavailable, "the sandbox did not start")
	}
	f.count(f.runs, o.Name, 1)
	defer f.count(f.stops, o.Name, 1)
	for i, line := range o.Say {
		call.Watch(tiers.Event{Log: line})
		call.Watch(tiers.Event{Progress: &tiers.Progress{Done: float64(i + 1)}})
	}
	if !call.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, call.Deadline)
		defer cancel()
	}
	var released <-chan struct{}
	slept := time.After(o.Sleep)
	if o.Hold {
		released, slept = f.release, nil
	}
	select {
	case <-slept:
	case <-released:
	case <-ctx.Done():
		return tiers.Result{}, tiers.AsError(ctx.Err())
	}
	if o.Fail {
		return tiers.Result{}, tiers.Errorf(tiers.ToolError, "%s failed%s", o.Name, strings.Repeat("!", o.Size))
	}
	return tiers.Result{Output: []byte(o.output()), Fuel: 7}, nil
}

func (f *fleet) audit(_ host.Request, _ host.Result, failure *tiers.Error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.audited = append(f.audited, string(cmp.Or(failure, &tiers.Error{Code: "ok"}).Code))
}

func (f *fleet) wantAudited(codes string) {
	f.Helper()
	f.eventually("the audit to read "+codes, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return strings.Join(f.audited, " ") == codes
	})
}

func (f *fleet) count(counts map[string]int, name string, more int) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	counts[name] += more
	return counts[name]
}

func (f *fleet) awaitRuns(name string, want int) {
	f.Helper()
	f.eventually(fmt.Sprint("run ", want, " of ", name), func() bool { return f.count(f.runs, name, 0) >= want })
}

func (f *fleet) wantRuns(name string, want int) {
	f.Helper()
	if got := f.count(f.runs, name, 0); got != want {
		f.Errorf("%s ran %d times, want %d", name, got, want)
	}
}

func (f *fleet) connect() *nats.Conn {
	return natstest.Connect(f, f.server.ClientURL(), nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond))
}

func (f *fleet) as(caller string) *client.Client {
	c, err := client.New(f.connect(), client.Config{Caller: caller})
	f.must(err)
	return c
}

func (f *fleet) submit(c *client.Client, req client.Request) string {
	f.Helper()
	job, err := c.Submit(f.ctx, req)
	f.must(err)
	return job.ID
}

func (f *fleet) awaitWaiting(c *client.Client, id, part string) {
	f.Helper()
	f.eventually("the job to say why it waits", func() bool {
		job, _ := c.Job(f.ctx, id)
		return strings.Contains(job.Waiting, part)
	})
}

func (f *fleet) wantResult(c *client.Client, id string, o order) client.Result {
	f.Helper()
	result, err := c.Fetch(f.ctx, id)
	if err != nil || string(result.Output) != o.output() {
		f.Errorf("%s: got %.80s, %v", o.Name, result.Output, err)
	}
	return result
}

func (f *fleet) wantFailure(c *client.Client, id string, code tiers.Code, part string) {
	f.Helper()
	_, err := c.Fetch(f.ctx, id)
	f.wantError(err, code, part)
}

func (f *fleet) wantError(err error, code tiers.Code, part string) {
	f.Helper()
	if failure, ok := errors.AsType[*tiers.Error](err); !ok || failure.Code != code || !strings.Contains(failure.Message, part) {
		f.Errorf("got %v, want %s that says %q", err, code, part)
	}
}

// awaitEmpty waits until a stream holds nothing.
func (f *fleet) awaitEmpty(name string) {
	f.Helper()
	js, _ := jetstream.New(f.connect())
	f.eventually(name+" to be empty", func() bool {
		s, err := js.Stream(f.ctx, name)
		return err == nil && s.CachedInfo().State.Msgs == 0
	})
}

func (f *fleet) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fleet) eventually(what string, done func() bool) {
	f.Helper()
	for ; !done(); time.Sleep(5 * time.Millisecond) {
		if f.ctx.Err() != nil {
			f.Fatalf("gave up waiting for %s", what)
		}
	}
}
