package host

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"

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
}

// Load makes the host serve the tools in dir, which is a tool's folder or a
// folder of them, and no others. Call it again to reload: unchanged tools are
// left alone, and calls in progress finish on the version that they began with.
//
// The error joins one for each broken tool. The others are served all the
// same, and so is the last good version of a broken one. If dir cannot be
// read, or ctx ends, nothing changes.
func (h *Host) Load(ctx context.Context, dir string) error {
	h.loading.Lock()
	defer h.loading.Unlock()
	current := h.catalog.Load()
	if current.closed {
		return errors.New("host: Load after Close")
	}
	folders, findErr := manifests.Find(dir)
	if findErr != nil && !errors.Is(findErr, manifests.ErrNoTools) {
		return findErr
	}
	candidates := make([]*candidate, len(folders))
	for i, folder := range folders {
		candidates[i] = &candidate{folder: folder}
	}
	inParallel(candidates, h.read)
	refuseDuplicates(candidates)
	inParallel(candidates, func(c *candidate) {
		if c.err == nil {
			c.tool, c.err = h.prepare(ctx, c.source, current.byName[c.name])
		}
	})
	next, problems := h.assemble(ctx, candidates, current)
	if err := ctx.Err(); err != nil {
		for name, t := range next.byName {
			if current.byName[name] != t {
				t.release()
			}
		}
		return err
	}
	h.install(next)
	h.logChanges(current, next)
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
		for _, c := range rivals {
			c.err = err
		}
	}
}

// prepare returns a tool for source: previous, if neither it nor its placement has changed.
func (h *Host) prepare(ctx context.Context, source *manifests.Tool, previous *tool) (_ *tool, err error) {
	defer h.contain(&err, source.Name)
	p, err := h.place(source)
	if err != nil {
		return nil, err
	}
	if previous != nil && reflect.DeepEqual(previous.source, source) && reflect.DeepEqual(previous.placement, p) {
		return previous, nil
	}
	return h.newTool(ctx, source, p)
}

// assemble builds a catalog of the good candidates and the last good versions of the others.
func (h *Host) assemble(ctx context.Context, candidates []*candidate, current *catalog) (*catalog, error) {
	next := &catalog{byName: map[string]*tool{}, byFolder: map[string]*tool{}, broken: map[string]error{}}
	add := func(folder string, t *tool) { next.byName[t.Name], next.byFolder[folder] = t, t }
	for _, c := range candidates {
		if c.err == nil {
			add(c.folder, c.tool)
		}
	}
	var problems []error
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
		if t, err := h.prepare(ctx, last.source, last); err == nil {
			add(c.folder, t)
			h.config.Logger.Warn("serving the last good version", "tool", t.Name, "version", t.Version, "digest", t.Digest)
		}
	}
	return next, errors.Join(problems...)
}

func (h *Host) logChanges(before, after *catalog) {
	for name, t := range after.byName {
		if before.byName[name] != t {
			h.config.Logger.Info("loaded", "tool", name, "version", t.Version, "tier", t.placement.Tier.String())
		}
	}
	for name := range before.byName {
		if after.byName[name] == nil {
			h.config.Logger.Info("removed", "tool", name)
		}
	}
}
