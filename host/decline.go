package host

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// A Declined error ends a call, with [Request.MayDecline], that this host cannot
// start and another might. The tool did not run, and nothing is recorded: if the
// call goes nowhere else, pass Cause to [Host.Refuse].
type Declined struct {
	// Cause is what the call would have failed with.
	Cause *tiers.Error
	// Limited means that the caller is at its own concurrency, so the call should wait and not move.
	Limited bool
	// Willing means that the host lacks only a secret. Without MayDecline it runs the tool, and denies the requests that need it.
	Willing bool
	// MinTier is the request's, raised to its caller's floor. Tier is that or, if it is known and higher, the tool's.
	MinTier, Tier manifests.Tier
}

func (d *Declined) Error() string { return "declined: " + d.Cause.Error() }

// decline returns nil for a failure that would be the same anywhere.
func decline(req *Request, result *Result, err error) *Declined {
	if !req.MayDecline || result.Tier != 0 {
		return nil
	}
	if declined, ok := errors.AsType[*Declined](err); ok {
		return declined
	}
	switch cause := tiers.AsError(err); cause.Code {
	case tiers.UnknownTool, tiers.TierUnavailable, tiers.Busy, tiers.Internal:
		declined := &Declined{Cause: cause, MinTier: req.MinTier, Tier: req.MinTier}
		if result.Profile != nil {
			declined.Tier = max(req.MinTier, result.Profile.Tier)
		}
		return declined
	default:
		return nil
	}
}

// unequipped declines a tool that needs what this host's policy does not provide. It returns nil for any other.
func (h *Host) unequipped(t *tool, req *Request) *Declined {
	cause := t.verdict.refusal
	if cause == nil {
		cause = h.missingSecret(t)
	} else if !t.verdict.unequipped {
		return nil
	}
	if cause == nil {
		return nil
	}
	return &Declined{Cause: cause, Willing: t.verdict.refusal == nil, MinTier: req.MinTier, Tier: max(req.MinTier, t.verdict.Tier)}
}

func (h *Host) missingSecret(t *tool) *tiers.Error {
	for _, grant := range t.Grants.Egress {
		if grant.Secret != "" && !slices.Contains(h.rules.Load().Policy.Secrets[grant.Secret].Tools, t.Name) {
			return tiers.Errorf(tiers.Denied, "tool %q needs the secret %q; the operator must give it to the tool under secrets in the policy", t.Name, grant.Secret)
		}
	}
	return nil
}

// An Offer is what a host could do with a call now.
type Offer struct {
	// Tier is where it would run.
	Tier manifests.Tier `json:"tier"`
	// Free is how many slots are, or less than zero by the calls that wait.
	Free int64 `json:"free"`
	// Loaded means that the tool is ready in that tier. Otherwise the tier may yet turn out to be unavailable.
	Loaded bool `json:"loaded"`
	// Allowance is the longest that the call could take, queued and running.
	Allowance time.Duration `json:"allowance_ns"`
}

// Offer says how this host would serve a call, or why it would not. It loads
// nothing. With no version, any will do.
func (h *Host) Offer(name, version string, minTier manifests.Tier) (Offer, *tiers.Error) {
	t := h.catalog.Load().byName[name]
	if t == nil {
		return Offer{}, tiers.Errorf(tiers.UnknownTool, "no tool is named %.64q", name)
	}
	t = t.current()
	if err := t.checkVersion(version); err != nil {
		return Offer{}, err
	}
	if err := h.missingSecret(t); err != nil {
		return Offer{}, err
	}
	for {
		s, err := t.siteFor(minTier)
		if err != nil {
			return Offer{}, tiers.AsError(err)
		}
		l := s.load.Load()
		if l != nil && l.finished() && l.failureStands() {
			if !errors.Is(l.err, tiers.TierUnavailable) || !s.hasStandIn() {
				return Offer{}, tiers.AsError(l.err)
			}
			minTier = s.lane.level + 1
			continue
		}
		return Offer{
			Tier: s.lane.level, Free: s.lane.gate.free(), Loaded: l != nil && l.finished() && l.err == nil,
			Allowance: s.lane.gate.capacity.Wait + t.Limits.Timeout,
		}, nil
	}
}

func (t *tool) checkVersion(version string) *tiers.Error {
	if version == "" || strings.TrimPrefix(version, "v") == strings.TrimPrefix(t.Version, "v") {
		return nil
	}
	return tiers.Errorf(tiers.UnknownTool,
		"tool %q is served at version %q, not %.64q; ask for that version, or for none", t.Name, t.Version, version)
}

// failureStands reports whether a finished load failed too lately to be tried again.
func (l *load) failureStands() bool {
	return l.err != nil && time.Since(l.ended) < retryLoadAfter && !errors.Is(l.err, tiers.Busy)
}
