package changes_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/changes"
	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/lockfile/locktest"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/manifests"
)

// abilities lists what a tool may do, by trying each thing in turn. It shares no code with the package under test.
func abilities(p *lockfile.Pin) map[string]bool {
	can := map[string]bool{}
	add := func(when bool, ability ...any) {
		if when {
			can[fmt.Sprintln(ability...)] = true
		}
	}
	for _, rule := range p.Grants.Egress {
		for _, path := range []string{"/", "/x", "/v1", "/v1/", "/v1/a", "/v1/a/x", "/v1/b", "/v10", "/v2", "/v2/"} {
			for _, method := range rule.Methods {
				under := slices.ContainsFunc(rule.Paths, func(prefix string) bool {
					return path == prefix || strings.HasPrefix(path, strings.TrimSuffix(prefix, "/")+"/")
				})
				add(under, method, rule.Scheme, rule.Host, rule.Port, path)
				add(under && rule.Secret != "", method, rule.Scheme, rule.Host, rule.Port, path, rule.Secret)
			}
		}
	}
	for kind, names := range map[string][]string{"mount": p.Grants.Mounts, "import": p.Imports, "file": p.Files.In} {
		for _, name := range names {
			add(true, kind, name)
		}
	}
	add(p.Grants.Filesystem >= manifests.ReadOnly, "read")
	add(p.Grants.Filesystem >= manifests.Scratch, "write")
	add(p.Files.Out, "return files")
	add(!p.Deterministic, "see the clock")
	add(p.Run.Wasm == "", "make system calls")
	add(p.Run.Plugin != "", "leave the sandbox")
	add(p.Trust.RunsUntrustedCode, "run callers' code")
	add(p.InputSchema == nil, "take any input")
	for tier := manifests.Select(&p.Manifest, true).Tier; tier <= manifests.MicroVM; tier++ {
		add(true, "run in", tier)
	}
	return can
}

func grantsMore(before, after *lockfile.Pin) bool {
	had := abilities(before)
	for ability := range abilities(after) {
		if !had[ability] {
			return true
		}
	}
	a, b := after.Limits, before.Limits
	return a.Fuel > b.Fuel || a.Memory > b.Memory || a.Timeout > b.Timeout || a.Output > b.Output ||
		a.CPU > b.CPU || a.Processes > b.Processes || a.Scratch > b.Scratch
}

func TestWhateverGrantsMoreWidens(t *testing.T) {
	r := rand.New(rand.NewPCG(4, 4))
	counts := map[bool]int{}
	for range 5000 {
		before := locktest.Pin(r)
		after := locktest.Mutate(r, before)
		var list changes.List
		list.Tier(manifests.Select(&before.Manifest, true).Tier, manifests.Select(&after.Manifest, true).Tier)
		list.Pins(&before, &after)
		list.Sort()
		widens := len(list) > 0 && list[0].Effect == changes.Widens
		counts[widens]++
		if grantsMore(&before, &after) && !widens || before.Equal(&after) != (len(list) == 0) || strings.ContainsFunc(fmt.Sprint(list), plaintext.Hidden) {
			t.Fatalf("from %+v\nto   %+v\nsays %v", before, after, list)
		}
	}
	if min(counts[true], counts[false]) < 1000 {
		t.Errorf("the random changes are lopsided: %v", counts)
	}
}

func TestWords(t *testing.T) {
	rule := func(method, path string) manifests.Egress {
		return manifests.Egress{Scheme: "https", Host: "api.example.com", Port: 443, Methods: []string{method}, Paths: []string{path}}
	}
	const schema = `{"description":"a","properties":{"description":{"const":{"title":"a"},"maximum":9007199254740992}}}`
	edit := func(old, text string) []byte { return []byte(strings.Replace(schema, old, text, 1)) }
	type entry = lockfile.Entry
	for want, change := range map[string]func(e *entry){
		"{widens now imports random_get}":                               func(e *entry) { e.Imports = []string{"wasi_snapshot_preview1.random_get"} },
		"{widens may now POST to api.example.com/v1/}":                  func(e *entry) { e.Grants.Egress = append(e.Grants.Egress, rule("POST", "/v1/")) },
		"{widens may now GET to api.example.com/}":                      func(e *entry) { e.Grants.Egress[0].Paths[0] = "/" },
		"{narrows may no longer GET to api.example.com/v1/}":            func(e *entry) { e.Grants.Egress[0].Paths[0] = "/v1/items" },
		"{widens may now GET to api.example.com/v1/ with the secret k}": func(e *entry) { e.Grants.Egress[0].Secret = "k" },
		"{widens memory 64 MiB -> 1 GiB} {narrows timeout 10s -> 1s} {neither version none -> 2}": func(e *entry) {
			e.Version, e.Limits.Timeout, e.Limits.Memory = "2", time.Second, 1<<30
		},
		"{widens tier microvm -> gvisor} {widens goes below its last approval for good, with no exception}": func(e *entry) { e.ApprovedTier = manifests.GVisor },
		`{neither description "" -> "a\n\u202e"}`:                                                           func(e *entry) { e.Description = "a\n\u202e" },
		"{widens its approval expires 2030-01-01T00:00:00Z -> never}":                                       func(e *entry) { e.Expires = time.Time{} },
		`{neither input schema at /description: "a" -> "b"}`:                                                func(e *entry) { e.InputSchema = edit(`"a"`, `"b"`) },
		"{neither input schema is reordered or respelt, and means the same}":                                func(e *entry) { e.InputSchema = edit(`"a"`, `"\u0061"`) },
		"{widens input schema at /properties/description/maximum: 9007199254740992 -> 9007199254740993}":    func(e *entry) { e.InputSchema = edit("992}", "993}") },
		`{widens input schema at /properties/description/const: {"title":"a"} -> {"title":"b"}}`:            func(e *entry) { e.InputSchema = edit(`"a"}`, `"b"}`) },
		`{widens tier microvm -> gvisor by exception until 2030-01-01T00:00:00Z: "r"}`: func(e *entry) {
			e.Exception = &lockfile.Exception{Tier: manifests.GVisor, Reason: "r", Expires: e.Expires, Approvals: e.Approvals}
		},
		`{widens gains an approval by "b", with a signature that does NOT verify}`: func(e *entry) {
			e.Approvals = append(e.Approvals, lockfile.Approval{By: "b", Key: "U", Signature: "x"})
		},
	} {
		var entries [2]entry
		for i := range entries {
			e := &entries[i]
			e.Limits, e.InputSchema, e.Grants.Egress = manifests.DefaultLimits(), []byte(schema), []manifests.Egress{rule("GET", "/v1/")}
			e.ApprovedTier, e.Expires, e.Approvals = manifests.MicroVM, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), []lockfile.Approval{{By: "a"}}
		}
		change(&entries[1])
		list := slices.DeleteFunc(changes.Entries(&entries[0], &entries[1]), func(c changes.Change) bool { return strings.HasSuffix(c.Text, `by "a", not signed`) })
		if got := fmt.Sprint(list); got != "["+want+"]" {
			t.Errorf(" got %s\nwant [%s]", got, want)
		}
	}
}
