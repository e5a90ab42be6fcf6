package jobs

import (
	"context"
	"errors"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
	"github.com/toolhost/toolhost/worker/internal/stream"
)

// Calls with keys can wait outside the host's queues, so they are bounded here: each counts as its input and keyedCost.
const (
	keyedBytes = 256 << 20
	keyedCost  = 64 << 10
)

// Once is [host.Host.Call] for a call with an idempotency key. If the key has
// a result, or comes to have one while this call waits, it returns that.
func (s *Service) Once(ctx context.Context, req host.Request, key string) (Result, error) {
	refuse := func(failure *tiers.Error) (Result, error) {
		return Result{Result: s.config.Host.Refuse(req, failure)}, failure
	}
	if refusal := s.config.Host.Permit(req.Caller, req.Tool); refusal != nil {
		return refuse(refusal)
	}
	if !req.Charged {
		if refusal := s.config.Host.Charge(req.Caller); refusal != nil {
			return refuse(refusal)
		}
		req.Charged = true
	}
	cost := int64(min(len(req.Input)+keyedCost, keyedBytes))
	if !s.keyed.TryAcquire(cost) {
		return refuse(tiers.Errorf(tiers.Busy, "this worker has too many calls with idempotency keys; the tool did not run, so try again shortly"))
	}
	defer s.keyed.Release(cost)

	waiting := ctx
	if !req.Deadline.IsZero() {
		var cancel context.CancelFunc
		waiting, cancel = context.WithDeadline(ctx, req.Deadline)
		defer cancel()
	}
	r, claimed, err := s.claimKey(waiting, req, idOf(req.Caller, req.Tool, key))
	switch {
	case claimed:
		return s.callOnce(ctx, waiting, r, req)
	case err == nil:
		result, err := r.result()
		result.Repeated = true
		return result, err
	case waiting.Err() != nil:
		failure := tiers.Errorf(tiers.AsError(waiting.Err()).Code,
			"the call ended while it waited for its idempotency key, which an earlier call may hold; send it again with the same key")
		failure.Retryable = true
		return refuse(failure)
	default:
		return refuse(explain(err))
	}
}

// claimKey returns a record that this call has claimed, or one that has ended.
func (s *Service) claimKey(ctx context.Context, req host.Request, id string) (r record, claimed bool, err error) {
	for {
		r, claimed, err = s.tryKey(ctx, req, id)
		switch {
		case err != nil || claimed || r.State.Ended():
			return r, claimed, err
		case r.State == client.Queued:
			return r, false, tiers.Errorf(tiers.Busy, "the idempotency key is that of job %s, which is queued; fetch its result, or try again later", id)
		}
		if r, err = s.outwait(ctx, r); err != nil || r.State.Ended() {
			return r, false, err
		}
	}
}

func (s *Service) tryKey(ctx context.Context, req host.Request, id string) (r record, claimed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, stream.Patience)
	defer cancel()
	if r, err = s.records.read(ctx, id); err != nil || r.State != "" {
		return r, false, err
	}
	if err = s.records.admit(ctx); err != nil {
		return r, false, err
	}
	return s.claimOrUndo(ctx, r, req)
}

// claimOrUndo waits for a claim until ctx ends. The claim goes on, and is then undone: one
// that was cut short might yet arrive, and the key would look like a dead worker's.
func (s *Service) claimOrUndo(ctx context.Context, free record, req host.Request) (_ record, claimed bool, _ error) {
	type verdict struct {
		record  record
		claimed bool
		err     error
	}
	verdicts := make(chan verdict)
	s.work.Go(func() {
		claiming, cancel := s.outlasting()
		defer cancel()
		r, claimed, err := s.claim(claiming, free, req, func(r *record) bool { return r.State == "" })
		select {
		case verdicts <- verdict{r, claimed, err}:
		case <-ctx.Done():
			if claimed {
				_, _ = s.begin(claiming, r).undo()
			}
		}
	})
	select {
	case v := <-verdicts:
		return v.record, v.claimed, v.err
	case <-ctx.Done():
		return free, false, stream.ErrUnanswered
	}
}

// callOnce runs a claimed call. It replies once the result is recorded, but lets no outage keep it from its caller.
func (s *Service) callOnce(ctx, waiting context.Context, r record, req host.Request) (Result, error) {
	a := s.begin(ctx, r)
	result, err := s.config.Host.Call(a.ctx, req)
	failure, failed := errors.AsType[*tiers.Error](err)
	notRun := err != nil && (!failed || result.Tier == 0 || failure.Retryable)
	// To be given up on is no result, where it is safe to try again.
	givenUp := failed && r.Idempotent && (failure.Code == tiers.Cancelled || failure.Code == tiers.Timeout)

	recorded := make(chan string, 1)
	s.work.Go(func() {
		var r record
		if notRun || givenUp {
			_, _ = a.undo()
		} else {
			r, _ = a.finish(result, failure)
		}
		recorded <- r.Ref // if it was not recorded, the key is settled as a dead worker's
	})
	answer := Result{Result: result}
	select {
	case answer.Ref = <-recorded:
	case <-waiting.Done():
	case <-time.After(stream.Patience):
	}
	return answer, err
}
