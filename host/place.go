package host

import (
	"time"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/placement"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// A verdict is the decision on a tool, taken at each load. A reload that
// decides the same for the same tool keeps its runners.
type verdict struct {
	placement.Placement
	// lanes are the tiers that may serve it, weakest first.
	lanes []manifests.Tier
	// refusal, if set, answers every call, and the tool is loaded nowhere.
	refusal *tiers.Error
	// unequipped means that the refusal is for a tier or a mount that this host's policy does not provide, and another's may.
	unequipped bool
	// next takes over at Until. It is decided now so that an expiry waits for no lock and no timer.
	next *verdict
}

// place decides which tier and grants a tool gets at a given time.
func (h *Host) place(r *rules, t *manifests.Tool, now time.Time) *verdict {
	pin := lockfile.PinOf(t)
	v := &verdict{Placement: r.Place(&pin, now)}
	v.Manifest.Limits.Output = min(v.Manifest.Limits.Output, int64(h.config.MaxOutput))
	if v.refusal = h.refusal(r, v); v.refusal == nil {
		for _, l := range h.lanes {
			// A plugin runs in the process tier or not at all, and nothing else runs there.
			if l.level >= v.Tier && r.Policy.Allows(l.level) && (l.level == manifests.Process) == (t.Run.Plugin != "") {
				v.lanes = append(v.lanes, l.level)
			}
		}
	}
	barred := v.State == placement.Revoked || r.Policy.RefuseUnreviewed && !v.State.Reviewed()
	v.unequipped = v.refusal != nil && !barred && (v.Refusal == "" || !r.Policy.Allows(v.Tier))
	if !v.Until.IsZero() {
		v.next = h.place(r, t, v.Until)
	}
	return v
}

func (h *Host) refusal(r *rules, v *verdict) *tiers.Error {
	m := &v.Manifest
	if v.Refusal != "" {
		return tiers.Errorf(tiers.Denied, "tool %q is refused: %s", m.Name, v.Refusal)
	}
	for _, mount := range m.Grants.Mounts {
		if h.config.Policy != "" && r.Policy.Mounts[mount] == "" {
			return tiers.Errorf(tiers.Denied, "tool %q needs the mount %q; the operator must name its folder under mounts in the policy", m.Name, mount)
		}
	}
	return nil
}
