package host

import (
	"context"
	"errors"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// divertAfter is how long a call waits before [Request.Divert] is asked: longer
// than a queue of quick calls takes to clear.
const divertAfter = 5 * time.Millisecond

// A Diverted error ends a queued call that [Request.Divert] found a better place for. The tool did not run.
type Diverted struct {
	// To is what Divert returned.
	To string
	// Allowance is the longest that the call could have taken here, queued and running.
	Allowance time.Duration
	// MinTier is the request's, raised to its caller's floor.
	MinTier manifests.Tier
}

func (d *Diverted) Error() string { return "diverted to " + d.To }

// QueueSize returns how many calls, and how many bytes of their inputs, the largest queue of any tier holds.
func (h *Host) QueueSize() (calls int, bytes int64) {
	for _, l := range h.lanes {
		calls, bytes = max(calls, l.gate.capacity.Queued), max(bytes, l.gate.capacity.QueuedBytes)
	}
	return calls, bytes
}

// queue waits for a slot in a tier that had none free.
func (l *lane) queue(ctx context.Context, t *tool, req *Request) error {
	patience, outOfTime := l.gate.capacity.Wait, false
	if !req.Deadline.IsZero() {
		if left := time.Until(req.Deadline); left < patience {
			patience, outOfTime = left, true
		}
	}
	if divert, minTier := req.Divert, req.MinTier; divert != nil {
		waiting, stop := context.WithCancelCause(ctx)
		defer stop(nil)
		defer time.AfterFunc(divertAfter, func() {
			if to := divert(waiting, t.Name, t.Version, minTier); to != "" {
				stop(&Diverted{To: to, Allowance: l.gate.capacity.Wait + t.Limits.Timeout, MinTier: minTier})
			}
		}).Stop()
		ctx = waiting
	}

	err := l.gate.enter(ctx, int64(len(req.Input)), patience)
	if _, diverted := errors.AsType[*Diverted](err); diverted || err == nil {
		return err
	}
	switch {
	case errors.Is(err, errQueueFull):
		return tiers.Errorf(tiers.Busy,
			"the %s tier is running %d calls and its queue is full; %q did not run, so try again shortly",
			l.level, l.gate.capacity.Running, t.Name)
	case errors.Is(err, errWaitOver) && !outOfTime:
		return tiers.Errorf(tiers.Busy,
			"the %s tier had no free slot for %s; %q did not run, so try again shortly", l.level, patience, t.Name)
	case errors.Is(err, errWaitOver):
		return notStarted(context.DeadlineExceeded, t.Name)
	default:
		return notStarted(ctx.Err(), t.Name)
	}
}

// notStarted is the error of a call that its caller gave up on before the tool ran.
func notStarted(cause error, name string) *tiers.Error {
	err := tiers.Errorf(tiers.Timeout, "the caller's time ran out before %q could start; it did not run, so try again or allow more time", name)
	if errors.Is(cause, context.Canceled) {
		err = tiers.Errorf(tiers.Cancelled, "the call was cancelled before %q could start; it did not run", name)
	}
	err.Retryable = true
	return err
}
