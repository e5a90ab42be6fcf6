package worker

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
)

// A handler is a goroutine that answers one request at a time, and what it reuses between them.
type handler struct {
	*Worker
	// ctx is the handler's own, so that tiers which watch it contend with no other call.
	ctx   context.Context
	reply reply
}

// addHandler starts a handler. There are as many as there are calls running or
// queued, which the host bounds, and at least one more that is idle.
func (w *Worker) addHandler() {
	w.idle.Add(1)
	w.handlers.Go(func() {
		ctx, cancel := context.WithCancel(w.calls)
		defer cancel()
		h := &handler{Worker: w, ctx: ctx}
		for msg := range w.requests {
			if w.idle.Add(-1) == 0 {
				w.addHandler()
			}
			h.answer(msg)
			if w.idle.Load() >= maxIdle {
				return
			}
			w.idle.Add(1)
		}
	})
}

var errNoReplySubject = errors.New("a request had no reply subject, and was not run")

func (h *handler) answer(msg *nats.Msg) {
	var e *endpoint
	for _, e = range h.endpoints {
		if e.subject == msg.Sub.Subject {
			break
		}
	}
	// Were it run, a caller could name another's call subject for its reply, and so call in that one's name.
	if msg.Reply == "" {
		e.count(0, errNoReplySubject)
		return
	}
	start := time.Since(h.started)
	h.reply.reset(msg.Reply)
	e.handle(h, msg)
	err := h.reply.send(h.conn)
	if err != nil {
		h.logger.Warn("a reply was lost", "subject", msg.Subject, "error", err)
	} else {
		err = h.reply.failure
	}
	e.count(time.Since(h.started)-start, err)
	h.reply.msg.Data = nil // an idle handler must not pin a large result
}

// call answers <prefix>.call.<tool> and <prefix>.call.<tool>.<caller>.
func (h *handler) call(msg *nats.Msg) {
	address := msg.Subject[len(h.prefix)+len(".call."):]
	req, err := readRequest(address, msg)
	if err != nil {
		h.reply.fail(err)
		return
	}
	h.run(req, address, msg, 0)
}

// run makes a call that has been handed over so many times already.
func (h *handler) run(req host.Request, address string, msg *nats.Msg, hops int) {
	if h.handover != nil && hops < maxHops {
		req.Divert = h.handover.divert
	}
	result, err := h.host.Call(h.ctx, req)
	if diverted, ok := errors.AsType[*host.Diverted](err); ok {
		if !h.forward(diverted, req.Deadline, address, msg, hops+1) {
			req.Divert = nil
			h.run(req, address, msg, maxHops)
		}
		return
	}
	h.reply.describe(result)
	if err != nil {
		h.reply.fail(tiers.AsError(err))
	}
}

func (h *handler) list(*nats.Msg) {
	tools := []client.Tool{}
	for _, t := range h.host.List() {
		reasons := make([]string, len(t.Reasons))
		for i, reason := range t.Reasons {
			reasons[i] = reason.String()
		}
		tools = append(tools, client.Tool{
			Name: t.Name, Version: t.Version, Description: t.Description,
			InputSchema: t.InputSchema, OutputSchema: t.OutputSchema,
			Review: t.Review, ReviewDetail: t.ReviewDetail, Notes: t.Notes, Refusal: t.Refusal,
			Tier: t.Tier, Reasons: reasons, TimeoutMillis: t.Timeout.Milliseconds(),
		})
	}
	var err error
	if h.reply.msg.Data, err = marshal(map[string]any{"tools": tools}); err != nil {
		h.reply.fail(tiers.AsError(err))
	}
}

// splitAddress reads "<tool>" or "<tool>.<caller>".
func splitAddress(address string) (tool, caller string, err *tiers.Error) {
	tool, caller, _ = strings.Cut(address, ".")
	if strings.Contains(caller, ".") {
		return "", "", tiers.Errorf(tiers.InvalidInput,
			"the subject ends in %.128q; end it in <tool> or <tool>.<caller>, neither of which may hold a dot", address)
	}
	return tool, caller, nil
}
