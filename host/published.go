package host

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/schema"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// A Release is a tool that a registry publishes. It is placed and listed by its
// pin alone, and its code is fetched when it is first needed.
type Release struct {
	// ID is the same for two releases only if their Pin and Fetch are.
	ID  string
	Pin lockfile.Pin
	// Approval is its entry in a lock, or nil. Its manifest's word is never taken.
	Approval *lockfile.Entry
	// Fetch returns the tool with its code, which must match Pin. If it fails
	// with [tiers.Busy], the next call tries again.
	Fetch func(context.Context) (*manifests.Tool, error)
}

// A Staged is a release on its way into service. It must end in [Host.Swap] or [Staged.Discard].
type Staged struct {
	release *Release
	tool    *tool
}

// published is the registry's part of a catalog. A folder's tool hides one of its name.
type published struct {
	served  map[string]Staged
	refused map[string]*tiers.Error
}

// Stage places a release and compiles its schemas. It fetches and loads nothing.
func (h *Host) Stage(r *Release) (_ Staged, err error) {
	defer h.contain(&err, r.Pin.Name)
	source := &manifests.Tool{Manifest: r.Pin.Manifest, Digest: r.Pin.Code, ImageDigest: r.Pin.ImageDigest, Imports: r.Pin.Imports}
	input, err := schema.Compile(callersInputSchema(&source.Manifest))
	if err != nil {
		return Staged{}, fmt.Errorf("input_schema: %w", err)
	}
	output, err := schema.Compile(source.OutputSchema)
	if err != nil {
		return Staged{}, fmt.Errorf("output_schema: %w", err)
	}
	return h.assembleRelease(r, source, h.placeRelease(r, source), input, output), nil
}

func (h *Host) placeRelease(r *Release, source *manifests.Tool) *verdict {
	own := *h.rules.Load()
	own.Lock, own.TrustManifests = lockfile.Lock{source.Name: r.Approval}, false
	return h.place(&own, source, time.Now())
}

func (h *Host) assembleRelease(r *Release, source *manifests.Tool, v *verdict, input, output *schema.Schema) Staged {
	first := h.assembleTool(source, v, input, output)
	for t := first; t != nil; t = t.next {
		t.fetch = r.Fetch
	}
	return Staged{r, first}
}

// Warm fetches, verifies and loads a release in the weakest tier that may serve
// it. If none here may, the error is [tiers.TierUnavailable] or [tiers.Denied].
func (h *Host) Warm(ctx context.Context, staged Staged) error {
	t := staged.tool.current()
	s, err := t.siteFor(0)
	for err == nil {
		s.calls.Add(1)
		if last := h.catalog.Load().byName[t.Name]; last != nil {
			s.used.Store(last.current().lastUsed())
		}
		_, err = h.runnerAt(ctx, s, time.Time{})
		if s.calls.Add(-1); !errors.Is(err, errTryStronger) {
			break
		}
		s, err = t.siteFor(s.lane.level + 1)
	}
	return err
}

// Narrows reports whether a release is unreviewed, or needs a stronger tier than the tool that is served in its name.
func (h *Host) Narrows(staged Staged) bool {
	v, served := staged.tool.current().verdict, h.catalog.Load().byName[staged.tool.Name]
	return !v.State.Reviewed() || served != nil && v.Tier > served.current().verdict.Tier
}

// Discard frees a release that will not be served.
func (s Staged) Discard() { s.tool.release() }

// Swap changes the published tools in one step, and fails no call: those in progress
// finish on the version that they began with. It serves the staged releases, and
// answers each refused name with its error or, for nil, forgets the name.
func (h *Host) Swap(serve []Staged, refuse map[string]*tiers.Error) {
	h.loading.Lock()
	defer h.loading.Unlock()
	h.swap(serve, refuse)
}

func (h *Host) swap(serve []Staged, refuse map[string]*tiers.Error) {
	current := h.catalog.Load()
	if current.closed {
		for _, s := range serve {
			s.Discard()
		}
		return
	}
	p := &published{served: map[string]Staged{}, refused: map[string]*tiers.Error{}}
	if current.published != nil {
		p.served, p.refused = maps.Clone(current.published.served), maps.Clone(current.published.refused)
	}
	for name, refusal := range refuse {
		delete(p.served, name)
		if p.refused[name] = refusal; refusal == nil {
			delete(p.refused, name)
		}
	}
	for _, s := range serve {
		// The policy may have changed while it warmed.
		if again := h.placeReleaseAgain(s); again.tool != s.tool {
			s.Discard()
			s = again
		}
		name := s.tool.Name
		if last := p.served[name]; last.tool != nil && last.release.ID == s.release.ID && last.tool.has(s.tool.verdict) && !s.tool.loaded() {
			s.Discard()
			s.tool = last.tool
		} else if last.tool != nil && last.tool.loaded() && !s.tool.loaded() {
			h.startLoading(s.tool)
		}
		p.served[name] = s
		delete(p.refused, name)
	}
	next := &catalog{byName: map[string]*tool{}, byFolder: current.byFolder, broken: current.broken, held: current.held, published: p}
	for _, t := range current.byFolder {
		next.byName[t.Name] = t
	}
	h.install(next)
	for _, s := range serve {
		if name := s.release.Pin.Name; next.byName[name] != p.served[name].tool {
			h.config.Logger.Warn("a published tool is not served, as the folder has one of its name", "tool", name)
		}
	}
}

// placeReleaseAgain returns s, or a copy with a tool of its own if the decision on it has changed.
func (h *Host) placeReleaseAgain(s Staged) Staged {
	t := s.tool
	v := h.placeRelease(s.release, t.source)
	if t.has(v) {
		return s
	}
	again := h.assembleRelease(s.release, t.source, v, t.input, t.output)
	if t.loaded() {
		h.startLoading(again.tool)
	}
	return again
}

// placeReleasesAgain is the published part of [Host.placeAgain].
func (h *Host) placeReleasesAgain(p *published) *published {
	if p == nil {
		return nil
	}
	next := &published{served: make(map[string]Staged, len(p.served)), refused: p.refused}
	for name, s := range p.served {
		next.served[name] = h.placeReleaseAgain(s)
	}
	return next
}

// Reload is [Host.Load] for a host that has no folder: it reads the policy again.
func (h *Host) Reload(ctx context.Context) error {
	h.loading.Lock()
	defer h.loading.Unlock()
	if h.catalog.Load().closed {
		return errors.New("host: Reload after Close")
	}
	err := h.reloadPolicy()
	if p := h.catalog.Load().published; p != nil {
		var renewed []Staged
		for _, s := range p.served {
			if t := s.tool; t.stale(ctx) {
				release := *s.release
				release.ID += "+" // or the swap would keep the tool that it has
				renewed = append(renewed, h.assembleRelease(&release, t.source, t.verdict, t.input, t.output))
			}
		}
		h.swap(renewed, nil)
	}
	return err
}

// TrustsUnsigned reports whether the policy names no reviewers, so that any approval counts.
func (h *Host) TrustsUnsigned() bool { return len(h.rules.Load().Policy.Reviewers) == 0 }

// Reader returns the ceilings on what a tool's folder may hold.
func (h *Host) Reader() manifests.Reader { return h.config.Reader }

func (t *tool) loaded() bool {
	return slices.ContainsFunc(t.sites, func(s *site) bool { return s.ready() })
}

func (t *tool) lastUsed() (last int64) {
	for _, s := range t.sites {
		last = max(last, s.used.Load())
	}
	return last
}

// adopt adds the published tools to a catalog that has only a folder's.
func (c *catalog) adopt(current *catalog) {
	if c.published == nil && !c.closed {
		c.published = current.published
	}
	if c.published == nil {
		return
	}
	for name, s := range c.published.served {
		if c.byName[name] == nil {
			c.byName[name] = s.tool
		}
	}
}

// releaseDropped releases the tools of c that next does not hold.
func (c *catalog) releaseDropped(next *catalog) {
	for _, t := range c.byFolder {
		if next.byName[t.Name] != t {
			t.release()
		}
	}
	if c.published == nil {
		return
	}
	for name, s := range c.published.served {
		if next.published == nil || next.published.served[name].tool != s.tool {
			s.tool.release()
		}
	}
}
