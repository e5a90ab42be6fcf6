package host

import (
	"encoding/json"
	"hash/fnv"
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
	held     map[string]bool  // by name: the folder has changed, and this is its last approved version
	closed   bool

	published   *published // nil if there is no registry
	fingerprint uint64
}

// A Listing describes a tool that is served.
type Listing struct {
	Name, Version, Description string
	// Digest is that of its code.
	Digest string
	// Profile holds its manifest and imports.
	Profile *Profile
	// InputSchema and OutputSchema are nil for none.
	InputSchema, OutputSchema json.RawMessage
	// Tier is the weakest tier that the tool may run in, and Reasons is why.
	Tier    manifests.Tier
	Reasons []manifests.Reason
	// Review is "approved", "trusted", "unreviewed", "expired" or "revoked". ReviewDetail says by whom, or why.
	Review, ReviewDetail string
	// Notes says what the tool asks for and does not get, and Refusal, if not empty, why every call of it fails.
	Notes   []string
	Refusal string
	// Timeout is how long one call may run.
	Timeout time.Duration
	// ReadOnly means that its grants let it change nothing outside its call, and OpenWorld that it can reach a network.
	ReadOnly, OpenWorld bool
	// Idempotent means that a call is safe to run twice, and FilesOut that the result has "files".
	Idempotent, FilesOut bool
}

// List returns the tools, sorted by name. Broken ones are left out.
func (h *Host) List() []Listing {
	c := h.catalog.Load()
	tools := c.byName
	list := make([]Listing, 0, len(tools))
	for _, name := range slices.Sorted(maps.Keys(tools)) {
		list = append(list, c.listing(tools[name].current()))
	}
	return list
}

// Lookup returns one tool's entry in [Host.List].
func (h *Host) Lookup(name string) (Listing, bool) {
	c := h.catalog.Load()
	t := c.byName[name]
	if t == nil {
		return Listing{}, false
	}
	return c.listing(t.current()), true
}

func (c *catalog) listing(t *tool) Listing {
	listing := Listing{
		Name: t.Name, Version: t.Version, Description: t.Description, Digest: t.Digest, Profile: t.profile,
		InputSchema: slices.Clone(t.listedInput), OutputSchema: slices.Clone(t.listedOutput),
		Tier: t.verdict.Tier, Reasons: slices.Clone(t.verdict.Reasons),
		Review: string(t.verdict.State), ReviewDetail: t.verdict.Detail, Notes: slices.Clone(t.verdict.Notes),
		Timeout: t.Limits.Timeout,
	}
	listing.describeEffects(&t.Manifest)
	if c.held[t.Name] {
		listing.Notes = append(listing.Notes, "its folder has changed, and this is the last approved version")
	}
	if t.verdict.refusal != nil {
		listing.Refusal = t.verdict.refusal.Message
	}
	return listing
}

// Fingerprint is the same for hosts that serve the same names and versions.
func (h *Host) Fingerprint() uint64 { return h.catalog.Load().fingerprint }

// install makes next the catalog, and retires the tools that it drops.
func (h *Host) install(next *catalog) {
	next.adopt(h.catalog.Load())
	for name, t := range next.byName {
		sum := fnv.New64a()
		_, _ = sum.Write([]byte(name + " " + t.Version))
		next.fingerprint += sum.Sum64()
	}
	h.scheduleExpiry(next)
	h.catalog.Swap(next).releaseDropped(next)
}

// acquire returns the named tool, which the caller must release.
func (h *Host) acquire(name, caller string) (*tool, error) {
	for {
		c := h.catalog.Load()
		t := c.byName[name]
		if t == nil {
			return nil, c.missing(name, func(other string) bool { return h.Shows(caller, other) })
		}
		if t = t.current(); t.acquire() {
			return t, nil
		}
	}
}

// missing suggests only a name that the caller is shown.
func (c *catalog) missing(name string, shown func(string) bool) *tiers.Error {
	if c.closed {
		return tiers.Errorf(tiers.Busy, "this host is shutting down; %.64q did not run, so try again", name)
	}
	if err := c.broken[name]; err != nil {
		return tiers.Errorf(tiers.Internal, "tool %q is broken, and its author must mend it: %v", name, err)
	}
	if c.published != nil && c.published.refused[name] != nil {
		return c.published.refused[name]
	}
	names := slices.DeleteFunc(slices.Collect(maps.Keys(c.byName)), func(other string) bool { return !shown(other) })
	if meant, ok := nearest.Name(name, names); ok {
		return tiers.Errorf(tiers.UnknownTool, "no tool is named %.64q; did you mean %q?", name, meant)
	}
	return tiers.Errorf(tiers.UnknownTool, "no tool is named %.64q; list the tools to see their names", name)
}
