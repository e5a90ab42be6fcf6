package jobs

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/jsonobject"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
	"github.com/toolhost/toolhost/worker/internal/inflight"
	"github.com/toolhost/toolhost/worker/internal/stream"
)

const (
	// maxAttempts stops a job that takes down each worker that runs it.
	maxAttempts = 5
	// newsEvery is the least time between two writes of a job's progress and log.
	newsEvery = 100 * time.Millisecond
	// With these and maxInline, a record fits in maxRecord.
	maxLog      = 24 << 10
	maxMessage  = 4 << 10
	maxProgress = 512
	// drainPatience is how long a worker that is stopping tries to record a job's end.
	drainPatience = 20 * time.Second
)

var errOverruled = errors.New("another worker took this one for dead")

// claim makes a record this worker's to run, if it is free.
func (s *Service) claim(ctx context.Context, r record, req host.Request, isFree func(*record) bool) (_ record, claimed bool, err error) {
	owner := s.config.Worker + " " + rand.Text()
	listing, _ := s.config.Host.Lookup(req.Tool)
	s.held.Store(owner, nil)
	r, _, err = s.records.update(ctx, r, func(r *record) bool {
		if !isFree(r) {
			return false
		}
		if r.State == "" {
			r.Tool, r.Caller, r.Submitted = req.Tool, req.Caller, now()
		}
		r.State, r.Owner, r.Idempotent, r.Started, r.Waiting = client.Running, owner, listing.Idempotent, now(), ""
		r.Attempts++
		return true
	})
	if claimed = err == nil && r.Owner == owner; !claimed {
		s.held.Delete(owner)
	}
	return r, claimed, err
}

// outwait returns once a record that another attempt holds is no longer running. If the
// record stands still for a lease, and its worker does not vouch for it, outwait settles it.
//
// It goes by its own clock, and only while it can read the store, so neither
// a wrong clock nor an outage that silenced every worker makes one look dead.
func (s *Service) outwait(ctx context.Context, r record) (_ record, err error) {
	lease, changed := s.config.Lease, time.Now()
	for pause := 5 * time.Millisecond; r.State == client.Running; pause = min(2*pause, lease/20) {
		if !stream.Sleep(ctx, pause) {
			return r, ctx.Err()
		}
		before, asked := r.Revision, time.Now()
		if r, err = s.records.read(ctx, r.ID); err != nil {
			return r, err
		}
		if r.Revision != before || time.Since(asked) > lease/4 {
			changed = time.Now()
		} else if time.Since(changed) > lease {
			if !s.isHeld(ctx, r.Owner) {
				s.config.Logger.Warn("the worker of a job is silent", "job", r.ID, "tool", r.Tool, "idempotent", r.Idempotent)
				if r, err = s.overrule(ctx, r, func(r *record) bool { return r.Revision == before && s.bury(r) }); err != nil {
					return r, err
				}
			}
			changed = time.Now()
		}
	}
	return r, nil
}

// bury settles a record whose worker has died.
func (s *Service) bury(r *record) bool {
	listing, served := s.config.Host.Lookup(r.Tool)
	switch {
	case !r.Idempotent || served && !listing.Idempotent:
		r.end(unknown(r.Tool, "died or was cut off"))
	case r.Attempts >= maxAttempts:
		r.end(tiers.Errorf(tiers.OutcomeUnknown, "each of the %d workers that ran %q died or was cut off, so it is not run again", r.Attempts, r.Tool))
	default:
		r.release()
	}
	return true
}

func unknown(tool, fate string) *tiers.Error {
	return tiers.Errorf(tiers.OutcomeUnknown,
		"the worker that had this call %s, and %q is not idempotent, so it is not run again; it may have had its effect, so check before you repeat it with a new key", fate, tool)
}

// An attempt is one run of a claimed record. It rewrites the record while it lasts, to show that it does.
type attempt struct {
	*Service
	owner, caller string
	// ctx ends if the job is cancelled, or the record is no longer the attempt's.
	ctx    context.Context
	cancel context.CancelCauseFunc

	record      record // the renewer's, until it has stopped
	stopRenewal func()
	news        chan struct{}

	mu       sync.Mutex
	progress *tiers.Progress
	log      []string
	lines    int
	logSize  int
}

func (s *Service) begin(ctx context.Context, r record) *attempt {
	a := &attempt{Service: s, owner: r.Owner, caller: r.Caller, record: r, news: make(chan struct{}, 1), lines: r.LogLines - len(r.Log)}
	a.ctx, a.cancel = context.WithCancelCause(ctx)
	for _, line := range r.Log {
		a.add(line)
	}
	if r.Attempts > 1 && len(r.Log) > 0 {
		a.add(fmt.Sprintf("[attempt %d]", r.Attempts))
	}
	renewing, stop := context.WithCancel(context.Background())
	var renewer sync.WaitGroup
	renewer.Go(func() { a.renew(renewing) })
	a.stopRenewal = func() {
		stop()
		renewer.Wait()
	}
	return a
}

func (a *attempt) renew(ctx context.Context) {
	for stream.Sleep(ctx, min(newsEvery, a.config.Lease/8)) {
		select {
		case <-a.news:
		case <-time.After(a.config.Lease / 8):
		case <-ctx.Done():
			return
		}
		var err error
		switch a.record, err = a.write(ctx, func(*record) {}); {
		case err != nil:
		case a.record.Owner != a.owner:
			a.cancel(errOverruled)
			return
		case a.record.Cancelling:
			a.cancel(inflight.ErrCancelled)
		}
	}
}

// write stores the news and a change, if the record is still the attempt's.
func (a *attempt) write(ctx context.Context, change func(*record)) (record, error) {
	a.mu.Lock()
	progress, log, lines := a.progress, slices.Clone(a.log), a.lines
	a.mu.Unlock()
	if len(log) > 0 {
		if crowded, _ := a.records.isCrowded(ctx); crowded {
			log = nil
		}
	}
	r, _, err := a.records.update(ctx, a.record, func(r *record) bool {
		if r.Owner != a.owner {
			return false
		}
		r.Progress, r.Log, r.LogLines = progress, log, lines
		change(r)
		return true
	})
	return r, err
}

// note is for [host.Request.Watch].
func (a *attempt) note(e tiers.Event) {
	a.mu.Lock()
	if e.Progress != nil {
		a.progress = new(*e.Progress)
		a.progress.Message = shorten(a.progress.Message, maxProgress)
	} else {
		a.add(e.Log)
	}
	a.mu.Unlock()
	select {
	case a.news <- struct{}{}:
	default:
	}
}

func (a *attempt) add(line string) {
	a.log, a.lines, a.logSize = append(a.log, line), a.lines+1, a.logSize+len(jsonobject.Quote(line))+1
	for a.logSize > maxLog {
		a.log, a.logSize = a.log[1:], a.logSize-len(jsonobject.Quote(a.log[0]))-1
	}
}

// settle ends the attempt with a change to its record. It outlasts an outage, unless the worker is stopping.
func (a *attempt) settle(change func(*record)) (record, error) {
	defer a.cancel(nil)
	defer a.held.Delete(a.owner)
	a.stopRenewal()
	for start := time.Now(); ; {
		ctx, cancel := context.WithTimeout(context.Background(), stream.Patience)
		r, err := a.write(ctx, change)
		if err != nil {
			stream.Sleep(ctx, a.config.Lease/10)
		}
		cancel()
		if err == nil || a.running.Err() != nil || a.config.Conn.IsClosed() || a.taking.Err() != nil && time.Since(start) > drainPatience {
			return r, err
		}
	}
}

// undo ends an attempt whose tool did not run.
func (a *attempt) undo() (record, error) {
	return a.settle(func(r *record) {
		if r.Attempts--; r.Attempts == 0 {
			r.Started = time.Time{}
		}
		r.release()
	})
}

// finish ends an attempt with its call's outcome.
func (a *attempt) finish(result host.Result, failure *tiers.Error) (record, error) {
	o := outcome{CallID: result.ID, Tier: result.Tier.String(), Fuel: result.Fuel, Emulated: result.Emulated}
	if failure == nil {
		failure = a.keep(&o, result.Output)
	}
	if failure != nil && !a.records.hasRoomFor(a.running, len(failure.Message)) {
		failure = &tiers.Error{Code: failure.Code, Message: shorten(failure.Message, alwaysFits)}
	}
	r, err := a.settle(func(r *record) {
		r.outcome = o
		r.end(brief(failure))
	})
	if err == nil && r.Ref != o.Ref {
		a.discard(a.caller, o.Ref)
	}
	return r, err
}

// keep puts an output in its outcome, or in the object store if it is large or the records are short of room.
func (a *attempt) keep(o *outcome, output []byte) *tiers.Error {
	if len(output) <= maxInline {
		if o.Output = output; a.records.hasRoomFor(a.running, len(output)) {
			return nil
		}
	}
	for start := time.Now(); ; {
		ref, err := a.config.Objects.Put(a.running, a.caller, output)
		switch {
		case err == nil:
			o.Output, o.Ref = nil, ref
			return nil
		case o.Output != nil:
			return nil
		// Room may come: inputs and results that were fetched are deleted all the time.
		case time.Since(start) > 3*a.config.Lease && !errors.Is(err, tiers.Busy), !stream.Sleep(a.taking, a.config.Lease/10):
			return tiers.Errorf(tiers.TooLarge, "the tool ran, but its result of %d bytes could not be kept: %s", len(output), tiers.AsError(err).Message)
		}
	}
}

// brief returns a failure that fits in a record. It will be the answer for good, so it is not retryable.
func brief(failure *tiers.Error) *tiers.Error {
	if failure == nil {
		return nil
	}
	return &tiers.Error{Code: failure.Code, Message: shorten(failure.Message, maxMessage)}
}

func shorten(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size], "") + "..."
}
