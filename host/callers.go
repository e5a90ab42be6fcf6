package host

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/tiers"
)

// maxAccounts bounds the callers whose use is remembered, as a rule for "*" admits any name.
const maxAccounts = 1 << 16

// Permit returns why the policy forbids a caller to call a tool, or nil. With no
// tool, it asks whether the caller is admitted at all. It uses up none of the caller's rate.
func (h *Host) Permit(caller, tool string) *tiers.Error {
	rules, refusal := h.rulesOf(caller)
	if refusal == nil && tool != "" && !rules.Tools.Match(tool) {
		return forbidden(caller, tool)
	}
	return refusal
}

// Charge counts one call against a caller's rate, for a way in that accepts a
// call now and makes it later, with [Request.Charged]. It fails with [tiers.Busy] past the rate.
func (h *Host) Charge(caller string) *tiers.Error {
	rules, refusal := h.rulesOf(caller)
	if refusal != nil || rules.Interval == 0 {
		return refusal
	}
	return h.accounts.charge(caller, rules)
}

// ListFor is [Host.List] for one caller: the tools that the policy shows to it.
func (h *Host) ListFor(caller string) ([]Listing, error) {
	rules, refusal := h.rulesOf(caller)
	if refusal != nil {
		return nil, refusal
	}
	return slices.DeleteFunc(h.List(), func(l Listing) bool { return !rules.List.Match(l.Name) }), nil
}

// Shows reports whether the policy lets a caller see a tool in its list.
func (h *Host) Shows(caller, tool string) bool {
	rules := h.rules.Load().Policy.Callers.Of(caller)
	return rules != nil && rules.List.Match(tool)
}

// Inbox returns the start of the reply subjects that the policy holds a caller to, or "".
func (h *Host) Inbox(caller string) string {
	if rules := h.rules.Load().Policy.Callers.Of(caller); rules != nil {
		return rules.Inbox
	}
	return ""
}

func (h *Host) rulesOf(caller string) (*policy.Caller, *tiers.Error) {
	switch rules := h.rules.Load().Policy.Callers.Of(caller); {
	case rules != nil:
		return rules, nil
	case caller == "":
		return nil, tiers.Errorf(tiers.Denied, "the policy refuses anonymous calls; call as a named caller, whose name ends the subject")
	default:
		return nil, tiers.Errorf(tiers.Denied, "the policy does not name the caller %.64q; the operator must add it under callers", caller)
	}
}

// forbidden reads the same whether or not the tool exists.
func forbidden(caller, tool string) *tiers.Error {
	return tiers.Errorf(tiers.Denied, "the policy does not let %s call %.64q; call one that it allows, or ask the operator", describeCaller(caller), tool)
}

func describeCaller(caller string) string {
	if caller == "" {
		return "an anonymous caller"
	}
	return "the caller " + caller[:min(len(caller), 256)]
}

// admitCaller applies a caller's rules to its request. If counted, the call must end with accounts.leave.
func (h *Host) admitCaller(req *Request) (counted bool, _ error) {
	rules, refusal := h.rulesOf(req.Caller)
	if refusal != nil {
		return false, refusal
	}
	if !rules.Tools.Match(req.Tool) {
		return false, forbidden(req.Caller, req.Tool)
	}
	req.MinTier = max(req.MinTier, rules.Floor)
	if rules.Concurrency > 0 {
		if refusal := h.accounts.enter(req.Caller, rules); refusal != nil {
			if req.MayDecline {
				return false, &Declined{Cause: refusal, Limited: true}
			}
			return false, refusal
		}
		counted = true
	}
	if rules.Interval > 0 && !req.Charged {
		if refusal := h.accounts.charge(req.Caller, rules); refusal != nil {
			req.MayDecline = false // moving the call would only dodge the limit
			return counted, refusal
		}
	}
	return counted, nil
}

// accounts holds what callers with limits have used. It outlasts a reload of the policy.
type accounts struct {
	mu       sync.Mutex
	byCaller map[string]*account
	swept    time.Time
}

type account struct {
	calls int
	// paidUntil is when its calls so far would have come, had they come at its rate, of one each interval.
	paidUntil time.Time
	interval  time.Duration
}

// of needs mu. It returns nil if there is no room for another caller.
func (a *accounts) of(caller string) *account {
	if found := a.byCaller[caller]; found != nil {
		return found
	}
	if now := time.Now(); now.Sub(a.swept) > time.Second {
		a.swept = now
		maps.DeleteFunc(a.byCaller, func(_ string, c *account) bool { return c.calls == 0 && c.paidUntil.Before(now) })
	}
	if len(a.byCaller) >= maxAccounts {
		return nil
	}
	if a.byCaller == nil {
		a.byCaller = map[string]*account{}
	}
	a.byCaller[caller] = &account{}
	return a.byCaller[caller]
}

func tooManyCallers() *tiers.Error {
	return tiers.Errorf(tiers.Busy, "this host is at its ceiling of %d callers with limits in use; try again shortly", maxAccounts)
}

func (a *accounts) charge(caller string, rules *policy.Caller) *tiers.Error {
	a.mu.Lock()
	defer a.mu.Unlock()
	c, now := a.of(caller), time.Now()
	if c == nil {
		return tooManyCallers()
	}
	owed := max(0, c.paidUntil.Sub(now))
	if owed > 0 && c.interval != rules.Interval { // a new policy: as many calls are owed, at the new rate
		owed = time.Duration(min(float64(owed)/float64(c.interval), float64(rules.Burst)) * float64(rules.Interval))
	}
	c.paidUntil, c.interval = now.Add(owed), rules.Interval
	if wait := owed - time.Duration(rules.Burst-1)*rules.Interval; wait > 0 {
		return tiers.Errorf(tiers.Busy, "%s is over its rate of one call every %s, in bursts of %d; the tool did not run, so try again in %s",
			describeCaller(caller), rules.Interval, rules.Burst, wait.Truncate(time.Millisecond)+time.Millisecond)
	}
	c.paidUntil = c.paidUntil.Add(rules.Interval)
	return nil
}

func (a *accounts) enter(caller string, rules *policy.Caller) *tiers.Error {
	a.mu.Lock()
	defer a.mu.Unlock()
	c := a.of(caller)
	if c == nil {
		return tooManyCallers()
	}
	if c.calls >= rules.Concurrency {
		return tiers.Errorf(tiers.Busy, "%s is at its concurrency limit of %d; the tool did not run, so try again when one of its calls has ended",
			describeCaller(caller), rules.Concurrency)
	}
	c.calls++
	return nil
}

func (a *accounts) leave(caller string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.byCaller[caller].calls--
}
