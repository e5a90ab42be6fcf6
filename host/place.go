package host

import (
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// A placement is the decision on a tool, taken at each load. A reload that
// decides the same for the same tool keeps its runners.
type placement struct {
	// manifest holds the grants and limits that the tool really gets.
	manifest manifests.Manifest
	// Selection is the weakest tier that it may run in, and why.
	manifests.Selection
	// refusal, if set, answers every call, and the tool is loaded nowhere.
	refusal *tiers.Error
}

// place decides which tier and grants a tool gets. It takes the manifest's word.
// After an error the host serves the tool's last good version, if place still accepts that.
func (h *Host) place(t *manifests.Tool) (placement, error) {
	p := placement{manifest: t.Manifest, Selection: manifests.Select(&t.Manifest, !t.Trust.ThirdParty)}
	if floor := h.config.MinTier; floor > p.Tier {
		p.Raise(floor, "the operator's floor")
	}
	p.manifest.Limits.Output = min(t.Limits.Output, int64(h.config.MaxOutput))
	p.refusal = unservable(&p.manifest)
	return p, nil
}

// unservable refuses a tool that counts on a grant which no part of this host provides.
func unservable(m *manifests.Manifest) *tiers.Error {
	var key string
	switch {
	case len(m.Grants.Egress) > 0:
		key = "grants.egress"
	case len(m.Grants.Mounts) > 0:
		key = "grants.mounts"
	default:
		return nil
	}
	err := tiers.Errorf(tiers.TierUnavailable,
		"tool %q asks for %s, which this host cannot provide; it is not run without it", m.Name, key)
	err.Retryable = false
	return err
}
