package jobs

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
	"github.com/toolhost/toolhost/worker/internal/inflight"
	"github.com/toolhost/toolhost/worker/internal/stream"
)

const (
	// pullFor is short, since a request for work is lost with the server that holds it.
	pullFor = 3 * time.Second
	// unservedLeases is how many leases a job waits for a worker that can serve it to come back.
	unservedLeases = 60
)

// A line is this worker's place at one tier's queue.
type line struct {
	*Service
	level manifests.Tier
	// slots are half of the tier's, so that plain calls always have the rest.
	slots chan struct{}
	// restUntil, in Unix nanoseconds, keeps a worker that lacks the tier out of the way of those that have it.
	restUntil atomic.Int64
}

// pull takes a tier's jobs until the worker stops.
func (s *Service) pull(level manifests.Tier) {
	l := &line{Service: s, level: level, slots: make(chan struct{}, max(1, s.config.Host.Slots(level)/2))}
	var consumer jetstream.Consumer
	for pause := time.Duration(0); stream.Sleep(s.taking, max(pause, time.Until(time.Unix(0, l.restUntil.Load())))) && !s.config.Conn.IsClosed(); {
		var err error
		if consumer == nil {
			consumer, err = l.join()
		}
		if err == nil {
			err = l.take(consumer)
		}
		if err == nil {
			pause = 0
		} else {
			consumer, pause = nil, min(max(2*pause, 50*time.Millisecond), s.config.Lease/10)
		}
		if errors.Is(err, stream.ErrNoJetStream) {
			pause = s.config.Lease
		}
	}
}

// take asks for as many jobs as there are slots free, and no more: one that was
// fetched ahead would sit unacknowledged here while another worker was idle.
func (l *line) take(consumer jetstream.Consumer) error {
	select {
	case l.slots <- struct{}{}:
	case <-l.taking.Done():
		return nil
	}
	room := 1 + cap(l.slots) - len(l.slots) // nobody else fills them
	<-l.slots
	ctx, cancel := context.WithTimeout(l.taking, pullFor)
	defer cancel()
	batch, err := consumer.Fetch(room, jetstream.FetchContext(ctx))
	if err != nil {
		return err
	}
	for msg := range batch.Messages() {
		l.slots <- struct{}{}
		l.work.Go(func() { l.handle(msg, sync.OnceFunc(func() { <-l.slots })) })
	}
	return batch.Error()
}

// join returns the consumer that all workers share for the tier.
func (l *line) join() (consumer jetstream.Consumer, _ error) {
	ctx, cancel := context.WithTimeout(l.taking, stream.Patience)
	defer cancel()
	err := l.queue.Do(ctx, func(ctx context.Context, handle jetstream.Stream) (err error) {
		if consumer, err = handle.Consumer(ctx, l.level.String()); errors.Is(err, jetstream.ErrConsumerNotFound) {
			consumer, err = handle.CreateConsumer(ctx, jetstream.ConsumerConfig{
				Durable: l.level.String(), FilterSubject: l.queueSubject(l.level.String(), "*"),
				AckPolicy: jetstream.AckExplicitPolicy, AckWait: l.config.Lease, MaxAckPending: -1, MaxWaiting: 4096,
			})
		}
		return err
	})
	if err != nil {
		if l.taking.Err() == nil {
			l.config.Logger.Debug("cannot take jobs", "tier", l.level.String(), "error", err)
		}
		return nil, err
	}
	return consumer, nil
}

// handle sees one delivery of a ticket through. If any answer to the server is lost, the ticket comes again.
func (l *line) handle(msg jetstream.Msg, free func()) {
	defer free()
	stop := every(l.config.Lease/4, func() { _ = msg.InProgress() })
	delivery, _ := msg.Metadata()
	var t ticket
	err := decode(msg.Data(), &t)
	var r record
	again := l.config.Lease
	if err == nil {
		r, again, err = l.serve(&t, free)
	}
	stop()
	free()
	switch {
	case err != nil && l.taking.Err() != nil:
		_ = msg.Nak()
	case err != nil:
		l.config.Logger.Warn("a job was put back", "job", t.Job, "error", err)
		_ = msg.NakWithDelay(max(again, l.config.Lease/4))
	case r.Ticket == t.Name && !r.State.Ended():
		if delivery != nil { // it waits longer each time
			again = min(again*time.Duration(min(delivery.NumDelivered, 100)), l.config.Lease)
		}
		_ = msg.NakWithDelay(again)
	default:
		_ = msg.Ack()
		if r.State.Ended() || t.InputRef != r.InputRef {
			l.discard(t.Caller, t.InputRef)
		}
	}
}

// every calls f at intervals, and not after stop has returned.
func every(interval time.Duration, f func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for stream.Sleep(ctx, interval) {
			f()
		}
	})
	return func() {
		cancel()
		ticking.Wait()
	}
}

// serve runs a ticket's job if it may. It returns the record as that leaves it, and how soon to look again.
func (l *line) serve(t *ticket, free func()) (r record, again time.Duration, err error) {
	req, err := t.request()
	if err != nil {
		return r, 0, err
	}
	if r, err = l.records.read(l.taking, t.Job); err == nil {
		r, _, err = l.records.update(l.taking, r, t.enlist)
	}
	if err == nil {
		r, err = l.overrule(l.taking, r, failIfOverdue)
	}
	switch {
	case err != nil || r.Ticket != t.Name || r.State.Ended():
		return r, 0, err
	case r.State == client.Running:
		free()
		r, err = l.outwait(l.taking, r)
		return r, 0, err
	}
	req.MinTier = max(req.MinTier, l.config.Host.Floor(req.Caller)) // it may have risen since the job was submitted
	if _, refusal := l.config.Host.Offer(req.Tool, req.Version, req.MinTier); refusal != nil {
		return l.passOn(t, r, req, cmp.Or(l.config.Host.Missing(req.Tool, req.Caller), refusal))
	}

	// A claim that was cut short would look like a worker's death, so a drain lets it finish.
	claiming, cancel := l.outlasting()
	defer cancel()
	r, claimed, err := l.claim(claiming, r, req, func(r *record) bool { return r.State == client.Queued })
	if !claimed {
		return r, 0, err
	}
	ctx, done := l.config.Calls.Track(l.running, inflight.Key{Caller: t.Caller, ID: t.Job})
	defer done()
	a := l.begin(ctx, r)
	req.Store, req.Watch = l.config.Objects, a.note
	result, err := l.config.Host.Call(a.ctx, req)
	declined, _ := errors.AsType[*host.Declined](err)
	switch {
	case declined != nil:
		r, err = a.undo()
		if err == nil && declined.Cause.Code != tiers.Busy {
			return l.passOn(t, r, req, declined.Cause)
		}
		return r, l.config.Lease / 100, err
	case err == nil:
		r, err = a.finish(result, nil)
		return r, 0, err
	}

	failure := tiers.AsError(err)
	interrupted := failure.Code == tiers.Cancelled && !errors.Is(context.Cause(a.ctx), inflight.ErrCancelled)
	switch {
	case failure.Retryable && (failure.Code == tiers.Busy || failure.Code == tiers.TierUnavailable):
		// Peers are not asked, as one whose sandboxes do not start either would still offer.
		if r, err = a.undo(); err == nil && failure.Code == tiers.TierUnavailable {
			r, err = l.overrule(l.taking, r, func(r *record) bool { return r.State == client.Queued && l.wait(r, failure) })
		}
		return r, l.config.Lease / 10, err
	case interrupted && failure.Retryable:
		r, err = a.undo()
	case interrupted && r.Idempotent:
		r, err = a.settle((*record).release)
	case interrupted:
		r, err = a.finish(result, unknown(r.Tool, "was stopped"))
	default:
		r, err = a.finish(result, failure)
	}
	return r, 0, err
}

// outlasting returns a context that ends a little after this worker has stopped taking jobs.
func (s *Service) outlasting() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(s.running)
	stop := context.AfterFunc(s.taking, func() { time.AfterFunc(stream.Patience, cancel) })
	return ctx, func() {
		stop()
		cancel()
	}
}

// passOn leaves a job that this worker cannot serve to one that can, or fails it if there is none.
func (l *line) passOn(t *ticket, r record, req host.Request, cause *tiers.Error) (_ record, again time.Duration, err error) {
	o, found := l.askPeers(l.taking, req)
	if err := l.taking.Err(); err != nil {
		return r, 0, err
	}
	again = l.config.Lease / 10
	if found && cause.Code == tiers.TierUnavailable {
		l.restUntil.Store(time.Now().Add(l.config.Lease).UnixNano())
		again = 0
	}
	// A job that was taken on the chance that its tier would load has just learnt that it does not.
	hopeless := !found && !t.Sure && time.Since(t.Submitted) < l.config.Lease
	r, err = l.overrule(l.taking, r, func(r *record) bool {
		switch {
		case r.State != client.Queued:
			return false
		case o.Loaded:
			waited := r.Waiting != ""
			r.Unserved, r.Waiting = time.Time{}, ""
			return waited
		case hopeless:
			r.end(brief(cause))
			return true
		default:
			return l.wait(r, cause)
		}
	})
	return r, again, err
}

// wait notes why a queued job is not served, and fails it once that has lasted too long. It reports whether r changed.
func (l *line) wait(r *record, cause *tiers.Error) bool {
	switch {
	case !r.Unserved.IsZero() && time.Since(r.Unserved) > unservedLeases*l.config.Lease:
		r.end(brief(cause))
	case r.Waiting == "":
		r.Unserved, r.Waiting = cmp.Or(r.Unserved, now()), brief(cause).Message
	default:
		return false
	}
	return true
}
