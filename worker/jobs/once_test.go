package jobs_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
)

func TestARepeatedKeyReturnsTheFirstResult(t *testing.T) {
	f := newFleet(t, nil)
	f.start(4)
	f.start(4)
	alice := f.as("alice")
	for _, o := range []order{{Name: "small"}, {Name: "large", Size: 3 << 20}} {
		o.Sleep = 50 * time.Millisecond
		var calls sync.WaitGroup
		results := make([]client.Result, 6)
		for i := range results {
			calls.Go(func() {
				var err error
				if results[i], err = alice.Call(f.ctx, o.keyed("effect", o.Name)); err != nil {
					t.Error(err)
				}
			})
		}
		calls.Wait()
		later, err := alice.Call(f.ctx, order{Name: "other input"}.keyed("effect", o.Name))
		if err != nil || !later.Repeated {
			t.Errorf("a later call: repeated is %v, %v", later.Repeated, err)
		}
		asJob := f.wantResult(alice, f.submit(alice, order{Name: "other input"}.keyed("effect", o.Name)), o)
		for _, result := range append(results, asJob, later) {
			if string(result.Output) != o.output() || result.ID != later.ID || result.Tier != manifests.Wasm {
				t.Errorf("got %.80s from call %s, want call %s", result.Output, result.ID, later.ID)
			}
		}
		f.wantRuns(o.Name, 1)
	}

	// A key is scoped to its caller and its tool.
	for c, tool := range map[*client.Client]string{alice: "pure", f.as("bob"): "effect"} {
		if result, err := c.Call(f.ctx, order{Name: "own"}.keyed(tool, "small")); err != nil || string(result.Output) != `"own"` {
			t.Errorf("got %s, %v", result.Output, err)
		}
	}
}

func TestRepeatedSubmitsMakeOneJob(t *testing.T) {
	f := newFleet(t, nil)
	f.start(4)
	f.start(4)
	c, o := f.as(""), order{Name: "a", Pad: strings.Repeat("x", 100_000)}
	ids := make(chan string, 8)
	for range cap(ids) {
		go func() {
			job, _ := c.Submit(f.ctx, o.keyed("effect", "k"))
			ids <- job.ID
		}()
	}
	for range cap(ids) {
		f.wantResult(c, <-ids, o)
	}
	if result, err := c.Call(f.ctx, o.keyed("effect", "k")); err != nil || !result.Repeated {
		t.Errorf("got %+v, %v", result, err)
	}
	f.awaitEmpty("tools_queue")
	f.awaitEmpty("OBJ_tools_objects")
	f.wantRuns("a", 1)
}

func TestAKeyIsSpentOnlyIfTheToolRan(t *testing.T) {
	f := newFleet(t, nil)
	f.start(4)
	c := f.as("")
	call := func(req client.Request) error {
		_, err := c.Call(f.ctx, req)
		return err
	}
	f.wantError(call(client.Request{Tool: "effect", Input: []byte("{"), IdempotencyKey: "k"}), tiers.InvalidInput, "JSON")
	f.wantError(call(order{Name: "a", Fail: true}.keyed("effect", "k")), tiers.ToolError, "a failed")
	f.wantError(call(order{Name: "b"}.keyed("effect", "k")), tiers.ToolError, "a failed")
	f.wantError(call(order{}.keyed("effect", " ")), tiers.InvalidInput, "space")
	f.wantError(call(order{}.keyed("effect", strings.Repeat("k", 1025))), tiers.InvalidInput, "1024")

	// A call that was given up on is run again only if that is safe.
	for _, tool := range []string{"pure", "effect"} {
		ctx, cancel := context.WithCancel(f.ctx)
		go func() {
			defer cancel()
			for ctx.Err() == nil && f.count(f.runs, tool, 0) == 0 {
				time.Sleep(time.Millisecond)
			}
		}()
		_, err := c.Call(ctx, order{Name: tool, Hold: true}.keyed(tool, "given up"))
		f.wantError(err, tiers.Cancelled, "")
	}
	f.must(call(order{Name: "pure"}.keyed("pure", "given up")))
	f.wantError(call(order{Name: "effect"}.keyed("effect", "given up")), tiers.Cancelled, "")
	f.wantRuns("effect", 1)
}

func TestAKeyFollowsItsCallToAnotherWorker(t *testing.T) {
	f := newFleet(t, nil)
	f.start(4)
	f.start(4, manifests.GVisor)
	c := f.as("")
	for _, name := range strings.Fields("a b c d e f g h") {
		req := order{Name: name, Size: 1 << 20}.keyed("effect", name)
		req.MinTier = manifests.GVisor
		for range 2 {
			if result, err := c.Call(f.ctx, req); err != nil || result.Tier != manifests.GVisor || len(result.Output) != 1<<20+3 {
				t.Errorf("got %d bytes from %s, %v", len(result.Output), result.Tier, err)
			}
		}
		f.wantRuns(name, 1)
	}
}

func TestACallWithAKeyOutlastsItsWorker(t *testing.T) {
	f := newFleet(t, nil)
	f.stores.Lease = shortLease
	first, c := f.start(4), f.as("")
	outcomes := map[string]chan error{"pure": make(chan error, 1), "effect": make(chan error, 1)}
	for tool, outcome := range outcomes {
		go func() {
			_, err := c.Call(f.ctx, order{Name: tool, Hold: true}.keyed(tool, "k"))
			outcome <- err
		}()
		f.awaitRuns(tool, 1)
	}
	first.kill()
	f.start(4)
	close(f.release)
	f.must(<-outcomes["pure"])
	f.wantError(<-outcomes["effect"], tiers.OutcomeUnknown, "not idempotent")
	f.wantRuns("pure", 2)
	f.wantRuns("effect", 1)
}

func TestAWorkerThatCannotWriteIsNotTakenForDead(t *testing.T) {
	f := newFleet(t, nil)
	f.stores.Lease = 2 * time.Second
	f.start(4)
	c, o := f.as(""), order{Name: "a", Hold: true}
	outcomes := make(chan error, 2)
	call := func() {
		_, err := c.Call(f.ctx, o.keyed("effect", "k"))
		outcomes <- err
	}
	go call()
	f.awaitRuns("a", 1)
	conn := f.connect()
	js, _ := jetstream.New(conn)
	records, err := js.Stream(f.ctx, "tools_jobs")
	f.must(err)
	questions, err := conn.SubscribeSync("tools.peer.v1.holds.*")
	f.must(err)
	limitTo := func(size int32) {
		config := records.CachedInfo().Config
		config.MaxMsgSize = size
		_, err := js.UpdateStream(f.ctx, config)
		f.must(err)
	}
	limitTo(1)
	go call()
	_, err = questions.NextMsg(patience)
	f.must(err)
	time.Sleep(f.stores.Lease / 2) // had it been taken for dead, the second call would now fail
	limitTo(-1)
	close(f.release)
	f.must(errors.Join(<-outcomes, <-outcomes))
	f.wantRuns("a", 1)
}
