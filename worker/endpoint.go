package worker

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/tiers"
)

const (
	// maxIdle is how many handlers are kept, with their grown stacks, for an endpoint's next requests.
	maxIdle = 64
	// However short the host's queues, a burst of this size is no overload.
	minBacklog      = 1024
	minBacklogBytes = 64 << 20
)

var (
	errNoReplySubject = errors.New("a request had no reply subject, and was not run")
	errForeignReply   = tiers.Errorf(tiers.Denied, "the reply subject is not in the caller's own inbox, so the request was neither run nor answered")
	errFlooded        = tiers.Errorf(tiers.Busy, "this worker gets more requests than it can read; the tool did not run, so try again shortly")
)

// An endpoint is a subject that the worker answers, and its figures.
type endpoint struct {
	name, subject, group string
	handle               func(*handler, *nats.Msg)
	// caller reads from a subject whose request it is, and so which reply subjects it may name.
	// It is nil where only workers may ask.
	caller func(subject string) string

	// The connection's reader hands a request straight to a waiting handler, so
	// a call changes goroutine no more often than in a plain subscriber.
	subscription *nats.Subscription
	// idle counts the handlers that wait for a request, or only for the connection to take a reply.
	idle atomic.Int64

	requests, errors, nanoseconds atomic.Int64
	lastError                     atomic.Pointer[string]
}

// A handler is a goroutine that answers one request at a time, and what it reuses between them.
type handler struct {
	*Worker
	// ctx is the handler's own, so that tiers which watch it contend with no other call.
	ctx   context.Context
	reply reply
}

// listen subscribes. Requests then wait for the first handler.
func (w *Worker) listen(e *endpoint) (err error) {
	e.subscription, err = w.conn.QueueSubscribeSync(e.subject, e.group)
	if err := w.keep(e.subscription, err); err != nil {
		return err
	}
	// Requests past this are dropped, which bounds memory when even busy cannot be sent.
	return e.subscription.SetPendingLimits(-1, max(4*w.maxBacklogBytes, int(w.conn.MaxPayload())))
}

// addHandler starts a handler. There are as many as there are calls running or
// queued, which the host bounds, and at least one more that is idle.
func (w *Worker) addHandler(e *endpoint) {
	e.idle.Add(1)
	w.handlers.Go(func() {
		ctx, cancel := context.WithCancel(w.calls)
		defer cancel()
		h := &handler{Worker: w, ctx: ctx}
		for {
			msg, err := e.subscription.NextMsgWithContext(context.Background())
			switch {
			case err == nil:
				if !h.answer(e, msg) {
					return
				}
			case !e.subscription.IsValid():
				return
			case errors.Is(err, nats.ErrPermissionViolation):
				time.Sleep(time.Second) // it stands until the next connection
			}
		}
	})
}

// answer reports whether the handler should stay for another request.
func (h *handler) answer(e *endpoint, msg *nats.Msg) (stay bool) {
	// Were it run, a caller could name another's call subject for its reply, and so call in that one's name.
	if msg.Reply == "" {
		e.count(0, errNoReplySubject)
		return true
	}
	start := time.Since(h.started)
	h.reply.reset(msg.Reply)
	if e.caller != nil && !h.mayReply(msg.Reply, e.caller(msg.Subject)) {
		h.turnAway(msg, errForeignReply)
		h.warnOfReply(msg, e.caller(msg.Subject))
		e.count(0, errForeignReply)
		return true
	}
	stay = true
	// Calls that never block queue here, for a CPU, and not in the host.
	if unread, bytes, _ := e.subscription.Pending(); unread > h.maxBacklog || bytes > h.maxBacklogBytes {
		h.turnAway(msg, errFlooded)
	} else {
		if e.idle.Add(-1) == 0 {
			h.addHandler(e)
		}
		e.handle(h, msg)
		// Idle before it sends: were the connection stalled, more handlers would only pile up behind it.
		if stay = e.idle.Load() < maxIdle; stay {
			e.idle.Add(1)
		}
	}

	err := h.reply.send(h.conn)
	if err != nil {
		h.logger.Warn("a reply was lost", "subject", msg.Subject, "error", err)
	} else {
		err = h.reply.failure
	}
	e.count(time.Since(h.started)-start, err)
	h.reply.msg.Data = nil // an idle handler must not pin a large result
	return stay
}

func (w *Worker) mayReply(reply, caller string) bool {
	if inbox := w.host.Inbox(caller); inbox != "" {
		rest, under := strings.CutPrefix(reply, inbox)
		return under && strings.HasPrefix(rest, ".")
	}
	return wire.MayReply(reply, caller)
}

// warnOfReply logs once a second at most. The caller hears nothing, so this is where its operator learns why.
func (w *Worker) warnOfReply(msg *nats.Msg, caller string) {
	if now := time.Now().Unix(); w.warnedAt.Swap(now) == now {
		return
	}
	allowed := "_INBOX"
	if inbox := w.host.Inbox(caller); inbox != "" {
		allowed = inbox
	} else if caller != "" {
		allowed = wire.InboxPrefix(caller)
	}
	w.logger.Warn("dropped a request whose reply subject is not its caller's; change the client's inbox prefix, or give the caller an inbox in the policy",
		"subject", msg.Subject, "reply", msg.Reply, "prefix", allowed)
}
