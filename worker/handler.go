package worker

import (
	"errors"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
)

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
			Name: t.Name, Version: t.Version, Description: t.Description, Digest: t.Digest,
			InputSchema: t.InputSchema, OutputSchema: t.OutputSchema,
			Review: t.Review, ReviewDetail: t.ReviewDetail, Notes: t.Notes, Refusal: t.Refusal,
			Tier: t.Tier, Reasons: reasons, TimeoutMillis: t.Timeout.Milliseconds(),
			ReadOnly: t.ReadOnly, OpenWorld: t.OpenWorld, Idempotent: t.Idempotent, FilesOut: t.FilesOut,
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
