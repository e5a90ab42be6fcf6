package worker

import (
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/tiers"
)

// call answers <prefix>.call.<tool> and <prefix>.call.<tool>.<caller>.
func (h *handler) call(msg *nats.Msg) {
	address := msg.Subject[len(h.prefix)+len(".call."):]
	req, err := readRequest(address, msg)
	if err != nil {
		h.refuse(req, err)
		return
	}
	h.run(&leg{req: req, address: address, msg: msg})
}

// run makes a call, here or on another worker.
func (h *handler) run(l *leg) {
	for {
		req := l.req
		if req.MayDecline = h.handover != nil && !l.stays; req.MayDecline && l.hops < maxHops {
			req.Divert = h.handover.divert
		}
		result, err := h.callHost(req, l.msg)
		switch err.(type) { //nolint:errorlint // the host returns them bare
		case *host.Diverted, *host.Declined:
			if h.moved(l, err) {
				return
			}
		case nil:
			h.reply.describe(result)
			return
		default:
			h.reply.describe(result)
			h.reply.fail(tiers.AsError(err))
			return
		}
	}
}

// refuse records and answers a call that no host has recorded.
func (h *handler) refuse(req host.Request, failure *tiers.Error) {
	h.reply.describe(h.host.Refuse(req, failure))
	h.reply.fail(failure)
}

// turnAway fails a request that is not even read, and records it if it is a call.
func (h *handler) turnAway(msg *nats.Msg, failure *tiers.Error) {
	if address, isCall := strings.CutPrefix(msg.Subject, h.prefix+".call."); isCall {
		tool, caller, _ := splitAddress(address)
		h.refuse(host.Request{Tool: tool, Caller: caller, Input: msg.Data}, failure)
	} else {
		h.reply.fail(failure)
	}
}

func (w *Worker) callCaller(subject string) string {
	_, caller, _ := strings.Cut(subject[len(w.prefix)+len(".call."):], ".")
	return caller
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
