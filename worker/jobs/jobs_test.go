package jobs_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/internal/natsserver"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
)

func TestSubmitWatchFetch(t *testing.T) {
	f := newFleet(t, nil)
	f.start(4)
	c, o := f.as("alice"), order{Name: "a", Say: []string{"one", "two"}, Hold: true}
	id := f.submit(c, o.to("effect"))
	for _, live := range []bool{true, false} {
		var seen []string
		job, err := c.Watch(f.ctx, id, func(e tiers.Event) {
			if e.Progress == nil {
				seen = append(seen, e.Log)
			} else if e.Progress.Done == 2 && live {
				close(f.release)
			}
		})
		if err != nil || job.State != client.Succeeded || job.Attempts != 1 || job.Progress.Done != 2 || !slices.Equal(seen, o.Say) {
			t.Errorf("got %+v, %v and the log %q", job, err, seen)
		}
		if result := f.wantResult(c, id, o); result.Tier != manifests.Wasm || result.Fuel != 7 || len(result.ID) != 32 {
			t.Errorf("got %+v", result)
		}
	}
	f.wantFailure(c, f.submit(c, order{Name: "b", Fail: true}.to("effect")), tiers.ToolError, "b failed")
	f.awaitEmpty("tools_queue")
	f.wantAudited("ok tool_error")
}

func TestPlainClientRunsAJob(t *testing.T) {
	f := newFleet(t, nil)
	f.start(4)
	conn := f.connect()
	ask := func(subject, body string) *nats.Msg {
		reply, err := conn.Request(subject, []byte(body), patience)
		f.must(err)
		return reply
	}
	var job client.Job
	f.must(json.Unmarshal(ask("tools.submit.pure", `{"name":"a","hold":true,"size":30000}`).Data, &job))
	if reply := ask("tools.job."+job.ID, "result"); reply.Header.Get("Nats-Service-Error-Code") != "429" {
		t.Errorf("before its end: %s", reply.Data)
	}
	close(f.release)
	f.eventually("its end", func() bool { return strings.Contains(string(ask("tools.job."+job.ID, "").Data), `"state":"succeeded"`) })
	if reply := ask("tools.job."+job.ID, "result\n"); string(reply.Data) != (order{Name: "a", Size: 30000}).output() || reply.Header.Get("Toolhost-Tier") != "wasm" {
		t.Errorf("got %.80s with %v", reply.Data, reply.Header)
	}
	for subject, body := range map[string]string{"tools.job." + job.ID: "reslt", "tools.job.*": "", "tools.job.a.b.c": "", "tools.object.list": ""} {
		if reply := ask(subject, body); reply.Header.Get("Nats-Service-Error-Code") != "400" {
			t.Errorf("%s: %s", subject, reply.Data)
		}
	}
}

func TestJobsAreTheirCallersAlone(t *testing.T) {
	f := newFleet(t, nil)
	f.start(4)
	alice, o := f.as("alice"), order{Name: "a", Hold: true}
	id := f.submit(alice, o.keyed("effect", "k"))
	f.awaitRuns("a", 1)
	for _, other := range []*client.Client{f.as("bob"), f.as("")} {
		_, err := other.Job(f.ctx, id)
		f.wantError(err, tiers.InvalidInput, "no job")
		_, err = other.Cancel(f.ctx, id)
		f.wantError(err, tiers.InvalidInput, "no job")
		f.wantResult(other, f.submit(other, order{Name: "b"}.keyed("effect", "k")), order{Name: "b"})
	}
	close(f.release)
	f.wantResult(alice, id, o)
	reply, err := f.connect().Request("tools.job."+id+".bob", []byte("result"), patience)
	if err != nil || !strings.Contains(string(reply.Data), "no job") {
		t.Errorf("got %v, %v", reply, err)
	}
}

func TestSubmitIsRefusedAsACallIs(t *testing.T) {
	f := newFleet(t, nil)
	f.policy = "callers:\n  alice: {tools: [pure, absent]}\n  intern: {floor: gvisor}\n"
	f.start(4)
	for _, c := range []struct {
		caller, tool string
		code         tiers.Code
	}{{"alice", "effect", tiers.Denied}, {"", "pure", tiers.Denied}, {"alice", "absent", tiers.UnknownTool}, {"intern", "pure", tiers.TierUnavailable}} {
		_, err := f.as(c.caller).Submit(f.ctx, order{}.to(c.tool))
		f.wantError(err, c.code, "")
	}
	_, err := f.as("bob").Put(f.ctx, []byte("x"))
	f.wantError(err, tiers.Denied, "bob")
	f.wantAudited("denied denied unknown_tool tier_unavailable")
}

func TestCancelAndTimeout(t *testing.T) {
	f := newFleet(t, nil)
	f.start(2) // so one job at a time
	c := f.as("alice")
	running := f.submit(c, order{Name: "running", Hold: true}.to("effect"))
	f.awaitRuns("running", 1)
	queued := f.submit(c, order{Name: "queued"}.to("effect"))
	late := order{Name: "late"}.to("effect")
	late.Timeout = 50 * time.Millisecond
	f.wantFailure(c, f.submit(c, late), tiers.Timeout, "while it was queued")
	if _, err := c.Call(f.ctx, order{}.to("pure")); err != nil {
		t.Errorf("jobs left a plain call no slot: %v", err)
	}
	for _, id := range []string{queued, running} {
		_, err := c.Cancel(f.ctx, id)
		f.must(err)
		f.wantFailure(c, id, tiers.Cancelled, "cancelled")
	}
	done := f.submit(c, order{Name: "next"}.to("effect"))
	f.wantResult(c, done, order{Name: "next"})
	if job, err := c.Cancel(f.ctx, done); err != nil || job.State != client.Succeeded {
		t.Errorf("cancelling one that has ended: %+v, %v", job, err)
	}
	f.wantRuns("queued", 0)
	f.wantRuns("late", 0)
	f.wantAudited("timeout ok cancelled cancelled ok")
}

// Prefetching and redelivery must not run work twice, even where it is allowed: ten jobs, each longer than AckWait.
func TestJobsThatOutlastAckWaitRunOnce(t *testing.T) {
	f := newFleet(t, nil)
	f.stores.Lease = 2 * time.Second
	f.start(6)
	f.start(6)
	c, ids := f.as(""), map[string]string{}
	for i := range 10 {
		name := fmt.Sprint(i)
		ids[name] = f.submit(c, order{Name: name, Sleep: 3 * time.Second}.to("pure"))
	}
	for name, id := range ids {
		f.wantResult(c, id, order{Name: name})
		f.wantRuns(name, 1)
	}
}

func TestASecondDeliveryRunsNothing(t *testing.T) {
	f := newFleet(t, nil)
	f.stores.Lease = 2 * time.Second
	f.start(4)
	conn := f.connect()
	tickets, err := conn.SubscribeSync("tools.peer.v1.queue.>")
	f.must(errors.Join(err, conn.Flush()))
	c, o := f.as(""), order{Name: "a", Sleep: 2 * f.stores.Lease}
	id := f.submit(c, o.to("pure"))
	ticket, err := tickets.NextMsg(patience)
	f.must(err)
	for range 2 { // while it runs, and afterwards
		f.awaitRuns("a", 1)
		_, err = conn.Request(ticket.Subject, ticket.Data, patience)
		f.must(err)
		f.wantResult(c, id, o)
		f.awaitEmpty("tools_queue")
	}
	f.wantRuns("a", 1)
}

func TestOnlyAnIdempotentJobIsRunAgain(t *testing.T) {
	for name, stop := range map[string]func(member){
		"killed": member.kill,
		"drain timed out": func(m member) {
			ctx, cancel := context.WithCancel(context.Background())
			cancel()
			_ = m.Drain(ctx)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, nil)
			f.stores.Lease = shortLease
			first, c := f.start(4), f.as("alice")
			pure, effect := f.submit(c, order{Name: "pure", Hold: true}.to("pure")), f.submit(c, order{Name: "effect", Hold: true}.to("effect"))
			f.awaitRuns("pure", 1)
			f.awaitRuns("effect", 1)
			waiting := f.submit(c, order{Name: "waiting"}.to("effect"))
			stop(first)
			f.start(4)
			f.wantFailure(c, effect, tiers.OutcomeUnknown, "not idempotent")
			f.awaitRuns("pure", 2)
			close(f.release)
			f.wantResult(c, pure, order{Name: "pure"})
			f.wantResult(c, waiting, order{Name: "waiting"})
			f.wantRuns("effect", 1)
			if job, _ := c.Job(f.ctx, pure); job.Attempts != 2 {
				t.Errorf("got %+v", job)
			}
		})
	}
}

func TestDrainWaitsForAJob(t *testing.T) {
	f := newFleet(t, nil)
	first, c, o := f.start(4), f.as(""), order{Name: "a", Sleep: 300 * time.Millisecond}
	id := f.submit(c, o.to("effect"))
	f.awaitRuns("a", 1)
	f.must(first.Drain(f.ctx))
	first.kill()
	f.start(4)
	f.wantResult(c, id, o)
}

func TestAJobOutlastsItsOnlyServer(t *testing.T) {
	store := t.TempDir()
	f := newFleet(t, &server.Options{StoreDir: store})
	f.stores.Lease = 2 * time.Second
	f.start(2)
	c := f.as("")
	running := f.submit(c, order{Name: "running", Hold: true}.to("effect"))
	f.awaitRuns("running", 1)
	queued := f.submit(c, order{Name: "queued"}.to("effect"))
	port := f.server.Addr().(*net.TCPAddr).Port
	natsserver.Stop(f.server)
	close(f.release)
	time.Sleep(f.stores.Lease + time.Second) // an outage longer than the lease is no worker's death
	natstest.Start(t, &server.Options{StoreDir: store, Port: port})
	f.wantResult(c, running, order{Name: "running"})
	f.wantResult(c, queued, order{Name: "queued"})
	f.wantRuns("running", 1)
}

func TestAJobFindsItsTier(t *testing.T) {
	f := newFleet(t, nil)
	f.stores.Lease = 4 * time.Second
	f.start(2)
	strong, c := f.start(2, manifests.Wasm, manifests.GVisor), f.as("")
	escalated := func(o order) string {
		req := o.to("effect")
		req.MinTier = manifests.GVisor
		return f.submit(c, req)
	}
	ids := []string{escalated(order{Name: "a", Hold: true})}
	f.awaitRuns("a", 1)
	for range 5 {
		ids = append(ids, escalated(order{Name: "a"}))
	}
	f.wantResult(c, f.submit(c, order{Name: "quick"}.to("pure")), order{Name: "quick"})
	close(f.release)
	for _, id := range ids {
		if result := f.wantResult(c, id, order{Name: "a"}); result.Tier != manifests.GVisor {
			t.Errorf("it ran in %s", result.Tier)
		}
	}

	// With its tier away, a job says why it waits, and runs when the tier is back.
	escalated(order{Name: "b", Sleep: time.Hour})
	f.awaitRuns("b", 1)
	id := escalated(order{Name: "c"})
	stopped, cancel := context.WithCancel(f.ctx)
	cancel()
	f.must(strong.Drain(stopped))
	f.awaitWaiting(c, id, "gvisor")
	f.start(2, manifests.GVisor)
	f.wantResult(c, id, order{Name: "c"})
}

func TestLargeJobsOnASmallServer(t *testing.T) {
	f := newFleet(t, &server.Options{MaxPayload: 64 << 10})
	f.start(8)
	c := f.as("alice")
	noisy := slices.Repeat([]string{strings.Repeat("\x01", 100)}, 100)
	for _, size := range []int{16_000, 40_000, 400_000} {
		o := order{Name: fmt.Sprint(size), Size: size, Pad: strings.Repeat("x", size)}
		if size < 20_000 {
			o.Say, o.Pad = noisy, ""
		}
		id := f.submit(c, o.to("effect"))
		f.wantResult(c, id, o)
		f.wantResult(c, id, o)
		var first string
		_, err := c.Watch(f.ctx, id, func(e tiers.Event) { first += e.Log })
		if err != nil || strings.Contains(first, "lines cut]") != (o.Say != nil) {
			t.Errorf("got the log %.40q, %v", first, err)
		}
	}
}

func TestAFullStoreRefusesNewJobsAndFinishesTheRest(t *testing.T) {
	for name, o := range map[string]order{
		"few with large results":  {Name: "a", Size: 8000, Pad: strings.Repeat("x", 1000)},
		"many with small results": {Name: "a", Size: 1000},
		"many with long errors":   {Name: strings.Repeat("a", 100), Fail: true, Size: 3000},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, nil)
			f.stores.Size = 1 << 20
			f.start(2)
			c, err := client.New(f.connect(), client.Config{BusyRetries: -1})
			f.must(err)
			f.submit(c, order{Name: "first", Hold: true}.to("effect"))
			var ids []string
			for job := (client.Job{}); err == nil; ids = append(ids, job.ID) {
				job, err = c.Submit(f.ctx, o.to("effect"))
			}
			f.wantError(err, tiers.Busy, "queue of jobs is full")
			close(f.release)
			for _, id := range ids[:len(ids)-1] {
				if o.Fail {
					f.wantFailure(c, id, tiers.ToolError, o.Name+" failed")
				} else {
					f.wantResult(c, id, o)
				}
			}
			f.wantRuns(o.Name, len(ids)-1)
			f.eventually("the records to be half full", func() bool {
				_, err = c.Submit(f.ctx, order{Name: "b", Size: 900}.to("effect"))
				return err != nil && strings.Contains(err.Error(), "idempotency keys is full")
			})
		})
	}
}

func TestJobsExpire(t *testing.T) {
	f := newFleet(t, nil)
	f.stores.Keep = 4 * time.Second
	f.start(2)
	c := f.as("")
	id := f.submit(c, order{Name: "a"}.to("pure"))
	f.wantResult(c, id, order{Name: "a"})
	f.eventually("the job to expire", func() bool {
		_, err := c.Job(f.ctx, id)
		return errors.Is(err, tiers.InvalidInput) && strings.Contains(err.Error(), "jobs last 4s")
	})
}

func TestWithoutJetStream(t *testing.T) {
	f := newFleet(t, nil)
	f.server = natstest.StartCore(t, &server.Options{MaxPayload: 64 << 10})
	f.start(2)
	c := f.as("")
	_, err := c.Submit(f.ctx, order{}.to("pure"))
	f.wantError(err, tiers.TierUnavailable, "needs JetStream")
	_, err = c.Call(f.ctx, order{}.keyed("effect", "k"))
	f.wantError(err, tiers.TierUnavailable, "needs JetStream")
	for _, o := range []order{{Size: 64 << 10}, {Pad: strings.Repeat("x", 64<<10)}} {
		_, err = c.Call(f.ctx, o.to("pure"))
		f.wantError(err, tiers.TooLarge, "needs JetStream")
	}
	if result, err := c.Call(f.ctx, order{Size: 64<<10 - 200}.to("pure")); err != nil {
		t.Errorf("a result that just fits: %.20s, %v", result.Output, err)
	}
}

func TestAQueuedJobGoesByItsCallersNewFloor(t *testing.T) {
	f := newFleet(t, nil)
	f.stores.Lease = 4 * time.Second
	first, c := f.start(2), f.as("alice")
	f.submit(c, order{Name: "a", Hold: true}.to("effect"))
	f.awaitRuns("a", 1)
	id := f.submit(c, order{Name: "b"}.to("pure"))
	first.kill()

	f.policy = "callers: {alice: {floor: gvisor}}"
	f.start(2)
	f.start(2)
	f.awaitWaiting(c, id, "gvisor")
	for range 20 { // neither worker may take the other for one that can serve it
		time.Sleep(50 * time.Millisecond)
		if job, err := c.Job(f.ctx, id); err != nil || job.Waiting == "" {
			t.Fatalf("got %+v, %v", job, err)
		}
	}
	f.start(2, manifests.GVisor)
	f.wantResult(c, id, order{Name: "b"})
}

func TestAQueuedJobSaysThatItsToolIsDisabled(t *testing.T) {
	f := newFleet(t, nil)
	w, c := f.start(2), f.as("")
	f.submit(c, order{Name: "a", Hold: true}.to("effect"))
	f.awaitRuns("a", 1)
	id := f.submit(c, order{Name: "b"}.to("pure"))
	_ = w.host.Load(f.ctx, t.TempDir()) // it reports that there are no tools
	w.host.Swap(nil, map[string]*tiers.Error{"pure": tiers.Errorf(tiers.Denied, "it is disabled")})
	close(f.release)
	f.awaitWaiting(c, id, "disabled")
}

func TestAJobWhoseSandboxDoesNotStartSaysSo(t *testing.T) {
	f := newFleet(t, nil)
	f.start(2)
	c := f.as("")
	f.awaitWaiting(c, f.submit(c, order{Name: "a", Stuck: true}.to("effect")), "did not start")
}
