package host

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/toolhost/toolhost/internal/nearest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// A catalog is the tools being served. It never changes: a reload swaps in another.
type catalog struct {
	byName   map[string]*tool
	byFolder map[string]*tool
	broken   map[string]error // by name
	closed   bool
}

// A Listing describes a tool that is served.
type Listing struct {
	Name, Version, Description string
	// InputSchema and OutputSchema are nil for none.
	InputSchema, OutputSchema json.RawMessage
	// Tier is the weakest tier that the tool may run in, and Reasons is why.
	Tier    manifests.Tier
	Reasons []manifests.Reason
	// Timeout is how long one call may run.
	Timeout time.Duration
}

// List returns the tools, sorted by name. Broken ones are left out.
func (h *Host) List() []Listing {
	tools := h.catalog.Load().byName
	list := make([]Listing, 0, len(tools))
	for _, name := range slices.Sorted(maps.Keys(tools)) {
		t := tools[name]
		list = append(list, Listing{
			Name: name, Version: t.Version, Description: t.Description,
			InputSchema: slices.Clone(t.listedInput), OutputSchema: slices.Clone(t.listedOutput),
			Tier: t.placement.Tier, Reasons: slices.Clone(t.placement.Reasons),
			Timeout: t.Limits.Timeout,
		})
	}
	return list
}

// install makes next the catalog, and retires the tools that it drops.
func (h *Host) install(next *catalog) {
	for name, t := range h.catalog.Swap(next).byName {
		if next.byName[name] != t {
			t.release()
		}
	}
}

// acquire returns the named tool, which the caller must release.
func (h *Host) acquire(name string) (*tool, error) {
	for {
		c := h.catalog.Load()
		t := c.byName[name]
		if t == nil {
			return nil, c.missing(name)
		}
		if t.acquire() {
			return t, nil
		}
	}
}

func (c *catalog) missing(name string) *tiers.Error {
	if c.closed {
		return tiers.Errorf(tiers.Busy, "this host is shutting down; %.64q did not run, so try again", name)
	}
	if err := c.broken[name]; err != nil {
		return tiers.Errorf(tiers.Internal, "tool %q is broken, and its author must mend it: %v", name, err)
	}
	if meant, ok := nearest.Name(name, slices.Collect(maps.Keys(c.byName))); ok {
		return tiers.Errorf(tiers.UnknownTool, "no tool is named %.64q; did you mean %q?", name, meant)
	}
	return tiers.Errorf(tiers.UnknownTool, "no tool is named %.64q; list the tools to see their names", name)
}
