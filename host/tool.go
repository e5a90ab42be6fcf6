package host

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolhost/toolhost/internal/schema"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

const (
	// retryLoadAfter is how long a tier's failure to load a tool stands, so that calls cannot make it compile without end.
	retryLoadAfter = 5 * time.Second
	// slowLoad is how long a load takes before the log says that it is under way.
	slowLoad = 2 * time.Second
)

// errTryStronger means that a tier turned out to be unavailable, and a stronger one is left to try.
var errTryStronger = errors.New("try a stronger tier")

// A tool is one version of a tool, placed and ready for calls.
type tool struct {
	*manifests.Tool                 // as placed: what the tiers are given
	source          *manifests.Tool // as read
	verdict         *verdict
	profile         *Profile
	next            *tool // takes over at verdict.Until; t holds it until t retires
	input, output   *schema.Schema
	sites           []*site // the tiers that may serve it, weakest first
	makesRequests   bool

	// fetch is set for a published tool, whose Tool and source hold no code.
	fetch func(context.Context) (*manifests.Tool, error)

	// The schemas as callers see them, which differ where there are files.
	listedInput, listedOutput []byte

	// users counts its calls, and the catalog that holds it. Once at zero it stays there.
	users  atomic.Int64
	life   context.Context // ends when users reaches zero
	retire context.CancelFunc
	loads  sync.WaitGroup
}

// A site is a tool in one tier. Its runner is loaded when first needed.
type site struct {
	tool *tool
	lane *lane

	mu   sync.Mutex // held to start a load
	load atomic.Pointer[load]

	// For a published tool, calls keeps it loaded, and used is when it was last called, in Unix nanoseconds.
	calls, used atomic.Int64
}

// A load is one attempt to get a runner. Its other fields are set before done is closed.
type load struct {
	done   chan struct{}
	runner tiers.Runner
	err    error
	ended  time.Time
}

// assembleTool makes a tool, and those that follow it as its approval runs out. It loads none of them.
func (h *Host) assembleTool(source *manifests.Tool, v *verdict, input, output *schema.Schema) *tool {
	placed := *source
	placed.Manifest = v.Manifest
	t := &tool{Tool: &placed, source: source, verdict: v, profile: profileOf(source, v), input: input, output: output}
	t.makesRequests = makesRequests(t.Tool)
	t.listedInput, t.listedOutput = callersInputSchema(&t.Manifest), callersOutputSchema(&t.Manifest)
	for _, l := range h.lanes {
		if slices.Contains(v.lanes, l.level) {
			t.sites = append(t.sites, &site{tool: t, lane: l})
		}
	}
	if v.next != nil {
		t.next = h.assembleTool(source, v.next, input, output)
	}
	t.users.Store(1)
	t.life, t.retire = context.WithCancel(context.Background())
	h.retiring.Add(1)
	context.AfterFunc(t.life, func() { h.closeRunners(t) })
	return t
}

// current returns t or, once its approval or exception has expired, what follows it.
func (t *tool) current() *tool {
	for t.next != nil && !time.Now().Before(t.verdict.Until) {
		t = t.next
	}
	return t
}

func (t *tool) has(v *verdict) bool { return reflect.DeepEqual(t.verdict, v) }

// startLoading readies t's weakest tier in the background.
func (h *Host) startLoading(t *tool) {
	if s, err := t.siteFor(0); err != nil {
		h.config.Logger.Warn("tool cannot run here", "tool", t.Name, "reason", tiers.AsError(err).Message)
	} else {
		h.startLoad(s)
	}
}

// newTool compiles a tool's schemas and loads it in the weakest tier that may serve it.
func (h *Host) newTool(ctx context.Context, source *manifests.Tool, v *verdict) (*tool, error) {
	input, err := schema.Compile(callersInputSchema(&source.Manifest))
	if err != nil {
		return nil, fmt.Errorf("%s: input_schema: %w", source.Path, err)
	}
	output, err := schema.Compile(source.OutputSchema)
	if err != nil {
		return nil, fmt.Errorf("%s: output_schema: %w", source.Path, err)
	}
	t := h.assembleTool(source, v, input, output)
	s, err := t.siteFor(0)
	for err == nil {
		if _, err = h.runnerAt(ctx, s, time.Time{}); !errors.Is(err, errTryStronger) {
			break
		}
		s, err = t.siteFor(s.lane.level + 1)
	}
	switch {
	case errors.Is(err, tiers.TierUnavailable) || len(t.sites) == 0:
		h.config.Logger.Warn("tool cannot run here", "tool", t.Name, "reason", tiers.AsError(err).Message)
	case err != nil:
		t.release()
		return nil, fmt.Errorf("%s: %s", t.Path, tiers.AsError(err).Message)
	}
	return t, nil
}

// acquire keeps t's runners open until release. It reports false if a reload has retired t.
func (t *tool) acquire() bool {
	for n := t.users.Load(); n > 0; n = t.users.Load() {
		if t.users.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (t *tool) release() {
	if t.users.Add(-1) == 0 {
		t.retire()
		if t.next != nil {
			t.next.release()
		}
	}
}

func (h *Host) closeRunners(t *tool) {
	defer h.retiring.Done()
	t.loads.Wait()
	for _, s := range t.sites {
		if l := h.residents.take(s); l != nil && l.err == nil {
			if err := h.closeRunner(t, l.runner); err != nil {
				h.config.Logger.Error("closing a tool failed", "tool", t.Name, "tier", s.lane.level.String(), "error", err)
			}
		}
	}
}

func (h *Host) closeRunner(t *tool, runner tiers.Runner) (err error) {
	defer h.contain(&err, t.Name)
	return runner.Close()
}

// siteFor returns the weakest site at or above minTier.
func (t *tool) siteFor(minTier manifests.Tier) (*site, error) {
	for _, s := range t.sites {
		if s.lane.level >= minTier && (s.lane.level <= max(minTier, t.verdict.Tier) || s.canStandIn()) {
			return s, nil
		}
	}
	switch needed := max(minTier, t.verdict.Tier); {
	case t.verdict.refusal != nil:
		return nil, t.verdict.refusal
	case t.Run.Plugin != "" && needed > manifests.Process:
		return nil, tiers.Errorf(tiers.Denied, "tool %q is a plugin, which cannot run in the %s tier that it would need", t.Name, needed)
	case needed > t.verdict.Tier:
		return nil, tiers.Errorf(tiers.TierUnavailable,
			"the call asks for the %s tier or a stronger one, itself or by its caller's floor, and this host has none; %q did not run", needed, t.Name)
	default:
		return nil, tiers.Errorf(tiers.TierUnavailable,
			"tool %q needs the %s tier, which this host does not have; toolhost explain says why, and toolhost doctor what is missing",
			t.Name, needed)
	}
}

// runnerAt returns the site's runner. Calls that arrive together share one
// load, which goes on for the next call even if they all give up.
func (h *Host) runnerAt(ctx context.Context, s *site, deadline time.Time) (tiers.Runner, error) {
	if l := s.load.Load(); l != nil && l.finished() && l.err == nil {
		return l.runner, nil
	}
	l := h.startLoad(s)
	if !deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	select {
	case <-l.done:
	case <-ctx.Done():
		return nil, notStarted(ctx.Err(), s.tool.Name)
	}
	if errors.Is(l.err, tiers.TierUnavailable) && s.hasStandIn() {
		return nil, errTryStronger
	}
	return l.runner, l.err
}

func (h *Host) startLoad(s *site) *load {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.load.Load()
	if l != nil && (!l.finished() || l.err == nil || l.failureStands()) {
		return l
	}
	l = &load{done: make(chan struct{})}
	s.load.Store(l)
	s.tool.loads.Go(func() {
		defer func() {
			l.ended = time.Now()
			close(l.done)
		}()
		defer h.contain(&l.err, s.tool.Name)
		defer time.AfterFunc(slowLoad, func() {
			h.config.Logger.Info("still loading; compiled code is cached for next time", "tool", s.tool.Name, "tier", s.lane.level.String())
		}).Stop()
		l.runner, l.err = h.loadSite(s)
	})
	return l
}

func (l *load) finished() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}
