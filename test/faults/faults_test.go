//go:build unix

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/tiers"
)

// lost is how a plain call ends if a message of it was lost, or found no worker.
var lost = []tiers.Code{tiers.Timeout, tiers.OutcomeUnknown, tiers.TierUnavailable, tiers.Busy}

// Under any fault no accepted job is lost, none that is not idempotent runs twice, no
// reply goes astray and every call ends by its deadline. The allowance is what else may fail.
var faults = []struct {
	name    string
	inflict func(*load)
	allowed allowance
}{
	{"restart each worker", restartWorkers, nil},
	{"kill a worker", killWorker, allowance{job: {tiers.OutcomeUnknown}, keyed: {tiers.OutcomeUnknown}, plain: lost, endless: lost}},
	{"cut and heal a link", cutLeaderOff, outage}, // while each server still has a worker
	{"kill the leader", killLeader, outage},
	// NATS loses the messages that a server holds as it stops, and only a key makes it safe to send a call again.
	{"restart each server", restartServers, allowance{plain: lost, endless: lost}},
	{"fill the stores", fillStores, allowance{job: {tiers.Busy, tiers.TooLarge, tiers.OutcomeUnknown}, keyed: {tiers.Busy, tiers.TooLarge}, plain: {tiers.TooLarge}}},
}

var outage = allowance{job: {tiers.OutcomeUnknown, tiers.Busy}, keyed: {tiers.OutcomeUnknown, tiers.Busy}, plain: lost, endless: lost}

func TestFaults(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs six processes for most of a minute")
	}
	rounds, _ := strconv.Atoi(os.Getenv("TOOLHOST_FAULT_ROUNDS"))
	c := startCluster(t)
	warm := c.startLoad(outage) // it begins before the cluster has a leader
	c.awaitWhole()
	warm.awaitProgress()
	warm.finish()
	for range max(rounds, 1) {
		for _, fault := range faults {
			if only := os.Getenv("TOOLHOST_FAULT"); t.Failed() || !strings.Contains(fault.name, only) {
				continue
			}
			start := time.Now()
			t.Log(fault.name)
			l := c.startLoad(fault.allowed)
			l.awaitProgress()
			fault.inflict(l)
			t.Logf("the fault was over at %.1fs", time.Since(start).Seconds())
			c.awaitWhole()
			t.Logf("every copy was up to date at %.1fs", time.Since(start).Seconds())
			l.awaitProgress()
			l.finish()
			t.Logf("all had ended at %.1fs", time.Since(start).Seconds())
		}
	}
}

func (l *load) awaitRuns(e *errand, count int) (runs []run) {
	eventually(l.t, fmt.Sprint("run ", count, " of ", e.name), func() bool {
		runs = l.runs()[e.name]
		return len(runs) >= count
	})
	return runs
}

// startJobs returns once so many jobs that are not idempotent, and last a while, have started.
func (l *load) startJobs(count, size int) (started []*errand) {
	for i := range count {
		started = append(started, &errand{kind: job, caller: i % 3, tool: "effect", sleep: 2 * time.Second, size: size})
		l.begin(started[i], func() {})
	}
	for _, e := range started {
		l.awaitRuns(e, 1)
	}
	return started
}

func restartWorkers(l *load) {
	for _, w := range l.workers {
		w.restart()
	}
}

func restartServers(l *load) {
	for _, s := range l.servers {
		s.restart()
		l.awaitWhole()
	}
}

// killWorker kills one that is known to be running a job of each tool.
func killWorker(l *load) {
	t, c := l.t, l.callers[0]
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	start := func(tool string) (*errand, *process) {
		e := &errand{tool: tool, name: fmt.Sprint("long-", serial.Add(1)), sleep: time.Hour}
		accepted, err := c.Submit(ctx, e.request())
		must(t, err)
		e.id = accepted.ID
		return e, l.workerOf(l.awaitRuns(e, 1)[0])
	}
	stop := func(e *errand) {
		_, err := c.Cancel(ctx, e.id)
		must(t, err)
		if _, err := c.Fetch(ctx, e.id); !errors.Is(err, tiers.Cancelled) {
			t.Errorf("a job that was cancelled: %v", err)
		}
	}
	pure, victim := start("pure")
	effect, other := start("effect")
	for ; other != victim; effect, other = start("effect") {
		stop(effect)
	}
	victim.kill()
	victim.start()
	l.awaitRuns(pure, 2)
	stop(pure)
	if _, err := c.Fetch(ctx, effect.id); !errors.Is(err, tiers.OutcomeUnknown) || len(l.runs()[effect.name]) != 1 {
		t.Errorf("the dead worker's job that is not idempotent: %v, after the runs %v", err, l.runs()[effect.name])
	}
}

func (l *load) awaitNewLeader(old int) {
	js := l.jetStream((old + 1) % 3)
	defer js.Conn().Close()
	eventually(l.t, "a new leader", func() bool {
		leader, _ := l.leader(js, streams[0])
		return leader >= 0 && leader != old
	})
}

func killLeader(l *load) {
	leader := l.awaitWhole()
	l.startJobs(3, 0)
	l.servers[leader].kill()
	l.awaitNewLeader(leader)
	l.awaitProgress() // on two servers
	l.servers[leader].start()
}

// cutLeaderOff leaves the leader with whichever workers and callers it has, who go on as if it still led.
func cutLeaderOff(l *load) {
	leader := l.awaitWhole()
	l.startJobs(6, 0)
	l.isolated.Store(int64(leader) + 1)
	l.awaitNewLeader(leader)
	time.Sleep(lease) // so that the others give up on the workers that are cut off
	l.isolated.Store(0)
}

// fillStores fills the object store and the records, while jobs are running and queued.
func fillStores(l *load) {
	t, js := l.t, l.jetStream(0)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	held := l.startJobs(1, 20<<10)[0]
	fillers := map[string][]string{}
	fill := func(stream string, subject func() string) {
		// The load frees room all the time, so only the largest size is sent until it is refused.
		for size, tries := 768<<10, 1000; size >= 48; size, tries = size/4, 4 {
			for range tries {
				next := subject()
				if _, err := js.Publish(ctx, next, make([]byte, size)); err != nil && strings.Contains(err.Error(), "maximum bytes") {
					break
				} else if must(t, err); !slices.Contains(fillers[stream], next) {
					fillers[stream] = append(fillers[stream], next)
				}
			}
		}
		t.Log(stream, "is full")
	}
	fill(streams[0], func() string { return fmt.Sprint("tools.peer.v1.job.filler", serial.Add(1)) })
	fill(streams[2], func() string { return "$O.tools_objects.C.filler" })

	if _, err := l.callers[0].Put(ctx, make([]byte, 8<<20)); err == nil || !strings.Contains(err.Error(), "is full") {
		t.Errorf("an upload to a full store: %v", err)
	}
	if _, err := l.callers[0].Submit(ctx, (&errand{tool: "pure", name: "refused"}).request()); !errors.Is(err, tiers.Busy) || !strings.Contains(err.Error(), "is full") {
		t.Errorf("a job for a full store: %v", err)
	}
	if _, err := l.callers[0].Call(ctx, (&errand{tool: "pure", name: "served"}).request()); err != nil {
		t.Errorf("a plain call beside a full store: %v", err)
	}
	eventually(t, "a job to end with nowhere to put its result", func() bool { return !l.runs()[held.name][0].end.IsZero() })

	for name, subjects := range fillers {
		stream, err := js.Stream(ctx, name)
		must(t, err)
		for _, subject := range subjects {
			must(t, stream.Purge(ctx, jetstream.WithPurgeSubject(subject)))
		}
	}
}
