package worker

import (
	"context"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/internal/inflight"
	"github.com/toolhost/toolhost/worker/jobs"
)

// replyHeaderRoom is more than the headers of a result take.
const replyHeaderRoom = 512

// callHost is [host.Host.Call] with what the request's options ask for.
func (h *handler) callHost(req host.Request, msg *nats.Msg) (host.Result, error) {
	req.Store = h.objects
	if msg.Header == nil {
		return h.host.Call(h.ctx, req)
	}
	o, failure := readOptions(msg, &req)
	if failure != nil {
		return h.host.Refuse(req, failure), failure
	}
	ctx := h.ctx
	if o.id != "" {
		var done func()
		ctx, done = h.inflight.Track(ctx, inflight.Key{Caller: req.Caller, ID: o.id})
		defer done()
	}
	if o.events {
		relay := h.relayTo(wire.Subject(h.prefix, "events", o.id, req.Caller))
		defer relay.Close() // before the reply, so that no event follows it
		req.Watch = relay.Watch
	}
	var result jobs.Result
	var err error
	if o.key == "" {
		result.Result, err = h.host.Call(ctx, req)
	} else if result, err = h.jobs.Once(ctx, req, o.key); result.Repeated {
		h.reply.set(wire.Repeated, "true")
	}
	if err == nil && (result.Ref != "" || len(result.Output) > replyHeaderRoom) {
		if !req.Deadline.IsZero() {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(ctx, req.Deadline)
			defer cancel()
		}
		result.Output, err = h.fit(ctx, req.Caller, result, o.resultRef)
	}
	return result.Result, err
}

// fit returns the body of a result's reply: its output or, if that is too
// large for a message and the caller takes a reference, nothing.
func (h *handler) fit(ctx context.Context, caller string, result jobs.Result, takesRef bool) (_ []byte, err error) {
	most := h.conn.MaxPayload()
	switch {
	case result.Ref != "" && result.Output == nil && !takesRef:
		output, err := h.objects.Get(ctx, caller, result.Ref, most)
		if err == nil {
			return output, nil
		}
		cause := tiers.AsError(err)
		if cause.Code == tiers.TooLarge {
			cause = tiers.Errorf(tiers.TooLarge, "the result is over the NATS server's max_payload of %s; get the object %s, or send %s: %s",
				units.Size(most), result.Ref, wire.Accept, wire.AcceptResultRef)
		}
		return nil, cause
	case result.Output != nil && (!takesRef || int64(len(result.Output)+replyHeaderRoom) <= most):
		return result.Output, nil
	case result.Ref == "":
		result.Ref, err = h.objects.Put(ctx, caller, result.Output)
	}
	switch {
	case err == nil:
		h.reply.set(wire.ResultRef, result.Ref)
		return nil, nil
	case int64(len(result.Output)) < most:
		return result.Output, nil // it may just fit
	default:
		return nil, tiers.Errorf(tiers.TooLarge, "the tool ran, but its result is %d bytes, the NATS server's max_payload is %s, and it could not be stored: %s",
			len(result.Output), units.Size(most), tiers.AsError(err).Message)
	}
}

func (w *Worker) relayTo(subject string) *inflight.Relay {
	return inflight.NewRelay(func(e tiers.Event) {
		if body, err := marshal(e); err == nil {
			_ = w.conn.Publish(subject, body) // events are at most once
		}
	})
}

// hearCancellations subscribes every worker, as any may have the call. It lasts through a drain.
func (w *Worker) hearCancellations() (err error) {
	start := w.prefix + ".cancel."
	w.cancellations, err = w.conn.Subscribe(start+">", func(msg *nats.Msg) {
		if id, caller, failure := splitAddress(strings.TrimPrefix(msg.Subject, start)); failure == nil && wire.IsToken(id) {
			w.inflight.Cancel(inflight.Key{Caller: caller, ID: id})
		}
	})
	return err
}
