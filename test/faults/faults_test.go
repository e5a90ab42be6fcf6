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

// startJob returns a job that is running, and its worker.
func (l *load) startJob(tool string, sleep time.Duration) (*errand, *process) {
	e := &errand{kind: job, tool: tool, sleep: sleep}
	l.begin(e, func() {})
	var runs []run
	eventually(l.t, "a job to start", func() bool {
		runs = l.runs()[e.name]
		return len(runs) > 0
	})
	return e, l.workerOf(runs[0])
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
	effects := map[*process]*errand{}
	var victim *process
	var pure *errand
	isRunning := func(e *errand) bool { return e != nil && time.Since(l.runs()[e.name][0].start) < e.sleep/2 }
	eventually(l.t, "one worker to have both jobs", func() bool {
		e, w := l.startJob("effect", 2*time.Second)
		effects[w] = e
		pure, victim = l.startJob("pure", 2*time.Second)
		return isRunning(pure) && isRunning(effects[victim])
	})
	victim.kill()
	victim.start()
	eventually(l.t, "the idempotent job to run again", func() bool { return len(l.runs()[pure.name]) == 2 })
	l.t.Cleanup(func() {
		if err := effects[victim].err; !errors.Is(err, tiers.OutcomeUnknown) || pure.err != nil {
			l.t.Errorf("of the dead worker's jobs, the idempotent one ended with %v and the other with %v", pure.err, err)
		}
	})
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
	l.startJob("effect", time.Second)
	l.servers[leader].kill()
	l.awaitNewLeader(leader)
	l.awaitProgress() // on two servers
	l.servers[leader].start()
}

// cutLeaderOff leaves the leader with whichever workers and callers it has, who go on as if it still led.
func cutLeaderOff(l *load) {
	leader := l.awaitWhole()
	for range 3 {
		l.startJob("effect", time.Second)
	}
	l.isolated.Store(int64(leader) + 1)
	l.awaitNewLeader(leader)
	time.Sleep(lease) // so that the others give up on the workers that are cut off
	l.isolated.Store(0)
}

// fillStores fills the object store and the records to the last byte, while jobs are running and queued.
func fillStores(l *load) {
	t, js := l.t, l.jetStream(0)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	held := &errand{kind: job, tool: "effect", sleep: 2 * time.Second, size: 20 << 10}
	l.begin(held, func() {})
	eventually(t, "a job to start", func() bool { return len(l.runs()[held.name]) > 0 })
	fillers := map[string][]string{}
	for stream, subject := range map[string]string{streams[0]: "tools.peer.v1.job.filler", streams[2]: "$O.tools_objects.C.filler"} {
		for size := 768 << 10; size >= 48; {
			next := subject
			if stream == streams[0] { // it keeps one message for each subject
				next = fmt.Sprint(subject, serial.Add(1))
			}
			if _, err := js.Publish(ctx, next, make([]byte, size)); err != nil && strings.Contains(err.Error(), "maximum bytes") {
				size /= 4
			} else if must(t, err); !slices.Contains(fillers[stream], next) {
				fillers[stream] = append(fillers[stream], next)
			}
		}
	}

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
