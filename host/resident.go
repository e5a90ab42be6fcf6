package host

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/tiers"
)

const (
	// DefaultToolMemory is the budget for the published tools that are loaded, in bytes.
	DefaultToolMemory = 1 << 30
	// loadsAtOnce is for each tier. With the calls that hold tools in use, it bounds how far the budget can be passed.
	loadsAtOnce = 4
	// baseCost is what any loaded tool takes, and codeGrowth how much more a module takes with its machine code.
	baseCost   = 512 << 10
	codeGrowth = 4
)

// residents are the published tools that are loaded, and what each is counted at.
// Its lock is taken before a site's.
type residents struct {
	mu    sync.Mutex
	costs map[*site]int64
	total int64
}

// A lobby holds a tier's calls while their tools load. They take no slot meanwhile, or a few cold tools would hold up a hot one.
type lobby struct {
	calls, bytes atomic.Int64
	loads        chan struct{}
}

// Resident returns how many published tools are loaded, and the bytes that they are counted at.
func (h *Host) Resident() (tools int, bytes int64) {
	h.residents.mu.Lock()
	defer h.residents.mu.Unlock()
	return len(h.residents.costs), h.residents.total
}

func (s *site) ready() bool {
	l := s.load.Load()
	return l != nil && l.finished() && l.err == nil
}

// awaitLoad returns once a published tool is loaded. The call must have been counted in s.calls.
func (h *Host) awaitLoad(ctx context.Context, s *site, req *Request) error {
	lobby, capacity, size := &s.lane.lobby, s.lane.gate.capacity, int64(len(req.Input))
	defer lobby.calls.Add(-1)
	defer lobby.bytes.Add(-size)
	calls, bytes := lobby.calls.Add(1), lobby.bytes.Add(size)
	if calls > int64(capacity.Running) && (calls > int64(capacity.Running+capacity.Queued) || bytes > capacity.QueuedBytes) {
		return tiers.Errorf(tiers.Busy, "too many calls wait for their tools to load; %q did not run, so try again shortly", s.tool.Name)
	}
	_, err := h.runnerAt(ctx, s, req.Deadline)
	return err
}

// loadSite is one attempt to get a site's runner.
func (h *Host) loadSite(s *site) (tiers.Runner, error) {
	t := s.tool
	if t.fetch == nil {
		return s.lane.tier.Load(t.life, t.Tool)
	}
	select {
	case s.lane.lobby.loads <- struct{}{}:
		defer func() { <-s.lane.lobby.loads }()
	case <-t.life.Done():
		return nil, t.life.Err()
	}
	if err := h.awaitMemory(s); err != nil {
		return nil, err
	}
	fetched, err := t.fetch(t.life)
	if err != nil {
		return nil, err
	}
	// The tool was placed by its pin, so nothing else may run in its name.
	if got, want := lockfile.PinOf(fetched), lockfile.PinOf(t.source); !got.Equal(&want) {
		return nil, tiers.Errorf(tiers.Internal, "what was fetched for %q is not what was published; it was not loaded", t.Name)
	}
	placed := *fetched
	placed.Manifest = t.Manifest
	placed.Path = fetched.Path
	runner, err := s.lane.tier.Load(t.life, &placed)
	if err != nil {
		return nil, err
	}

	cost := baseCost + codeGrowth*int64(len(placed.Module))
	for _, file := range placed.Folder {
		cost += int64(len(file.Data))
	}
	if sized, ok := runner.(tiers.Sized); ok {
		cost += sized.Footprint()
	}
	h.residents.add(s, cost)
	h.trim()
	return runner, nil
}

func (h *Host) awaitMemory(s *site) error {
	for giveUp := time.Now().Add(s.lane.gate.capacity.Wait); !h.trim(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(giveUp) || s.tool.life.Err() != nil {
			return tiers.Errorf(tiers.Busy, "the tools in use fill this host's %s for loaded tools; %q did not run, so try again shortly",
				units.Size(h.config.ToolMemory), s.tool.Name)
		}
	}
	return nil
}

// trim unloads the idle tools that were called longest ago, and reports whether the rest fit the budget.
func (h *Host) trim() bool {
	for {
		s, runner, fits := h.residents.evict(h.config.ToolMemory)
		if s == nil {
			return fits
		}
		if err := h.closeRunner(s.tool, runner); err != nil {
			h.config.Logger.Error("closing a tool failed", "tool", s.tool.Name, "tier", s.lane.level.String(), "error", err)
		}
	}
}

func (r *residents) add(s *site, cost int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.costs == nil {
		r.costs = map[*site]int64{}
	}
	r.costs[s], r.total = cost, r.total+cost
}

// take removes a retired site's load, so that no eviction closes its runner too.
func (r *residents) take(s *site) *load {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.total -= r.costs[s]
	delete(r.costs, s)
	return s.load.Swap(nil)
}

// evict returns a site and the runner that it no longer has, or none if all fit or none is idle.
func (r *residents) evict(budget int64) (_ *site, _ tiers.Runner, fits bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.total > budget {
		var oldest *site
		for s := range r.costs {
			if s.calls.Load() == 0 && s.ready() && (oldest == nil || s.used.Load() < oldest.used.Load()) {
				oldest = s
			}
		}
		if oldest == nil {
			return nil, nil, false
		}
		if l := oldest.unload(); l != nil {
			r.total -= r.costs[oldest]
			delete(r.costs, oldest)
			return oldest, l.runner, false
		}
	}
	return nil, nil, true
}

// unload returns nil if a call came first. A call counts itself before it looks
// for the load, and this looks in the other order, so one of them sees the other.
func (s *site) unload() *load {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.load.Swap(nil)
	if s.calls.Load() > 0 {
		s.load.Store(l)
		return nil
	}
	return l
}
