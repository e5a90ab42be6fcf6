// Package locktest makes random tools for property tests.
package locktest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/manifests"
)

// Methods, Hosts and Paths are all that a random egress rule is made of.
var (
	Methods = []string{"GET", "POST"}
	Hosts   = []string{"a.example", "::1"}
	Paths   = []string{"/", "/v1", "/v1/", "/v1/a", "/v10", "/v2/"}
)

// Pick returns one of the choices.
func Pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func subset(r *rand.Rand, from ...string) []string {
	if some := slices.DeleteFunc(slices.Clone(from), func(string) bool { return r.IntN(2) == 0 }); len(some) > 0 {
		return some
	}
	return nil
}

// Text returns a short text that would upset a careless format.
func Text(r *rand.Rand) string {
	var text strings.Builder
	for range r.IntN(4) {
		text.WriteString(Pick(r, "a", " ", "  ", ". ", "\n", "\r", `"`, `\`, "#", "\u202e", "\x1b[2J", "語", "`", "<b>", "\nend-of-lock\n", ",", "{"))
	}
	return text.String()
}

func schema(r *rand.Rand) json.RawMessage {
	if r.IntN(4) == 0 {
		return nil
	}
	property := map[string]any{"description": Text(r), "maxLength": r.IntN(2)}
	text, _ := json.Marshal(map[string]any{"properties": map[string]any{Pick(r, "a", "description"): property}, "required": []string{Text(r), "b"}})
	return text
}

// Mutations each set one part of a pin at random.
var Mutations = []func(r *rand.Rand, p *lockfile.Pin){
	func(r *rand.Rand, p *lockfile.Pin) { p.Version = Pick(r, "", "1", "2") },
	func(r *rand.Rand, p *lockfile.Pin) { p.Description = Text(r) },
	func(r *rand.Rand, p *lockfile.Pin) { p.Code = fmt.Sprintf("sha256:%064x", r.IntN(3)) },
	func(r *rand.Rand, p *lockfile.Pin) {
		command := manifests.Run{Command: []string{"sh", Text(r)}, Image: Pick(r, "base", "python")}
		p.Run = Pick(r, manifests.Run{Wasm: "a"}, manifests.Run{Wasm: "a"}, manifests.Run{Wasm: "b", TextOutput: true}, manifests.Run{Plugin: "a"}, command)
		if p.ImageDigest = ""; p.Run.Image != "" {
			p.ImageDigest = Pick(r, "", "sha256:1", "sha256:2")
		}
	},
	func(r *rand.Rand, p *lockfile.Pin) {
		p.Imports = subset(r, "toolhost_v1.fail", "wasi_snapshot_preview1.random_get")
	},
	func(r *rand.Rand, p *lockfile.Pin) { p.InputSchema = schema(r) },
	func(r *rand.Rand, p *lockfile.Pin) { p.OutputSchema = schema(r) },
	func(r *rand.Rand, p *lockfile.Pin) { p.Deterministic = r.IntN(2) == 0 },
	func(r *rand.Rand, p *lockfile.Pin) { p.Idempotent = r.IntN(2) == 0 },
	func(r *rand.Rand, p *lockfile.Pin) {
		p.Files = manifests.Files{In: subset(r, "a", "b c"), Out: r.IntN(4) == 0}
	},
	func(r *rand.Rand, p *lockfile.Pin) { p.Trust.ThirdParty = r.IntN(3) == 0 },
	func(r *rand.Rand, p *lockfile.Pin) { p.Trust.HighStakes = r.IntN(4) == 0 },
	func(r *rand.Rand, p *lockfile.Pin) { p.Trust.RunsUntrustedCode = r.IntN(5) == 0 },
	func(r *rand.Rand, p *lockfile.Pin) { p.Grants.Filesystem = manifests.Filesystem(r.IntN(3)) },
	func(r *rand.Rand, p *lockfile.Pin) { p.Grants.Mounts = subset(r, "a", "b") },
	func(r *rand.Rand, p *lockfile.Pin) {
		p.Grants.Egress = nil
		for range r.IntN(4) {
			p.Grants.Egress = append(p.Grants.Egress, manifests.Egress{
				Scheme: Pick(r, "https", "https", "http"), Host: Pick(r, Hosts...), Port: Pick(r, 443, 443, 80), Secret: Pick(r, "", "", "a", "b"),
				Methods: Pick(r, Methods, Methods[:1], Methods[1:]), Paths: append(subset(r, Paths[3:]...), Pick(r, Paths...)),
			})
		}
	},
	func(r *rand.Rand, p *lockfile.Pin) { p.Limits.Fuel = Pick[uint64](r, 1, 5e9, 1<<63-1) },
	func(r *rand.Rand, p *lockfile.Pin) { p.Limits.Memory = Pick[int64](r, 1<<20, 1<<20+1, 1<<30) },
	func(r *rand.Rand, p *lockfile.Pin) { p.Limits.Timeout = Pick(r, time.Second, 90*time.Minute+1) },
	func(r *rand.Rand, p *lockfile.Pin) { p.Limits.Output = Pick[int64](r, 1, 8<<20) },
	func(r *rand.Rand, p *lockfile.Pin) { p.Limits.CPU = Pick(r, 0.1, 1.0/3, 2) },
	func(r *rand.Rand, p *lockfile.Pin) { p.Limits.Processes = Pick(r, 1, 64) },
	func(r *rand.Rand, p *lockfile.Pin) { p.Limits.Scratch = Pick[int64](r, 4096, 1<<40) },
	func(r *rand.Rand, p *lockfile.Pin) {
		p.Budget = manifests.Budget{Latency: Pick(r, 0, time.Millisecond), LowCost: r.IntN(2) == 0}
	},
	func(r *rand.Rand, p *lockfile.Pin) {
		p.Tier = Pick(r, 0, 0, 0, manifests.Wasm, manifests.GVisor, manifests.MicroVM)
	},
}

// Pin returns a random tool named "t". One in three is plain enough for the Wasm tier.
func Pin(r *rand.Rand) lockfile.Pin {
	p := lockfile.Pin{Manifest: manifests.Manifest{Name: "t"}}
	for _, mutate := range Mutations {
		mutate(r, &p)
	}
	if r.IntN(3) == 0 {
		p.Files, p.Grants.Filesystem, p.Grants.Mounts, p.Tier = manifests.Files{}, manifests.NoFilesystem, nil, 0
	}
	return settled(p)
}

// Mutate returns a copy of a pin with one to three parts set anew.
func Mutate(r *rand.Rand, p lockfile.Pin) lockfile.Pin {
	for range 1 + r.IntN(3) {
		Pick(r, Mutations...)(r, &p)
	}
	return settled(p)
}

// settled adds what parsing a manifest implies.
func settled(p lockfile.Pin) lockfile.Pin {
	p.Idempotent = p.Idempotent || len(p.Grants.Egress) == 0 && p.Run.Plugin == ""
	return p
}
