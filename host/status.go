package host

import (
	"cmp"
	"slices"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// A TierStatus is how busy one tier is.
type TierStatus struct {
	Tier manifests.Tier `json:"tier"`
	// Running and Queued count calls, which Slots and QueueSize bound.
	Running   int `json:"running"`
	Slots     int `json:"slots"`
	Queued    int `json:"queued"`
	QueueSize int `json:"queue_size"`
	// Emulated means that its sandboxes are no security boundary. It is known once a tool is loaded there.
	Emulated bool `json:"emulated"`
	// Pools has one entry for each tool that is loaded in the tier, sorted by name.
	Pools []Pool `json:"pools"`
}

// A Pool is the instances or sandboxes that are ready for a tool's next calls.
type Pool struct {
	Tool  string `json:"tool"`
	Ready int    `json:"ready"`
}

// Status returns the state of each tier, weakest first. It loads nothing.
func (h *Host) Status() []TierStatus {
	all := make([]TierStatus, len(h.lanes))
	for i, l := range h.lanes {
		demand, capacity := int(l.gate.demand.Load()), l.gate.capacity
		all[i] = TierStatus{
			Tier: l.level, Running: min(demand, capacity.Running), Slots: capacity.Running,
			Queued: max(0, demand-capacity.Running), QueueSize: max(0, capacity.Queued), Pools: []Pool{},
		}
	}
	for _, t := range h.catalog.Load().byName {
		if t = t.current(); t.acquire() {
			for _, s := range t.sites {
				s.report(&all[slices.Index(h.lanes, s.lane)])
			}
			t.release()
		}
	}
	for _, status := range all {
		slices.SortFunc(status.Pools, func(a, b Pool) int { return cmp.Compare(a.Tool, b.Tool) })
	}
	return all
}

func (s *site) report(status *TierStatus) {
	l := s.load.Load()
	if l == nil || !l.finished() || l.err != nil {
		return
	}
	if pooled, ok := l.runner.(tiers.Pooled); ok {
		status.Pools = append(status.Pools, Pool{s.tool.Name, pooled.Warm()})
	}
	if r, ok := l.runner.(tiers.Emulator); ok && r.Emulated() {
		status.Emulated = true
	}
}
