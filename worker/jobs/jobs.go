// Package jobs runs calls that outlast their caller, their worker and a server,
// and remembers the results of calls with an idempotency key. A worker starts
// it, and docs/architecture.md says how it works.
//
// A job is a ticket in a work queue and a record in a stream. The queue only sees
// to it that some worker looks at the job. Whether that worker may run the tool is
// settled by a compare-and-set on the record, so a second delivery runs nothing.
package jobs

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
	"github.com/toolhost/toolhost/worker/internal/inflight"
	"github.com/toolhost/toolhost/worker/internal/objects"
	"github.com/toolhost/toolhost/worker/internal/stream"
)

// maxQueued is how many jobs of one caller may be unfinished in one tier.
const maxQueued = 10_000

// Config sets up a [Service]. All of it is required.
type Config struct {
	Conn   *nats.Conn
	Host   *host.Host
	Prefix string
	// Worker is this worker's id. Alone means that it has no peers to ask.
	Worker string
	Alone  bool

	Objects *objects.Store
	Calls   *inflight.Calls
	Logger  *slog.Logger

	// Size bounds the records in bytes, and Keep in time, if their stream has to be made.
	Size int64
	Keep time.Duration
	// Lease is how long a worker may be silent before it is taken for dead.
	Lease time.Duration
}

// A Result is what a job, or a call with a key, produced.
type Result struct {
	host.Result
	// Ref, if set, is where the object store keeps the output. Output may then be nil.
	Ref string
	// Repeated means that an earlier call produced it.
	Repeated bool
}

// A Service is one worker's part in the jobs of a fleet. Its errors are [*tiers.Error].
type Service struct {
	config  Config
	records records
	queue   *stream.Stream
	keyed   *semaphore.Weighted
	// held has the owner of each attempt, from before its claim until it is settled.
	held          sync.Map
	offers, holds *nats.Subscription

	// running ends to cancel the jobs that are running, and taking before that, to start no more.
	running, taking context.Context
	stopTaking      context.CancelFunc
	work            sync.WaitGroup
}

// Start takes jobs from the queues until [Service.Stop]. Ending ctx interrupts those that
// are running. It does not wait for JetStream, and does no harm on a server that has none.
func Start(ctx context.Context, config Config) (*Service, error) {
	s := &Service{config: config, running: ctx, keyed: semaphore.NewWeighted(keyedBytes)}
	s.taking, s.stopTaking = context.WithCancel(ctx)
	s.records.conn, s.records.prefix = config.Conn, config.Prefix
	s.records.stream = stream.New(config.Conn, jetstream.StreamConfig{
		Name: wire.StoreName(config.Prefix, "jobs"), Description: "toolhost: the state and result of each job and idempotency key",
		Subjects: []string{s.records.subject("*")}, MaxMsgsPerSubject: 1, MaxBytes: config.Size, MaxAge: config.Keep,
	})
	s.queue = stream.New(config.Conn, jetstream.StreamConfig{
		Name: wire.StoreName(config.Prefix, "queue"), Description: "toolhost: the jobs that have not ended",
		Subjects: []string{s.queueSubject("*", "*")}, Retention: jetstream.WorkQueuePolicy,
		MaxMsgsPerSubject: maxQueued, DiscardNewPerSubject: true, MaxBytes: config.Size / 4,
	})
	if err := s.answerPeers(); err != nil {
		s.stopTaking()
		return nil, err
	}
	// A queue for each tier, so that slow jobs hold up no quick ones.
	for level := manifests.Process; level <= manifests.MicroVM; level++ {
		s.work.Go(func() { s.pull(level) })
	}
	return s, nil
}

// Stop starts no more jobs.
func (s *Service) Stop() {
	s.stopTaking()
	_ = s.offers.Unsubscribe() // it fails only if it is closed already
}

// Wait returns once the jobs that were running have been recorded. It follows Stop and every other call.
func (s *Service) Wait() {
	s.work.Wait()
	_ = s.holds.Unsubscribe()
}

// Status returns a caller's job.
func (s *Service) Status(ctx context.Context, caller, id string) (client.Job, error) {
	r, err := s.find(ctx, caller, id, failIfOverdue)
	return r.Job, err
}

// Result returns what a caller's job produced, or [tiers.Busy] if it has not ended.
func (s *Service) Result(ctx context.Context, caller, id string) (Result, error) {
	r, err := s.find(ctx, caller, id, failIfOverdue)
	if err != nil {
		return Result{}, err
	}
	if !r.State.Ended() {
		return Result{}, tiers.Errorf(tiers.Busy, "job %s is still %s; ask again when it has ended", id, r.State)
	}
	return r.result()
}

// Cancel ends a caller's job if it is queued, and has its worker stop it if it is running.
func (s *Service) Cancel(ctx context.Context, caller, id string) (client.Job, error) {
	r, err := s.find(ctx, caller, id, func(r *record) bool {
		switch {
		case r.State == client.Queued:
			r.end(tiers.Errorf(tiers.Cancelled, "the job was cancelled while it was queued"))
		case r.State == client.Running && !r.Cancelling:
			r.Cancelling = true
		default:
			return false
		}
		return true
	})
	return r.Job, err
}

// find reads a caller's record, and applies change to it. Another's is as good as none.
func (s *Service) find(ctx context.Context, caller, id string, change func(*record) bool) (record, error) {
	if refusal := s.config.Host.Permit(caller, ""); refusal != nil {
		return record{}, refusal
	}
	if !wire.IsJobID(id) {
		return record{}, tiers.Errorf(tiers.InvalidInput, "%.64q is not a job's id; use the one that submitting it gave", id)
	}
	ctx, cancel := context.WithTimeout(ctx, stream.Patience)
	defer cancel()
	r, err := s.records.read(ctx, id)
	if err == nil && r.Caller == caller {
		r, err = s.overrule(ctx, r, change)
	}
	if err != nil {
		return record{}, explain(err)
	}
	if r.State == "" || r.Caller != caller {
		return record{}, tiers.Errorf(tiers.InvalidInput,
			"there is no job %.64q: it has expired (jobs last %s), is another caller's, or never was", id, s.records.stream.Keeps())
	}
	return r, nil
}

// overrule is update for a change that may end a job with no call of the host, which it then audits.
func (s *Service) overrule(ctx context.Context, r record, change func(*record) bool) (record, error) {
	r, wrote, err := s.records.update(ctx, r, change)
	if wrote && r.State == client.Failed {
		s.config.Host.Refuse(host.Request{Tool: r.Tool, Caller: r.Caller}, r.Error)
	}
	return r, err
}

func failIfOverdue(r *record) bool {
	if r.State != client.Queued || r.StartBy.IsZero() || time.Now().Before(r.StartBy) {
		return false
	}
	r.end(tiers.Errorf(tiers.Timeout, "the job's time ran out while it was queued; submit it again, with another key if it had one, or allow more time"))
	return true
}

func explain(err error) *tiers.Error {
	return stream.Explain(err, "the store of jobs and idempotency keys")
}
