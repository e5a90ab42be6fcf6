// Package permissions runs a fleet under examples/deploy/nats.conf.
package permissions

import (
	"bytes"
	"context"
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

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/host/audit"
	"github.com/toolhost/toolhost/internal/auditstream"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/internal/review/reviewtest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker"
	"github.com/toolhost/toolhost/worker/client"
	"github.com/toolhost/toolhost/worker/registry"
)

const patience = time.Minute

// A fleet has a Wasm worker and a gVisor one, and the published tool "echo".
type fleet struct {
	*testing.T
	ctx context.Context
	url string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newFleet(t *testing.T) *fleet {
	for _, user := range []string{"alice", "bob", "gateway", "worker", "publisher", "auditor"} {
		t.Setenv(strings.ToUpper(user)+"_PASSWORD", "of-"+user)
	}
	options := must(server.ProcessConfigFile("../../examples/deploy/nats.conf"))
	options.Port, options.StoreDir = 0, t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	f := &fleet{T: t, ctx: ctx, url: natstest.Start(t, options).ClientURL()}
	f.startWorker(manifests.Wasm)
	f.startWorker(manifests.GVisor)

	dir := t.TempDir()
	faketier.WriteTool(t, dir, "echo", "name: echo\nversion: 1.0.0")
	reviewtest.Approve(t, dir, nil)
	r := must(registry.Open(ctx, f.trusted("publisher"), ""))
	changes := must(r.Publish(ctx, must(registry.Gather(dir, registry.Options{}))))
	for len(must(r.Await(ctx, changes))) < 2 {
		t.Log("a worker was slow to answer")
	}
	return f
}

func (f *fleet) startWorker(level manifests.Tier) {
	conn := f.trusted("worker")
	trail := must(audit.Open(audit.Config{Worker: level.String(), Spool: f.TempDir()}))
	trail.Start(must(auditstream.New(conn, "")))
	policy := filepath.Join(f.TempDir(), "policy.yaml")
	if err := os.WriteFile(policy, []byte("callers: {alice: {}, bob: {}, auditor: {}}"), 0o600); err != nil {
		f.Fatal(err)
	}
	tier := &faketier.Tier{At: level, OnRun: func(_ context.Context, _ *manifests.Tool, call tiers.Call) (tiers.Result, error) {
		if call.Watch != nil {
			call.Watch(tiers.Event{Log: "working"})
		}
		return tiers.Result{Output: call.Input}, nil
	}}
	h := must(host.New(host.Config{Tiers: []tiers.Tier{tier}, Policy: policy, Recorder: trail}))
	follower := must(must(registry.Open(f.ctx, conn, "")).Follow(f.ctx, h, registry.FollowConfig{Cache: f.TempDir()}))
	w := must(worker.Start(conn, h, worker.Config{}))
	f.Cleanup(func() {
		follower.Stop()
		if err := errors.Join(w.Drain(context.Background()), trail.Close(), h.Close()); err != nil {
			f.Error(err)
		}
	})
}

func (f *fleet) connect(user string, onError func(error)) *nats.Conn {
	inbox := map[string]string{"worker": "_INBOX", "gateway": "_INBOX.gateway"}[user]
	if inbox == "" {
		inbox = "_INBOX_" + user
	}
	return natstest.Connect(f, f.url, nats.UserInfo(user, "of-"+user), nats.CustomInboxPrefix(inbox), nats.NoCallbacksAfterClientClose(),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { onError(err) }))
}

// trusted returns a connection on which nothing that toolhost does may be refused.
func (f *fleet) trusted(user string) *nats.Conn {
	var mu sync.Mutex
	var refusals []error
	f.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		if len(refusals) > 0 {
			f.Errorf("%s: %v", user, errors.Join(refusals...))
		}
	})
	return f.connect(user, func(err error) {
		mu.Lock()
		defer mu.Unlock()
		if errors.Is(err, nats.ErrPermissionViolation) {
			refusals = append(refusals, err)
		}
	})
}

func (f *fleet) client(user, caller string) *client.Client {
	return must(client.New(f.trusted(user), client.Config{Caller: caller}))
}

// awaitRecord returns once the audit trail has one that matches.
func (f *fleet) awaitRecord(matches func(audit.Record) bool) {
	found := errors.New("found")
	stream := must(auditstream.New(f.trusted("auditor"), ""))
	for {
		err := stream.Read(f.ctx, auditstream.Query{Follow: true}, func(r audit.Record) error {
			if matches(r) {
				return found
			}
			return nil
		})
		if errors.Is(err, found) {
			return
		} else if f.ctx.Err() != nil {
			f.Fatalf("no such record: %v", err)
		}
		time.Sleep(50 * time.Millisecond) // the workers have yet to make the stream
	}
}

func TestEveryRoleCanDoItsWork(t *testing.T) {
	f := newFleet(t)
	ctx := f.ctx
	large := []byte(`"` + strings.Repeat("x", 3<<20) + `"`)
	for user, caller := range map[string]string{"alice": "alice", "bob": "bob", "gateway": "alice", "auditor": "auditor"} {
		c := f.client(user, caller)
		if tools := must(c.List(ctx)); len(tools) != 1 {
			t.Errorf("%s lists %v", user, tools)
		}
		for range 10 { // some reach the Wasm worker first
			if result := must(c.Call(ctx, client.Request{Tool: "echo", MinTier: manifests.GVisor})); result.Tier != manifests.GVisor {
				t.Errorf("%s: ran in %s", user, result.Tier)
			}
		}
		if result := must(c.Call(ctx, client.Request{Tool: "echo", Input: large})); !bytes.Equal(result.Output, large) {
			t.Errorf("%s: a large result came back changed", user)
		}
	}

	alice := f.client("alice", "alice")
	events := make(chan tiers.Event, 10)
	watched := must(alice.Call(ctx, client.Request{Tool: "echo", IdempotencyKey: "k", Watch: func(e tiers.Event) { events <- e }}))
	select {
	case <-events:
	case <-ctx.Done():
		t.Error("no event came")
	}
	job := must(alice.Submit(ctx, client.Request{Tool: "echo", Input: large}))
	must(alice.Watch(ctx, job.ID, func(tiers.Event) {}))
	if result := must(alice.Fetch(ctx, job.ID)); !bytes.Equal(result.Output, large) {
		t.Error("a job's result came back changed")
	}
	must(alice.Cancel(ctx, must(alice.Submit(ctx, client.Request{Tool: "echo"})).ID))
	if err := alice.Delete(ctx, must(alice.Put(ctx, large))); err != nil {
		t.Error(err)
	}
	f.awaitRecord(func(r audit.Record) bool { return r.ID == watched.ID && r.Caller == "alice" })
	must(f.trusted("auditor").RequestWithContext(ctx, "$SRV.PING.toolhost", nil))

	r := must(registry.Open(ctx, f.trusted("publisher"), ""))
	must(r.Versions(ctx, "echo"))
	must(r.SetDisabled(ctx, "echo", true))
	must(r.Rollback(ctx, "echo", "1.0.0"))
	must(r.Await(ctx, []registry.Change{must(r.Revoke(ctx, "echo", ""))}))
}

func TestNoRoleGoesBeyondIt(t *testing.T) {
	f := newFleet(t)
	callers := []string{"tools.call.echo.bob", "tools.call.echo", "tools.list.bob", "tools.submit.echo.bob", "tools.job.x.bob", "tools.cancel.x.bob", "tools.object.get.bob"}
	writeRegistry := []string{"$KV.tools_registry.live.tool.echo", "$O.tools_code.M.x"}
	eraseHistory := []string{
		"$JS.API.STREAM.PURGE.KV_tools_registry", "$JS.API.STREAM.DELETE.KV_tools_registry", "$JS.API.STREAM.UPDATE.KV_tools_registry",
		"$JS.API.STREAM.PURGE.tools_audit", "$JS.API.STREAM.DELETE.tools_audit", "$JS.API.STREAM.MSG.DELETE.tools_audit", "$JS.API.STREAM.CREATE.copy",
	}
	workersOwn := []string{
		"tools.peer.v1.note.all", "tools.audit.records", "tools.events.x.bob", "_INBOX_bob.x", "_INBOX.x", "$O.tools_objects.M.x",
		"$JS.API.STREAM.MSG.GET.tools_jobs", "$JS.API.DIRECT.GET.OBJ_tools_objects", "$JS.API.CONSUMER.MSG.NEXT.tools_queue.wasm",
	}
	readAudit := []string{"$JS.API.CONSUMER.CREATE.tools_audit.x", "$JS.API.STREAM.MSG.GET.tools_audit"}
	for user, groups := range map[string][][]string{
		"alice":     {callers, writeRegistry, eraseHistory, workersOwn, readAudit},
		"publisher": {callers, eraseHistory, workersOwn, readAudit},
		"auditor":   {callers, writeRegistry, eraseHistory, workersOwn},
		"gateway":   {writeRegistry, eraseHistory, workersOwn, readAudit},
		"worker":    {callers, writeRegistry, eraseHistory, readAudit},
	} {
		conn := f.connect(user, func(error) {})
		wantRefused := func(subject string, err error) {
			if err = errors.Join(err, conn.Flush()); err != nil || !strings.Contains(fmt.Sprint(conn.LastError()), fmt.Sprintf("to %q", subject)) {
				t.Errorf("%s may use %s: %v", user, subject, err)
			}
		}
		for _, subjects := range groups {
			for _, subject := range subjects {
				wantRefused(subject, conn.Publish(subject, nil))
			}
		}
		for _, subject := range []string{">", "_INBOX_bob.>", "_INBOX.>", "tools.>", "tools.call.>", "tools.events.*.bob", "tools.peer.>"} {
			if user != "worker" && (user != "gateway" || subject != "tools.events.*.bob") {
				_, err := conn.SubscribeSync(subject)
				wantRefused(subject, err)
			}
		}
	}
	if conn, err := nats.Connect(f.url); err == nil {
		conn.Close()
		t.Error("a client with no password got in")
	}
}

func TestCallersAreKeptApart(t *testing.T) {
	f := newFleet(t)
	ctx, alice, bob := f.ctx, f.client("alice", "alice"), f.client("bob", "bob")
	job, ref := must(bob.Submit(ctx, client.Request{Tool: "echo", Input: []byte(`"secret"`)})), must(bob.Put(ctx, []byte("secret")))
	must(bob.Watch(ctx, job.ID, func(tiers.Event) {}))
	if result, err := alice.Fetch(ctx, job.ID); err == nil {
		t.Errorf("alice fetched bob's job: %s", result.Output)
	}
	if data, err := alice.Get(ctx, ref); err == nil {
		t.Errorf("alice read bob's file: %s", data)
	}

	// The worker may publish to each of these, and alice may not.
	watcher := f.trusted("bob")
	inbox, events := must(watcher.SubscribeSync("_INBOX_bob.x")), must(watcher.SubscribeSync("tools.events.*.bob"))
	conn := f.trusted("alice")
	if err := watcher.Flush(); err != nil {
		t.Fatal(err)
	}
	replies := []string{"_INBOX_bob.x", "tools.events.x.bob", "tools.audit.records", "$O.tools_objects.M.x"}
	for _, reply := range replies {
		for _, subject := range []string{"tools.list.alice", "tools.submit.echo.alice", "tools.job.x.alice", "tools.cancel.x.alice", "tools.object.put.alice", "tools.call.echo.alice"} {
			if err := conn.PublishRequest(subject, reply, []byte("{}")); err != nil {
				t.Fatal(err)
			}
		}
	}
	refused := 0
	f.awaitRecord(func(r audit.Record) bool {
		if r.Caller == "alice" && (r.Error == nil || r.Error.Code != tiers.Denied) {
			t.Errorf("a call with another's reply subject was run: %+v", r)
		} else if r.Caller == "alice" {
			refused++
		}
		return refused == len(replies) || t.Failed()
	})
	if data := must(bob.Get(ctx, ref)); string(data) != "secret" {
		t.Errorf("bob's file is now %q", data)
	}
	for _, s := range []*nats.Subscription{inbox, events} {
		if msg, err := s.NextMsg(50 * time.Millisecond); err == nil {
			t.Errorf("alice had a worker publish to %s: %s", msg.Subject, msg.Data)
		}
	}
}
