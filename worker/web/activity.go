package web

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/metrics"
	"github.com/toolhost/toolhost/manifests"
)

// maxCalls is how many recent calls are shown.
const maxCalls = 50

// A report is what one worker says of itself.
type report struct {
	Format int `json:"format"`
	worker
	Calls   []metrics.Call                        `json:"calls"`
	Latency map[manifests.Tier]*metrics.Histogram `json:"latency"`
}

type worker struct {
	Name    string    `json:"name"`
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	// State is "ready", or else why it takes no calls.
	State string `json:"state"`
	// Audit is "off", "on", or "spooling" while the stream is away.
	Audit string            `json:"audit"`
	Tiers []host.TierStatus `json:"tiers"`
}

func (s *Site) report() report {
	c := &s.config
	w := worker{Name: c.Worker, Version: c.Version, Started: s.started, State: "ready", Audit: "off", Tiers: c.Host.Status()}
	// A tier starts with its first tool, so one that is not in use may not work here at all.
	w.Tiers = slices.DeleteFunc(w.Tiers, func(t host.TierStatus) bool { return len(t.Pools)+t.Running == 0 && !t.Emulated })
	if err := s.unready(); err != nil {
		w.State = err.Error()
	}
	if c.Audit != nil {
		if w.Audit = "on"; c.Audit.Stats().Away {
			w.Audit = "spooling"
		}
	}
	return report{format, w, c.Metrics.Recent(), c.Metrics.Latency()}
}

// activity is what the workers are doing.
type activity struct {
	Workers []worker  `json:"workers"`
	Calls   []call    `json:"calls"`
	Latency []latency `json:"latency"`
}

type call struct {
	metrics.Call
	Worker string `json:"worker"`
}

// latency is the times of the calls that have run in a tier since the workers started.
type latency struct {
	Tier manifests.Tier `json:"tier"`
	// Counts[i] calls took over Bounds[i-1] and at most Bounds[i]. The last count has no upper bound.
	Bounds []time.Duration    `json:"bounds_ns"`
	Counts *metrics.Histogram `json:"counts"`
}

// activity holds only the calls of one tool, if that is named.
func (s *Site) activity(v viewer, tool string) activity {
	a := activity{Calls: []call{}, Latency: []latency{}}
	byTier := map[manifests.Tier]*metrics.Histogram{}
	for _, r := range append(s.peers.Load().reports(), s.report()) {
		a.Workers = append(a.Workers, r.seenBy(v))
		for _, c := range r.Calls {
			if (v.operator || c.Caller == v.caller) && (tool == "" || c.Tool == tool) {
				a.Calls = append(a.Calls, call{c, r.Name})
			}
		}
		for tier, counts := range r.Latency {
			if counts != nil {
				byTier[tier] = cmp.Or(byTier[tier], &metrics.Histogram{})
				byTier[tier].Add(counts)
			}
		}
	}
	slices.SortFunc(a.Workers, func(a, b worker) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(a.Calls, func(a, b call) int { return b.Time.Compare(a.Time) })
	a.Calls = a.Calls[:min(len(a.Calls), maxCalls)]
	for _, tier := range slices.Sorted(maps.Keys(byTier)) {
		a.Latency = append(a.Latency, latency{tier, metrics.Bounds[:], byTier[tier]})
	}
	return a
}

func (w worker) seenBy(v viewer) worker {
	w.Tiers = slices.Clone(w.Tiers)
	for i := range w.Tiers {
		w.Tiers[i].Pools = slices.DeleteFunc(slices.Clone(w.Tiers[i].Pools), func(p host.Pool) bool { return !v.sees(p.Tool) })
	}
	return w
}
