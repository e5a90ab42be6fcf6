package host

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/host/egress"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// makesRequests includes a module that can ask and has no grant, so that its denials are recorded.
func makesRequests(t *manifests.Tool) bool {
	return len(t.Grants.Egress) > 0 || slices.Contains(t.Imports, "toolhost_v1.http_request")
}

// runWithEgress runs a call that may make requests, and keeps the decision on each.
func (h *Host) runWithEgress(ctx context.Context, t *tool, runner tiers.Runner, call tiers.Call, req *Request, result *Result) (tiers.Result, error) {
	requests := h.broker.Open(egress.Tool{Name: t.Name, Grants: t.Grants.Egress, Unreviewed: !t.verdict.State.Reviewed()}, req.HTTP)
	defer func() { result.Egress = requests.Decisions() }() // even after a panic
	call.Egress = requests
	ran, err := runner.Run(ctx, call)
	if failure, ok := errors.AsType[*tiers.Error](err); ok {
		return ran, nameRefusal(failure, requests.Decisions())
	}
	return ran, err
}

// nameRefusal adds to a tool's failure why its last request failed, as programs such as curl -f drop the broker's words.
func nameRefusal(failure *tiers.Error, decisions []egress.Decision) *tiers.Error {
	if len(decisions) == 0 || failure.Code != tiers.ToolError && failure.Code != tiers.Crashed {
		return failure
	}
	reason := decisions[len(decisions)-1].Reason
	if strings.Contains(failure.Message, reason) {
		return failure
	}
	named := *failure
	named.Message += "; its last request failed: " + reason
	return &named
}
