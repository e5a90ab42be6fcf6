package manifests

import (
	"fmt"
	"time"
)

// A Selection is the tier that a tool needs, and why.
type Selection struct {
	Tier Tier
	// Reasons holds every row that applied, strongest first.
	Reasons []Reason
}

// A Reason is one ground for a tier.
type Reason struct {
	// Tier is the least that this ground calls for, or zero for an exception.
	Tier Tier
	Why  string
}

func (r Reason) String() string {
	if r.Tier == 0 {
		return r.Why
	}
	return r.Why + ": at least " + r.Tier.String()
}

// Select applies the selector's table and the manifest's own tier. It takes the
// manifest's word on trust; whether the tool is reviewed is for the lock file to say.
//
// A plugin gets [Process] where the table says [Wasm]. It cannot be escalated,
// so any other answer for a plugin means that it must be refused.
func Select(m *Manifest, reviewed bool) Selection {
	var s Selection
	row := func(applies bool, tier Tier, why string) {
		if applies {
			s.Raise(tier, why)
		}
	}
	trust := m.Trust
	canLeak := m.Grants.Filesystem == Scratch || m.Files.Out || len(m.Grants.Egress) > 0 || m.Run.Plugin != ""
	hasFiles := m.Grants.Filesystem != NoFilesystem || m.Files.Out || len(m.Files.In) > 0 || len(m.Grants.Mounts) > 0

	row(trust.RunsUntrustedCode, MicroVM, "runs untrusted code")
	row(trust.ThirdParty && !reviewed, MicroVM, "is third-party and unreviewed")
	row(trust.HighStakes && canLeak, MicroVM, "handles high-stakes data, and can write files or reach the network")
	row(trust.HighStakes && !canLeak, GVisor, "handles high-stakes data, but can neither write files nor reach the network")
	row(trust.ThirdParty, GVisor, "is third-party")
	row(!reviewed, GVisor, "is unreviewed")
	row(hasFiles, GVisor, "has a filesystem grant")
	row(len(m.Run.Command) > 0, GVisor, "is a native command")

	row(s.Tier == 0 && m.Run.Plugin != "", Process, "is a reviewed first-party plugin, which runs with no sandbox")
	row(s.Tier == 0, Wasm, "is reviewed first-party Wasm with no files, untrusted code or high-stakes data")
	row(m.Tier > s.Tier, m.Tier, "its manifest asks for it")
	return s
}

// Raise adds a ground for at least the given tier. It never lowers the selection.
func (s *Selection) Raise(tier Tier, why string) {
	at := len(s.Reasons)
	for at > 0 && s.Reasons[at-1].Tier < tier {
		at--
	}
	// A copy of the Selection must not see the change.
	s.Reasons = append(append(s.Reasons[:at:at], Reason{tier, why}), s.Reasons[at:]...)
	s.Tier = max(s.Tier, tier)
}

// startTimes is the order of what a tier adds to a call, from a warm pool and without one.
var startTimes = map[Tier]struct{ warm, cold time.Duration }{
	Process: {100 * time.Microsecond, 100 * time.Microsecond},
	Wasm:    {100 * time.Microsecond, 100 * time.Microsecond},
	GVisor:  {5 * time.Millisecond, 500 * time.Millisecond},
	MicroVM: {20 * time.Millisecond, time.Second},
}

// NeedsWarmPool reports whether the latency is too tight to start a sandbox of the tier for each call.
func (b Budget) NeedsWarmPool(tier Tier) bool {
	return tier >= GVisor && b.Latency > 0 && b.Latency < startTimes[tier].cold
}

// Contradictions says which parts of the budget the tier cannot meet.
func (b Budget) Contradictions(tier Tier) (found []string) {
	if least := startTimes[tier].warm; b.Latency > 0 && b.Latency < least {
		found = append(found, fmt.Sprintf("budget.latency is %v, but a call in %s needs about %v even when warm", b.Latency, tier, least))
	}
	if b.LowCost && tier == MicroVM {
		found = append(found, "budget.cost is low, but microvm spends a virtual machine on every call")
	}
	return found
}
