// Package changes puts the difference between two versions of a tool into
// words. Where it cannot tell that a change grants nothing more, it says that it widens.
package changes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/manifests"
)

// An Effect is what a change does to what a tool may do.
type Effect int

// The effects, in the order that a reviewer should read them.
const (
	Widens Effect = iota
	Narrows
	Neither
)

func (e Effect) String() string { return [...]string{"widens", "narrows", "neither"}[e] }

// MarshalText returns the effect's name.
func (e Effect) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// A Change is one difference. Its text is one line with no hidden characters.
type Change struct {
	Effect Effect `json:"effect"`
	Text   string `json:"text"`
}

// A List is the changes to one tool.
type List []Change

// Addf adds a change.
func (l *List) Addf(effect Effect, format string, args ...any) {
	*l = append(*l, Change{effect, plaintext.Line(fmt.Sprintf(format, args...))})
}

// Sort puts widening first, and otherwise keeps the order.
func (l List) Sort() {
	slices.SortStableFunc(l, func(a, b Change) int { return cmp.Compare(a.Effect, b.Effect) })
}

func widensIf(more bool) Effect {
	if more {
		return Widens
	}
	return Narrows
}

// Tier adds a change of tier. A weaker one widens.
func (l *List) Tier(before, after manifests.Tier) {
	if before != after {
		l.Addf(widensIf(after < before), "tier %s -> %s", before, after)
	}
}

// Renamed adds a change of name. It widens, as a policy's rules for a tool go by its name.
func (l *List) Renamed(from string) {
	l.Addf(Widens, "renamed from %s, and so out of any policy's rules for that name", from)
}

// Pins adds every difference between two pins but their names.
func (l *List) Pins(before, after *lockfile.Pin) {
	l.trust(before.Trust, after.Trust)
	l.grants(&before.Manifest, &after.Manifest)
	l.Imports(before.Imports, after.Imports)
	l.limits(before.Limits, after.Limits)
	l.run(before, after)
	l.schema("input schema", before.InputSchema, after.InputSchema)
	l.schema("output schema", before.OutputSchema, after.OutputSchema)
	if before.Deterministic != after.Deterministic {
		l.Addf(widensIf(before.Deterministic), "%s the real clock and randomness (deterministic %t -> %t)",
			nowOrNoLonger(before.Deterministic, "sees"), before.Deterministic, after.Deterministic)
	}
	// Where there is no egress it is implied, and so no change of its own.
	implied := func(p *lockfile.Pin) bool { return len(p.Grants.Egress) == 0 && p.Run.Plugin == "" }
	if before.Idempotent != after.Idempotent && !implied(before) && !implied(after) {
		l.Addf(widensIf(after.Idempotent), "may %s be run twice for one call (idempotent)", strings.TrimSpace(nowOrNoLonger(after.Idempotent, "")))
	}
	if before.Tier != after.Tier {
		l.Addf(widensIf(after.Tier < before.Tier), "the manifest's own floor %s -> %s", orNone(before.Tier.String()), orNone(after.Tier.String()))
	}
	if before.Description != after.Description {
		l.Addf(Neither, "description %s -> %s", plaintext.Quote(before.Description), plaintext.Quote(after.Description))
	}
	if before.Version != after.Version {
		l.Addf(Neither, "version %s -> %s", orNone(before.Version), orNone(after.Version))
	}
	if before.Budget != after.Budget {
		l.Addf(Neither, "budget %s -> %s", budget(before.Budget), budget(after.Budget))
	}
}

// NewTool adds all that a tool with no earlier version may do.
func (l *List) NewTool(pin *lockfile.Pin, tier manifests.Tier) {
	l.Addf(Widens, "new %s tool in the %s tier, which runs %s (%s)", pin.Trust.Source(), tier, program(pin.Run), Short(pin.Code))
	if pin.Trust.RunsUntrustedCode {
		l.Addf(Widens, "runs untrusted code")
	}
	if pin.Trust.HighStakes {
		l.Addf(Neither, "handles high-stakes data")
	}
	l.grants(&manifests.Manifest{}, &pin.Manifest)
	if len(pin.Imports) > 0 {
		names := make([]string, len(pin.Imports))
		for i, name := range pin.Imports {
			names[i] = importName(name)
		}
		l.Addf(Widens, "imports %s", strings.Join(names, ", "))
	}
	if pin.Run.Image != "" {
		l.Addf(Widens, "runs on the image %s", image(pin))
	}
	if pin.Idempotent && len(pin.Grants.Egress) > 0 {
		l.Addf(Widens, "may be run twice for one call (idempotent)")
	}
	var limits List
	limits.limits(manifests.DefaultLimits(), pin.Limits)
	for _, change := range limits {
		l.Addf(change.Effect, "against the default, %s", change.Text)
	}
	if pin.Description != "" {
		l.Addf(Neither, "description %s", plaintext.Quote(pin.Description))
	}
	if pin.InputSchema != nil {
		l.Addf(Neither, "input schema %s", pin.InputSchema)
	}
	if pin.OutputSchema != nil {
		l.Addf(Neither, "output schema %s", pin.OutputSchema)
	}
}

// trust counts every answer that claims less risk as widening, since each one holds a tier up.
func (l *List) trust(before, after manifests.Trust) {
	if before.RunsUntrustedCode != after.RunsUntrustedCode {
		if after.RunsUntrustedCode {
			l.Addf(Widens, "now runs untrusted code")
		} else {
			l.Addf(Widens, "now claims that it runs no untrusted code")
		}
	}
	effect := func(claimsLess bool) Effect {
		if claimsLess {
			return Widens
		}
		return Neither
	}
	if before.HighStakes != after.HighStakes {
		l.Addf(effect(before.HighStakes), "data %s -> %s", before.Data(), after.Data())
	}
	if before.ThirdParty != after.ThirdParty {
		l.Addf(effect(before.ThirdParty), "source %s -> %s", before.Source(), after.Source())
	}
}

func (l *List) grants(before, after *manifests.Manifest) {
	l.egress(before.Grants.Egress, after.Grants.Egress)
	if was, is := before.Grants.Filesystem, after.Grants.Filesystem; was != is {
		l.Addf(widensIf(is > was), "filesystem %s -> %s", was, is)
	}
	l.set(before.Grants.Mounts, after.Grants.Mounts, func(name string) string { return "reads the mount " + name })
	l.set(before.Files.In, after.Files.In, func(name string) string { return "takes a file in " + plaintext.Quote(name) })
	if before.Files.Out != after.Files.Out {
		l.Addf(widensIf(after.Files.Out), "%s files", nowOrNoLonger(after.Files.Out, "returns"))
	}
}

// Imports adds the difference between two lists of "module.name".
func (l *List) Imports(before, after []string) {
	l.set(before, after, func(name string) string { return "imports " + importName(name) })
}

// importName drops the one module's name that everybody knows. Any other has a dot left in it.
func importName(name string) string {
	if short, ok := strings.CutPrefix(name, "wasi_snapshot_preview1."); ok && !strings.Contains(short, ".") {
		return short
	}
	return name
}

func (l *List) set(before, after []string, ability func(string) string) {
	for _, item := range without(after, before) {
		l.Addf(Widens, "now %s", ability(item))
	}
	for _, item := range without(before, after) {
		l.Addf(Narrows, "no longer %s", ability(item))
	}
}

func without(items, drop []string) []string {
	dropped := make(map[string]bool, len(drop))
	for _, item := range drop {
		dropped[item] = true
	}
	return slices.DeleteFunc(slices.Clone(items), func(item string) bool { return dropped[item] })
}

func (l *List) limits(before, after manifests.Limits) {
	limit(l, "fuel", before.Fuel, after.Fuel, show)
	limit(l, "memory", before.Memory, after.Memory, units.Size)
	limit(l, "timeout", before.Timeout, after.Timeout, show)
	limit(l, "output", before.Output, after.Output, units.Size)
	limit(l, "cpu", before.CPU, after.CPU, show)
	limit(l, "processes", before.Processes, after.Processes, show)
	limit(l, "scratch", before.Scratch, after.Scratch, units.Size)
}

func show[T any](value T) string { return fmt.Sprint(value) }

func limit[T cmp.Ordered](l *List, name string, before, after T, words func(T) string) {
	if before != after {
		l.Addf(widensIf(after > before), "%s %s -> %s", name, words(before), words(after))
	}
}

func (l *List) run(before, after *lockfile.Pin) {
	if was, is := program(before.Run), program(after.Run); was != is {
		effect := Neither
		if reach(before.Run) != reach(after.Run) {
			effect = widensIf(reach(after.Run) > reach(before.Run))
		}
		l.Addf(effect, "runs %s -> %s", was, is)
	}
	if before.Run.Image != after.Run.Image || before.ImageDigest != after.ImageDigest {
		l.Addf(widensIf(after.Run.Image != ""), "image %s -> %s", image(before), image(after))
	}
	if before.Code != after.Code {
		l.Addf(Neither, "code changed, %s -> %s", Short(before.Code), Short(after.Code))
	}
	if before.Run.TextOutput != after.Run.TextOutput {
		l.Addf(widensIf(after.Run.TextOutput), "%s output that is not JSON", nowOrNoLonger(after.Run.TextOutput, "returns"))
	}
}

// reach orders the kinds of program by what they can ask of a kernel.
func reach(run manifests.Run) int {
	switch {
	case run.Plugin != "":
		return 2
	case run.Wasm == "":
		return 1
	default:
		return 0
	}
}

func program(run manifests.Run) string {
	switch {
	case run.Plugin != "":
		return "the unsandboxed plugin " + plaintext.Quote(run.Plugin)
	case run.Wasm == "":
		return fmt.Sprintf("the native command %q", run.Command)
	default:
		return "the module " + plaintext.Quote(run.Wasm)
	}
}

func image(pin *lockfile.Pin) string {
	if pin.ImageDigest != "" {
		return fmt.Sprintf("%s (%s)", plaintext.Quote(pin.Run.Image), Short(pin.ImageDigest))
	}
	return orNone(pin.Run.Image)
}

func budget(b manifests.Budget) string {
	latency, cost := "any", "any"
	if b.Latency != 0 {
		latency = b.Latency.String()
	}
	if b.LowCost {
		cost = "low"
	}
	return fmt.Sprintf("{latency: %s, cost: %s}", latency, cost)
}

// Short abbreviates a digest for reading. Nothing is decided by it.
func Short(digest string) string { return digest[:min(len(digest), len("sha256:")+12)] }

func orNone(text string) string { return cmp.Or(text, "none") }

func nowOrNoLonger(now bool, verb string) string {
	if now {
		return "now " + verb
	}
	return "no longer " + verb
}
