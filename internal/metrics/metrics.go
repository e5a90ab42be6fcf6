// Package metrics counts a host's calls by tool and tier, remembers the latest,
// and writes the figures for Prometheus. It keeps no input, result or message.
package metrics

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

const (
	// recentCalls is how many calls each tier remembers, so that a flood in one hides no other's.
	recentCalls = 50
	maxName     = 64
)

// Bounds are the upper ends of the buckets of a [Histogram], but for its last.
var Bounds = [...]time.Duration{
	10 * time.Microsecond, 25 * time.Microsecond, 50 * time.Microsecond,
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second,
	10 * time.Second, 25 * time.Second, time.Minute,
}

// A Histogram counts calls by how long they took. Each is in one bucket only.
type Histogram [len(Bounds) + 1]uint64

// Add adds other's counts to h.
func (h *Histogram) Add(other *Histogram) {
	for i, n := range other {
		h[i] += n
	}
}

// Count is how many calls h holds.
func (h *Histogram) Count() (count uint64) {
	for _, n := range h {
		count += n
	}
	return count
}

// A Call is what is remembered of one.
type Call struct {
	ID     string    `json:"id"`
	Time   time.Time `json:"time"`
	Tool   string    `json:"tool"`
	Caller string    `json:"caller"`
	// Tier is where it ran, or zero if it did not.
	Tier manifests.Tier `json:"tier"`
	// Error is empty if it succeeded.
	Error tiers.Code    `json:"error"`
	Took  time.Duration `json:"took_ns"`
	Fuel  uint64        `json:"fuel"`
}

// A Collector holds the figures. Its zero value is ready, and it is safe for concurrent use.
type Collector struct {
	tiers [manifests.MicroVM + 1]tierFigures
}

// One lock for all of a call's figures costs less than an atomic for each.
type tierFigures struct {
	mu     sync.Mutex
	calls  uint64
	byTool map[string]*series
	recent [recentCalls]Call
}

// A series is the figures of one tool in one tier.
type series struct {
	calls, fuel, warm uint64
	took, queued      time.Duration
	latency           Histogram // of the calls that ran: refusals would flatter it
	memory            int64
	allowed, denied   uint64
	errors            map[tiers.Code]uint64

	tool string
	tier manifests.Tier
}

// Observe is for [host.Config.Observe]. A call that did not run counts under the tier that it needed.
func (c *Collector) Observe(req host.Request, result host.Result, failure *tiers.Error) {
	// A caller can make up any number of names, so those of no tool share one series.
	tool, tier := "", result.Tier
	if p := result.Profile; p != nil {
		tool, tier = p.Manifest.Name, cmp.Or(tier, max(p.Tier, req.MinTier))
	}
	call := Call{
		ID: result.ID, Time: result.Times.Start, Tool: cut(req.Tool), Caller: req.Caller,
		Tier: result.Tier, Took: result.Times.Total, Fuel: result.Fuel,
	}
	if failure != nil {
		call.Error = failure.Code
	}
	tier = min(tier, manifests.MicroVM)
	f := &c.tiers[tier]
	f.mu.Lock()
	defer f.mu.Unlock()
	f.recent[f.calls%recentCalls] = call
	f.calls++
	s := f.byTool[tool]
	if s == nil {
		if f.byTool == nil {
			f.byTool = map[string]*series{}
		}
		s = &series{tool: tool, tier: tier, errors: map[tiers.Code]uint64{}}
		f.byTool[tool] = s
	}
	s.count(&result, call.Error)
}

func (s *series) count(result *host.Result, code tiers.Code) {
	s.calls++
	s.queued += result.Times.Queued
	if code != "" {
		s.errors[code]++
	}
	if result.Tier == 0 {
		return
	}
	bucket := 0
	for bucket < len(Bounds) && result.Times.Total > Bounds[bucket] {
		bucket++
	}
	s.latency[bucket]++
	s.took += result.Times.Total
	s.fuel += result.Fuel
	if result.Memory > s.memory {
		s.memory = result.Memory
	}
	if result.Warm {
		s.warm++
	}
	for i := range result.Egress {
		if d := &result.Egress[i]; d.Allowed {
			s.allowed++
		} else {
			s.denied += uint64(1 + d.More)
		}
	}
}

func cut(name string) string {
	if len(name) <= maxName {
		return name
	}
	return strings.ToValidUTF8(name[:maxName], "") + "..."
}

// snapshot returns a copy of every series, sorted by tool and tier.
func (c *Collector) snapshot() (all []*series) {
	for i := range c.tiers {
		f := &c.tiers[i]
		f.mu.Lock()
		for _, s := range f.byTool {
			snapshot := *s
			snapshot.errors = maps.Clone(s.errors)
			all = append(all, &snapshot)
		}
		f.mu.Unlock()
	}
	slices.SortFunc(all, func(a, b *series) int { return cmp.Or(cmp.Compare(a.tool, b.tool), cmp.Compare(a.tier, b.tier)) })
	return all
}

// Latency returns the times of the calls that have run in each tier.
func (c *Collector) Latency() map[manifests.Tier]*Histogram {
	byTier := map[manifests.Tier]*Histogram{}
	for _, s := range c.snapshot() {
		if s.latency.Count() == 0 {
			continue
		}
		if byTier[s.tier] == nil {
			byTier[s.tier] = &Histogram{}
		}
		byTier[s.tier].Add(&s.latency)
	}
	return byTier
}

// Recent returns the latest calls of each tier, in no order.
func (c *Collector) Recent() (calls []Call) {
	for i := range c.tiers {
		f := &c.tiers[i]
		f.mu.Lock()
		calls = append(calls, f.recent[:min(f.calls, recentCalls)]...)
		f.mu.Unlock()
	}
	return calls
}
