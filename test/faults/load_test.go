//go:build unix

package faults

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
)

const (
	// Each caller starts something at this pace, with at most so much unanswered.
	pace        = 40 * time.Millisecond
	maxInFlight = 40
	// slack is how late a busy machine may make the end of a call.
	slack = 5 * time.Second
)

// An input has the tool sleep, and then echo a text that starts with a name of its own.
type input struct {
	Sleep int    `json:"sleep_ms,omitempty"`
	Echo  string `json:"echo"`
}

type kind string

const (
	job   kind = "job"
	plain kind = "call"
	keyed kind = "call with a key"
	// endless calls are ended by their deadlines.
	endless kind = "endless call"
)

// An errand is one thing that a caller asked for, and what came of it.
type errand struct {
	kind       kind
	caller     int
	tool, name string
	sleep      time.Duration
	size       int

	id                     string // of a job that was accepted
	began, deadline, ended time.Time
	err                    error
	// wrong is the start of a result that was not this errand's.
	wrong string
}

func (e *errand) echo() string { return e.name + " " + strings.Repeat("x", e.size) }

func (e *errand) request() client.Request {
	text, _ := json.Marshal(input{int(e.sleep.Milliseconds()), e.echo()})
	return client.Request{Tool: e.tool, Input: text}
}

func (e *errand) settle(result client.Result, err error) {
	if e.err, e.ended = err, time.Now(); err == nil && string(result.Output) != `"`+e.echo()+`"` {
		e.wrong = fmt.Sprintf("%.40q", result.Output)
	}
}

// A load is three callers, one at each server, who ask for every kind of errand until it is stopped.
type load struct {
	*cluster
	allowed allowance
	callers [3]*client.Client
	stop    context.CancelFunc
	work    sync.WaitGroup
	// fetched counts the jobs that have succeeded.
	fetched atomic.Int64

	mu      sync.Mutex
	errands []*errand
}

var serial atomic.Int64

func (c *cluster) startLoad(allowed allowance) *load {
	l := &load{cluster: c, allowed: allowed}
	ctx, stop := context.WithCancel(c.t.Context())
	l.stop = stop
	for i := range l.callers {
		name := fmt.Sprint("caller", i)
		conn, err := connect(c.urls(i), nats.CustomInboxPrefix("_INBOX_"+name))
		must(c.t, err)
		c.t.Cleanup(conn.Close)
		l.callers[i], err = client.New(conn, client.Config{Caller: name})
		must(c.t, err)
		l.work.Go(func() { l.ask(ctx, i) })
	}
	return l
}

func (l *load) ask(ctx context.Context, caller int) {
	room := make(chan struct{}, maxInFlight)
	for n := 0; ; n++ {
		select {
		case <-ctx.Done():
			return
		case room <- struct{}{}:
		}
		e := &errand{
			kind: []kind{job, plain, job, keyed, job, plain, endless}[n%7], caller: caller,
			tool: []string{"effect", "pure"}[n%2], sleep: time.Duration(n%5) * 50 * time.Millisecond,
		}
		switch {
		case e.kind == endless:
			e.sleep = time.Hour
		case n%97 == caller:
			e.size = 1100 << 10 // too large for a message
		case n%11 == 0:
			e.size = 20 << 10 // too large for a record
		}
		l.begin(e, func() { <-room })
		time.Sleep(pace)
	}
}

func (l *load) begin(e *errand, done func()) {
	e.name = fmt.Sprintf("caller%d-%d", e.caller, serial.Add(1))
	l.mu.Lock()
	l.errands = append(l.errands, e)
	l.mu.Unlock()
	l.work.Go(func() {
		defer done()
		c, req, timeout := l.callers[e.caller], e.request(), patience
		switch e.kind {
		case plain:
			if slices.Contains(l.allowed[plain], tiers.Timeout) {
				timeout = slack // or one that is lost would hold up the test
			}
		case endless:
			timeout = 500 * time.Millisecond
		case keyed:
			req.IdempotencyKey = e.name
		}
		e.began, e.deadline = time.Now(), time.Now().Add(timeout)
		ctx, cancel := context.WithDeadline(l.t.Context(), e.deadline)
		defer cancel()
		if e.kind != job {
			e.settle(c.Call(ctx, req))
			return
		}
		accepted, err := c.Submit(ctx, req)
		if e.id, e.err = accepted.ID, err; err == nil {
			l.fetch(ctx, e)
		}
	})
}

// fetch asks again if the result could not be had, as it is kept.
func (l *load) fetch(ctx context.Context, e *errand) {
	for c := l.callers[e.caller]; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		status, err := c.Watch(ctx, e.id, nil)
		if e.err = err; err != nil {
			return
		}
		if e.settle(c.Fetch(ctx, e.id)); e.err == nil {
			l.fetched.Add(1)
		}
		if e.err == nil || status.State == client.Failed {
			return
		}
	}
}

// awaitProgress waits until the fleet has got through some more jobs.
func (l *load) awaitProgress() {
	l.t.Helper()
	want := l.fetched.Load() + 10
	eventually(l.t, "jobs to succeed", func() bool { return l.fetched.Load() >= want })
}

// An allowance is the codes with which each kind of errand may fail under a fault.
type allowance map[kind][]tiers.Code

// finish stops the load, waits for all that it asked for, and holds that to the promises.
func (l *load) finish() {
	t := l.t
	t.Helper()
	l.stop()
	l.work.Wait()
	var runs map[string][]run
	eventually(t, "the living workers to stop every tool", func() bool {
		runs = l.runs()
		return !slices.ContainsFunc(l.errands, func(e *errand) bool { return slices.ContainsFunc(runs[e.name], l.isRunning) })
	})

	tally := map[string]int{}
	for _, e := range l.errands {
		ran, code := runs[e.name], tiers.Code("ok")
		if e.err != nil {
			code = tiers.AsError(e.err).Code
		}
		what := fmt.Sprintf("%s %s of %s (id %q, %d bytes)", e.kind, e.name, e.tool, e.id, e.size)
		tally[fmt.Sprint(e.kind, ": ", code)]++
		tally["runs again"] += max(0, len(ran)-1)
		switch {
		case e.wrong != "":
			t.Errorf("%s got another's result: %s", what, e.wrong)
		case len(ran) > 1 && (e.tool == "effect" || e.kind == plain || e.kind == endless):
			t.Errorf("%s ran %d times", what, len(ran))
		case e.err == nil && len(ran) == 0:
			t.Errorf("%s succeeded, and never ran", what)
		case code == tiers.Busy && len(ran) > 0 && e.kind != keyed:
			t.Errorf("%s was refused, and yet ran: %v", what, e.err)
		case e.id != "" && e.err != nil && (code != tiers.OutcomeUnknown || e.tool != "effect") && !errors.Is(e.err, tiers.TooLarge):
			t.Errorf("%s was accepted, and is lost: %v", what, e.err)
		case e.ended.After(e.deadline.Add(slack)):
			t.Errorf("%s ended %s after its deadline", what, e.ended.Sub(e.deadline))
		case e.kind == endless && len(ran) > 0 && ran[0].end.Sub(ran[0].start) > slack:
			t.Errorf("%s was stopped only after %s", what, ran[0].end.Sub(ran[0].start))
		case e.err != nil && !slices.Contains(l.allowed[e.kind], code) && (e.kind != endless || code != tiers.Timeout):
			t.Errorf("%s failed: %v", what, e.err)
		}
	}
	slowest := slices.MaxFunc(l.errands, func(a, b *errand) int { return cmp.Compare(a.ended.Sub(a.began), b.ended.Sub(b.began)) })
	t.Logf("%v; the slowest, a %s, took %.1fs", tally, slowest.kind, slowest.ended.Sub(slowest.began).Seconds())

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if i := slices.IndexFunc(l.errands, func(e *errand) bool { return e.id != "" }); i < 0 {
		t.Error("no job was accepted")
	} else if _, err := l.callers[(l.errands[i].caller+1)%3].Fetch(ctx, l.errands[i].id); !errors.Is(err, tiers.InvalidInput) {
		t.Errorf("fetching another's job: %v", err)
	}
}

func (c *cluster) isRunning(r run) bool { return r.end.IsZero() && c.workerOf(r) != nil }

// workerOf returns the process that made a run, or nil if that has ended.
func (c *cluster) workerOf(r run) *process {
	for _, p := range c.workers {
		if p.cmd.Process.Pid == r.pid && p.cmd.ProcessState == nil {
			return p
		}
	}
	return nil
}
