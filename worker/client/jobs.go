package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/tiers"
)

const (
	// A watcher asks after a job in case its news was lost, at intervals that double between these.
	firstPoll, lastPoll = 250 * time.Millisecond, 4 * time.Second
	// maxSubmit is the most that a worker is left to store within one request, whatever the server allows.
	maxSubmit = 1 << 20
)

// A State is where a job stands.
type State string

// The states of a job. The last two are final.
const (
	Queued    State = "queued"
	Running   State = "running"
	Succeeded State = "succeeded"
	Failed    State = "failed"
)

// Ended reports whether the state is final.
func (s State) Ended() bool { return s == Succeeded || s == Failed }

// A Job is the status of a call that outlasts its caller, its worker and a server.
type Job struct {
	ID    string `json:"id"`
	Tool  string `json:"tool"`
	State State  `json:"state"`
	// Waiting says why a queued job could not be started.
	Waiting string `json:"waiting,omitempty"`
	// Cancelling means that it was cancelled while it ran.
	Cancelling bool `json:"cancelling,omitempty"`
	// Error is why it failed.
	Error *tiers.Error `json:"error,omitempty"`
	// Attempts is how often it was started. Only an idempotent tool's goes past 1.
	Attempts int `json:"attempts"`

	Submitted time.Time `json:"submitted"`
	Started   time.Time `json:"started,omitzero"`
	Ended     time.Time `json:"ended,omitzero"`

	// Progress is the last that the tool reported. Log is the end of its log, which has had LogLines lines.
	Progress *tiers.Progress `json:"progress,omitempty"`
	Log      []string        `json:"log,omitempty"`
	LogLines int             `json:"log_lines,omitempty"`
	// Revision is greater in a later status.
	Revision uint64 `json:"revision,omitempty"`
}

// Submit queues a job, and returns once it is stored. The context bounds only that: the job
// is bounded by [Request.Timeout] and the tool's own. Every error is a [*tiers.Error]. After
// [tiers.OutcomeUnknown], or if ctx ends, there may be a job; the same IdempotencyKey finds it.
func (c *Client) Submit(ctx context.Context, req Request) (Job, error) {
	if req.IdempotencyKey == "" {
		req.IdempotencyKey = rand.Text() // so that it can be sent again
	}
	msg, err := c.message("submit", req)
	if err != nil {
		return Job{}, err
	}
	if req.Timeout > 0 {
		setHeader(msg, wire.Timeout, req.Timeout.String())
	}
	ref, err := c.moveInput(ctx, msg, min(c.conn.MaxPayload(), maxSubmit))
	if err != nil {
		return Job{}, err
	}
	job, err := c.askJob(ctx, msg)
	if err != nil && !errors.Is(err, tiers.OutcomeUnknown) && ctx.Err() == nil {
		c.discard(ref)
	}
	return job, err
}

// Job returns a job's status. Every error is a [*tiers.Error].
func (c *Client) Job(ctx context.Context, id string) (Job, error) {
	if err := checkJobID(id); err != nil {
		return Job{}, err
	}
	return c.askJob(ctx, &nats.Msg{Subject: c.subject("job", id)})
}

// Cancel ends a job, unless it has ended. One that is running is stopped shortly
// afterwards, and may yet succeed. Every error is a [*tiers.Error].
func (c *Client) Cancel(ctx context.Context, id string) (Job, error) {
	if err := checkJobID(id); err != nil {
		return Job{}, err
	}
	return c.askJob(ctx, &nats.Msg{Subject: c.subject("cancel", id)})
}

// Watch waits until a job has ended, through any absence of workers or servers, and returns
// its last status. It passes the job's progress and log to watch, if that is not nil. A job
// that failed is no error, and ending ctx does not cancel it. Every error is a [*tiers.Error].
func (c *Client) Watch(ctx context.Context, id string, watch func(tiers.Event)) (Job, error) {
	if err := checkJobID(id); err != nil {
		return Job{}, err
	}
	news := make(chan *nats.Msg, 64)
	subscription, err := c.conn.ChanSubscribe(c.subject("events", id), news)
	if err != nil {
		return Job{}, tiers.AsError(err)
	}
	defer subscription.Unsubscribe() //nolint:errcheck // it fails only if the connection is closed

	var last Job
	for pause, poll := firstPoll, time.After(0); !last.State.Ended(); poll = time.After(pause) {
		var job Job
		select {
		case <-ctx.Done():
			return last, tiers.Errorf(tiers.AsError(ctx.Err()).Code, "the wait for job %s was given up; the job goes on", id)
		case msg := <-news:
			_ = json.Unmarshal(msg.Data, &job) // else it has no revision, and is passed over
		case <-poll:
			pause = min(2*pause, lastPoll)
			if job, err = c.Job(ctx, id); err != nil && ctx.Err() == nil && !c.mayPass(err) {
				return last, err
			}
		}
		if job.Revision > last.Revision {
			report(last, job, watch)
			last = job
		}
	}
	return last, nil
}

func (c *Client) mayPass(err error) bool {
	return !c.conn.IsClosed() && (errors.Is(err, tiers.Busy) || errors.Is(err, tiers.TierUnavailable) || errors.Is(err, tiers.OutcomeUnknown))
}

// report passes on what is new since the last status.
func report(last, job Job, watch func(tiers.Event)) {
	if watch == nil {
		return
	}
	fresh := max(job.LogLines-last.LogLines, 0)
	if fresh > len(job.Log) {
		watch(tiers.Event{Log: fmt.Sprintf("[%d lines cut]", fresh-len(job.Log))})
	}
	for _, line := range job.Log[max(len(job.Log)-fresh, 0):] {
		watch(tiers.Event{Log: line})
	}
	if job.Progress != nil && (last.Progress == nil || *job.Progress != *last.Progress) {
		watch(tiers.Event{Progress: new(*job.Progress)})
	}
}

// Fetch waits until a job has ended, and returns what [Client.Call] would have. It can be repeated until the job expires.
func (c *Client) Fetch(ctx context.Context, id string) (Result, error) {
	job, err := c.Watch(ctx, id, nil)
	if err != nil {
		return Result{}, err
	}
	msg := nats.Msg{Subject: c.subject("job", id), Data: []byte("result")}
	setHeader(&msg, wire.Accept, wire.AcceptResultRef)
	for {
		reply, err := c.ask(ctx, &msg)
		if job.Error != nil {
			return reply.Result, job.Error
		}
		ref := reply.header.Get(wire.ResultRef)
		if ref != "" {
			reply.Output, err = c.Get(ctx, ref)
		}
		if c.mayPass(err) && sleep(ctx, firstPoll) {
			continue
		}
		if err != nil && ref != "" {
			err = unfetched(ctx, ref, err)
		}
		return reply.Result, err
	}
}

func checkJobID(id string) error {
	if !wire.IsJobID(id) {
		return tiers.Errorf(tiers.InvalidInput, "%.64q is not a job's id; use the one that submitting it gave, which starts with job_", id)
	}
	return nil
}

func (c *Client) askJob(ctx context.Context, msg *nats.Msg) (job Job, _ error) {
	reply, err := c.ask(ctx, msg)
	if err != nil {
		return job, err
	}
	if json.Unmarshal(reply.Output, &job) != nil || job.ID == "" {
		return Job{}, notAWorker(msg.Subject)
	}
	return job, nil
}
