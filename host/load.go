package host

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/toolhost/toolhost/manifests"
)

// A candidate is one tool's folder on its way into a catalog.
type candidate struct {
	folder string
	name   string
	source *manifests.Tool
	err    error // why the folder, as it now is, cannot be served
	tool   *tool // what will be served for it, if anything

	approved bool
	// held means that source is the last approved version, and not what is in the folder. Problem is then that one's error.
	held    bool
	problem error
}

// Load makes the host serve the tools in dir, which is a tool's folder or a
// folder of them, and no others. Call it again to reload: unchanged tools are
// left alone, and calls in progress finish on the version that they began with.
//
// It reads the policy and the lock again too. If a tool's folder has changed to
// something that is not approved, the approved version goes on being served.
//
// The error joins one for each broken tool. The others are served all the
// same, and so is the last good version of a broken tool, policy or lock. If
// dir cannot be read, or ctx ends, nothing but the policy changes.
func (h *Host) Load(ctx context.Context, dir string) error {
	h.loading.Lock()
	defer h.loading.Unlock()
	if h.catalog.Load().closed {
		return errors.New("host: Load after Close")
	}
	policyErr := h.reloadPolicy()
	r, lockErr := h.withLock(dir)
	if r == nil {
		return errors.Join(policyErr, lockErr)
	}
	return errors.Join(policyErr, lockErr, h.loadTools(ctx, dir, r))
}

func (h *Host) loadTools(ctx context.Context, dir string, r *rules) error {
	current := h.catalog.Load()
	folders, findErr := manifests.Find(dir)
	if findErr != nil && !errors.Is(findErr, manifests.ErrNoTools) {
		return findErr
	}
	candidates := make([]*candidate, len(folders))
	for i, folder := range folders {
		candidates[i] = &candidate{folder: folder}
	}
	inParallel(candidates, h.read)
	h.holdApproved(r, candidates, current)
	refuseDuplicates(candidates)
	inParallel(candidates, func(c *candidate) {
		if c.err == nil {
			c.tool, c.err = h.prepare(ctx, r, c.source, current.byName[c.name])
		}
	})
	next, problems := h.assemble(ctx, r, candidates, current)
	if err := ctx.Err(); err != nil {
		for name, t := range next.byName {
			if current.byName[name] != t {
				t.release()
			}
		}
		return err
	}
	h.rules.Store(r)
	h.install(next)
	h.logChanges(current, next)
	h.warnOfStrayNames(r.Policy, next)
	return errors.Join(findErr, problems)
}

func inParallel(candidates []*candidate, do func(*candidate)) {
	var group errgroup.Group
	group.SetLimit(2 * runtime.GOMAXPROCS(0))
	for _, c := range candidates {
		group.Go(func() error {
			do(c)
			return nil
		})
	}
	_ = group.Wait()
}

func (h *Host) read(c *candidate) {
	defer h.contain(&c.err, c.folder)
	if c.source, c.err = h.config.Reader.ReadTool(c.folder); c.err == nil {
		c.name = c.source.Name
	} else if m, err := h.config.Reader.Read(c.folder); err == nil {
		c.name = m.Name
	}
}

func refuseDuplicates(candidates []*candidate) {
	byName := map[string][]*candidate{}
	for _, c := range candidates {
		if c.err == nil {
			byName[c.name] = append(byName[c.name], c)
		}
	}
	for name, rivals := range byName {
		if len(rivals) == 1 {
			continue
		}
		var paths []string
		for _, c := range rivals {
			paths = append(paths, c.source.Path)
		}
		err := fmt.Errorf("%s share the name %q; give each tool its own", strings.Join(paths, " and "), name)
		// Copying a name must not take an approved tool down.
		winner := slices.IndexFunc(rivals, func(c *candidate) bool { return c.approved })
		for i, c := range rivals {
			if i != winner {
				c.err = err
			}
		}
	}
}

// prepare returns a tool for source: previous, if neither it nor its placement has changed.
func (h *Host) prepare(ctx context.Context, r *rules, source *manifests.Tool, previous *tool) (_ *tool, err error) {
	defer h.contain(&err, source.Name)
	v := h.place(r, source, time.Now())
	if previous != nil && reflect.DeepEqual(previous.source, source) && previous.has(v) && !previous.stale(ctx) {
		return previous, nil
	}
	return h.newTool(ctx, source, v)
}

// assemble builds a catalog of the good candidates and the last good versions of the others.
func (h *Host) assemble(ctx context.Context, r *rules, candidates []*candidate, current *catalog) (*catalog, error) {
	next := &catalog{byName: map[string]*tool{}, byFolder: map[string]*tool{}, broken: map[string]error{}, held: map[string]bool{}}
	add := func(folder string, t *tool) { next.byName[t.Name], next.byFolder[folder] = t, t }
	var problems []error
	for _, c := range candidates {
		if c.err == nil {
			add(c.folder, c.tool)
		}
		if problems = append(problems, c.problem); c.err == nil && c.held {
			next.held[c.name] = true
			h.config.Logger.Warn("the folder has changed and is not approved; serving the last approved version",
				"tool", c.name, "folder", c.folder, "version", c.tool.Version, "digest", c.tool.Digest)
		}
	}
	reported := map[string]bool{}
	for _, c := range candidates {
		if c.err == nil {
			continue
		}
		if !reported[c.err.Error()] {
			problems, reported[c.err.Error()] = append(problems, c.err), true
		}
		if c.name == "" {
			c.name = filepath.Base(c.folder) // the best guess at what callers will ask for
		}
		next.broken[c.name] = c.err
		last := current.byFolder[c.folder]
		if last == nil || next.byName[last.Name] != nil {
			continue
		}
		// It is placed afresh: what was allowed at the last load may not be now.
		if t, err := h.prepare(ctx, r, last.source, last); err == nil {
			add(c.folder, t)
			h.config.Logger.Warn("serving the last good version", "tool", t.Name, "version", t.Version, "digest", t.Digest)
		}
	}
	return next, errors.Join(problems...)
}

func (h *Host) logChanges(before, after *catalog) {
	for name, t := range after.byName {
		if before.byName[name] == t {
			continue
		}
		v := t.verdict
		h.config.Logger.Info("loaded", "tool", name, "version", t.Version, "tier", v.Tier.String(), "review", string(v.State))
		if !v.State.Reviewed() {
			h.config.Logger.Warn("tool is unreviewed", "tool", name, "tier", v.Tier.String(), "reason", v.Detail)
		}
		for _, note := range v.Notes {
			h.config.Logger.Warn(note, "tool", name)
		}
	}
	for name := range before.byName {
		if after.byName[name] == nil {
			h.config.Logger.Info("removed", "tool", name)
		}
	}
}
