// Package placement decides where a tool runs and with what, from its manifest,
// the lock and the policy. The host enforces the answer, and explain shows it.
package placement

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/manifests"
)

// LastApproval is the reason of a tool that its last approval holds up.
const LastApproval = "was last approved for this tier"

// A State says whether a tool counts as reviewed.
type State string

// The states.
const (
	Approved   State = "approved"   // the lock holds an approval of this exact tool, and it counts
	Trusted    State = "trusted"    // first-party, in one's own folder
	Unreviewed State = "unreviewed" // never approved, changed since, or not signed as the policy demands
	Expired    State = "expired"
	Revoked    State = "revoked"
)

// Reviewed reports whether a tool in this state gets its grants.
func (s State) Reviewed() bool { return s == Approved || s == Trusted }

// Rules is all that a placement depends on but the tool and the time.
type Rules struct {
	Lock   lockfile.Lock
	Policy *policy.Policy
	// TrustManifests counts a tool that says it is first-party as reviewed.
	TrustManifests bool
}

// A Placement is the decision on one tool.
type Placement struct {
	manifests.Selection
	// Manifest holds the trust, grants and limits that the tool really gets.
	Manifest manifests.Manifest
	State    State
	// Detail gives the approvers, or why there is no approval.
	Detail string
	// Notes says what the tool asked for and does not get.
	Notes []string
	// Refusal, if not empty, is why the tool runs nowhere.
	Refusal string
	// Until is when an expiry ends this decision, or zero.
	Until time.Time
}

// Rationale returns the reasons for the tier, in words.
func (p *Placement) Rationale() []string {
	reasons := make([]string, len(p.Reasons))
	for i, reason := range p.Reasons {
		reasons[i] = reason.String()
	}
	return reasons
}

// Place decides on a tool.
func (r Rules) Place(pin *lockfile.Pin, now time.Time) Placement {
	p := Placement{Manifest: pin.Manifest}
	entry := r.Lock[pin.Name]
	if r.TrustManifests && !pin.Trust.ThirdParty {
		p.State, p.Detail, entry = Trusted, "the manifest's word is taken", nil
	} else {
		r.review(&p, pin, entry, now)
	}

	p.Selection = manifests.Select(&p.Manifest, p.State.Reviewed())
	if entry != nil && entry.ApprovedTier > p.Tier {
		p.Raise(entry.ApprovedTier, LastApproval)
	}
	if p.State == Approved {
		p.Until = entry.Expires
		r.applyException(&p, entry, now)
	}
	if !p.State.Reviewed() {
		withholdGrants(&p)
	}
	r.applyTiers(&p)
	r.applyLimits(&p)
	r.refuse(&p, pin)
	return p
}

// review sets the state, and the trust answers that count.
func (r Rules) review(p *Placement, pin *lockfile.Pin, entry *lockfile.Entry, now time.Time) {
	trust := &p.Manifest.Trust
	p.State = Unreviewed
	if entry == nil {
		p.Detail, trust.ThirdParty = "never approved, so it counts as third-party", true
		return
	}
	// An entry that does not count can still raise a tier, as nobody gains by forging that.
	trust.ThirdParty = trust.ThirdParty || entry.Trust.ThirdParty
	trust.RunsUntrustedCode = trust.RunsUntrustedCode || entry.Trust.RunsUntrustedCode
	trust.HighStakes = trust.HighStakes || entry.Trust.HighStakes

	approvers, shortfall := r.Policy.Approvers(entry.ID(), entry.Approvals)
	if shortfall == nil && r.revokedDigest(&entry.Pin) != "" {
		shortfall = fmt.Errorf("is of code that the policy has %w", policy.ErrRevoked)
	}
	switch {
	case shortfall != nil:
		p.Detail, trust.ThirdParty = "its approval "+shortfall.Error()+", so it counts as third-party", true
		if errors.Is(shortfall, policy.ErrRevoked) {
			p.State = Revoked
		}
	case !entry.Equal(pin):
		p.Detail = "changed since it was approved"
	case entry.Expired(now):
		p.State, p.Detail = Expired, "its approval expired at "+lockfile.Timestamp(entry.Expires)
	default:
		p.State, p.Detail = Approved, "by "+plaintext.Line(strings.Join(approvers, ", "))
		if !entry.Expires.IsZero() {
			p.Detail += ", until " + lockfile.Timestamp(entry.Expires)
		}
	}
}

// applyException is the only place where a tier goes down.
func (r Rules) applyException(p *Placement, entry *lockfile.Entry, now time.Time) {
	x := entry.Exception
	if x == nil || x.Tier >= p.Tier {
		return
	}
	approvers, shortfall := r.ExceptionApprovers(entry, now)
	if shortfall != nil {
		p.Notes = append(p.Notes, fmt.Sprintf("its exception for %s %s", x.Tier, shortfall))
		return
	}
	p.Tier = x.Tier
	p.Reasons = append(p.Reasons, manifests.Reason{Why: fmt.Sprintf("an exception by %s lowers it to %s until %s: %s",
		plaintext.Line(strings.Join(approvers, ", ")), x.Tier, lockfile.Timestamp(x.Expires), plaintext.Quote(x.Reason))})
	if p.Until.IsZero() || x.Expires.Before(p.Until) {
		p.Until = x.Expires
	}
}

// ExceptionApprovers returns the people behind an entry's exception, or else why it does not count.
func (r Rules) ExceptionApprovers(entry *lockfile.Entry, now time.Time) (names []string, shortfall error) {
	switch lowest, why := lockfile.LowestException(&entry.Manifest); {
	case entry.Exception.Tier < lowest:
		return nil, errors.New("does not count, as " + why)
	case r.Policy.Revoked.Exceptions[entry.Name]:
		return nil, errors.New("is revoked by the policy")
	case !now.Before(entry.Exception.Expires):
		return nil, errors.New("expired at " + lockfile.Timestamp(entry.Exception.Expires))
	}
	return r.Policy.Approvers(entry.ExceptionID(), entry.Exception.Approvals)
}

func withholdGrants(p *Placement) {
	grants := &p.Manifest.Grants
	if len(grants.Egress) > 0 || len(grants.Mounts) > 0 {
		p.Notes = append(p.Notes, "it gets no egress, secrets or mounts until it is approved")
	}
	grants.Egress, grants.Mounts = nil, nil
	p.Manifest.Run.NoPull = p.Manifest.Run.Image != ""
}

func (r Rules) applyTiers(p *Placement) {
	if floor := r.Policy.Floor; floor > p.Tier {
		p.Raise(floor, "the operator's floor")
	}
	if floor := r.Policy.ToolFloors[p.Manifest.Name]; floor > p.Tier {
		p.Raise(floor, "the operator's floor for this tool")
	}
	if p.Manifest.Run.Plugin != "" || r.Policy.Allows(p.Tier) {
		return
	}
	for stronger := p.Tier + 1; stronger <= manifests.MicroVM; stronger++ {
		if r.Policy.Allows(stronger) {
			p.Raise(stronger, "the policy does not allow "+p.Tier.String())
			return
		}
	}
}

func (r Rules) applyLimits(p *Placement) {
	limits, caps := &p.Manifest.Limits, r.Policy.Limits
	capLimit(p, "fuel", &limits.Fuel, caps.Fuel, show)
	capLimit(p, "memory", &limits.Memory, caps.Memory, units.Size)
	capLimit(p, "timeout", &limits.Timeout, caps.Timeout, show)
	capLimit(p, "output", &limits.Output, caps.Output, units.Size)
	capLimit(p, "cpu", &limits.CPU, caps.CPU, show)
	capLimit(p, "processes", &limits.Processes, caps.Processes, show)
	capLimit(p, "scratch", &limits.Scratch, caps.Scratch, units.Size)
}

func show[T any](value T) string { return fmt.Sprint(value) }

func capLimit[T ~int | ~int64 | ~uint64 | ~float64](p *Placement, name string, limit *T, most T, words func(T) string) {
	if most > 0 && *limit > most {
		p.Notes = append(p.Notes, fmt.Sprintf("the policy lowers limits.%s from %s to %s", name, words(*limit), words(most)))
		*limit = most
	}
}

func (r Rules) refuse(p *Placement, pin *lockfile.Pin) {
	switch digest := r.revokedDigest(pin); {
	case digest != "":
		p.State, p.Refusal = Revoked, "the policy revokes "+digest
		p.Detail = p.Refusal
	case r.Policy.RefuseUnreviewed && !p.State.Reviewed():
		p.Refusal = "the policy refuses unreviewed tools (" + p.Detail + "); a reviewer must run toolhost approve"
	case pin.Run.Plugin != "" && p.Tier > manifests.Process:
		p.Refusal = fmt.Sprintf("a plugin cannot be escalated, and this one needs %s (%s)", p.Tier, p.Reasons[0].Why)
	case !r.Policy.Allows(p.Tier):
		p.Refusal = fmt.Sprintf("it needs the %s tier, which the policy's allowed_tiers does not list", p.Tier)
	}
}

func (r Rules) revokedDigest(pin *lockfile.Pin) string {
	_, registryDigest, _ := strings.Cut(pin.Run.Image, "@")
	for _, digest := range []string{pin.Code, pin.ImageDigest, registryDigest} {
		if r.Policy.Revoked.Digests[digest] {
			return digest
		}
	}
	return ""
}

// OnceApproved returns the tier that a tool would get if it were approved now, with no exception.
func (r Rules) OnceApproved(pin *lockfile.Pin) manifests.Selection {
	p := Placement{Manifest: pin.Manifest, Selection: manifests.Select(&pin.Manifest, true)}
	if entry := r.Lock[pin.Name]; entry != nil && entry.ApprovedTier > p.Tier {
		p.Raise(entry.ApprovedTier, LastApproval)
	}
	r.applyTiers(&p)
	return p.Selection
}
