package host

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/nearest"
	"github.com/toolhost/toolhost/internal/placement"
	"github.com/toolhost/toolhost/internal/policy"
)

// rules is the last good policy and lock. It never changes: a reload swaps in another.
type rules struct {
	placement.Rules
	// lockPath is the file that Lock came from, or "" if there was none.
	lockPath string
}

func (c *Config) readPolicy() (*policy.Policy, error) {
	p, err := policy.Read(c.Policy)
	if err == nil {
		p.Floor = max(p.Floor, c.MinTier)
	}
	return p, err
}

func (c *Config) adoptCeilings(ceilings policy.Ceilings) {
	c.MaxInput = cmp.Or(int(ceilings.Input), c.MaxInput)
	c.MaxOutput = cmp.Or(int(ceilings.Output), c.MaxOutput)
	c.MaxDepth = cmp.Or(ceilings.JSONDepth, c.MaxDepth)
	c.MaxLog = cmp.Or(int(ceilings.Log), c.MaxLog)
	c.MaxFiles = cmp.Or(ceilings.Files, c.MaxFiles)
	c.Reader.MaxManifest = cmp.Or(ceilings.Manifest, c.Reader.MaxManifest)
	c.Reader.MaxModule = cmp.Or(ceilings.Module, c.Reader.MaxModule)
	c.Reader.MaxFolder = cmp.Or(ceilings.Folder, c.Reader.MaxFolder)
}

// reloadPolicy applies the policy to the tools being served before any folder
// is read, so that nothing an author writes can block or delay a floor or a revocation.
func (h *Host) reloadPolicy() error {
	p, err := h.config.readPolicy()
	if err != nil {
		return fmt.Errorf("%w (the last good policy stays in force)", err)
	}
	r := *h.rules.Load()
	if p.Ceilings != r.Policy.Ceilings || !maps.Equal(p.Mounts, r.Policy.Mounts) {
		h.config.Logger.Warn("the policy's ceilings and the folders of its mounts change only at a restart")
	}
	r.Policy = p
	h.broker.SetPolicy(p)
	h.rules.Store(&r)
	h.placeAgain()
	return nil
}

// withLock returns the rules with dir's lock. After an error they hold its last good version, or are nil if it has none.
func (h *Host) withLock(dir string) (*rules, error) {
	r := *h.rules.Load()
	path := h.config.Lock
	if path == "" {
		path = lockfile.Locate(dir)
	}
	lock, err := lockfile.Read(path)
	switch {
	case err == nil:
		r.Lock, r.lockPath = lock, path
	case r.lockPath == path:
		return &r, fmt.Errorf("%w (the last good lock stays in force)", err)
	case lockfile.IsAbsent(path) && h.config.Lock == "":
		r.Lock, r.lockPath = nil, ""
	case h.config.TrustManifests:
		h.config.Logger.Warn("no third-party tool counts as approved", "error", err)
		r.Lock, r.lockPath = nil, ""
	default:
		return nil, err
	}
	return &r, nil
}

// placeAgain decides afresh on the tools being served. It reads no folder and waits for no tier.
func (h *Host) placeAgain() {
	current, r, now := h.catalog.Load(), h.rules.Load(), time.Now()
	next := &catalog{byName: map[string]*tool{}, byFolder: map[string]*tool{}, broken: current.broken, held: current.held}
	for folder, t := range current.byFolder {
		if v := h.place(r, t.source, now); !t.has(v) {
			t = h.assembleTool(t.source, v, t.input, t.output)
			h.startLoading(t)
		}
		next.byName[t.Name], next.byFolder[folder] = t, t
	}
	next.published = h.placeReleasesAgain(current.published)
	h.install(next)
	h.logChanges(current, next)
}

// scheduleExpiry arranges to free and log what the next expiry ends. Calls do not depend on it: see [tool.current].
func (h *Host) scheduleExpiry(c *catalog) {
	if h.expiry != nil {
		h.expiry.Stop()
	}
	var first time.Time
	for _, t := range c.byName {
		if until := t.verdict.Until; !until.IsZero() && (first.IsZero() || until.Before(first)) {
			first = until
		}
	}
	if first.IsZero() {
		return
	}
	h.expiry = time.AfterFunc(time.Until(first), func() {
		h.loading.Lock()
		defer h.loading.Unlock()
		if h.catalog.Load() == c {
			h.placeAgain()
		}
	})
}

// holdApproved swaps in the version being served for each folder that changed to something not approved.
func (h *Host) holdApproved(r *rules, candidates []*candidate, current *catalog) {
	now := time.Now()
	present := map[string]bool{}
	for _, c := range candidates {
		present[c.folder] = true
	}
	moved := map[string]*tool{}
	for folder, t := range current.byFolder {
		if !present[folder] {
			moved[t.Name] = t
		}
	}
	for _, c := range candidates {
		last := cmp.Or(current.byFolder[c.folder], moved[c.name])
		c.approved = c.err == nil && h.place(r, c.source, now).State == placement.Approved
		if c.approved || r.TrustManifests || last == nil || h.place(r, last.source, now).State != placement.Approved {
			continue
		}
		c.problem, c.err = c.err, nil
		c.source, c.name, c.approved, c.held = last.source, last.Name, true, true
	}
}

// warnOfStrayNames points out a rule that applies to nothing, as a misspelt name would.
func (h *Host) warnOfStrayNames(p *policy.Policy, c *catalog) {
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(p.ToolFloors)), maps.Keys(p.Revoked.Exceptions)) {
		if c.byName[name] != nil || c.broken[name] != nil {
			continue
		}
		meant, _ := nearest.Name(name, slices.Collect(maps.Keys(c.byName)))
		h.config.Logger.Warn("the policy names a tool that is not here", "tool", name, "nearest", meant)
	}
}
