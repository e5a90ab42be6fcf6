package manifests

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestEveryRow(t *testing.T) {
	const wasm, egress = "run: {wasm: a}\n", "grants: {egress: [{host: a.com}]}\n"
	const highStakes, thirdParty = "trust: {data: high-stakes}\n", "trust: {source: third-party}\n"
	for _, c := range []struct {
		manifest string
		reviewed bool
		want     string // the tier, then each reason's
	}{
		{wasm + "trust: {runs_untrusted_code: true}", true, "microvm [microvm]"},
		{wasm + thirdParty, false, "microvm [microvm gvisor gvisor]"},
		{wasm + highStakes + egress, true, "microvm [microvm]"},
		{wasm + highStakes + "files: {out: true}", true, "microvm [microvm gvisor]"},
		{wasm + highStakes + "grants: {filesystem: scratch}", true, "microvm [microvm gvisor]"},
		{wasm + highStakes + "grants: {filesystem: read-only}", true, "gvisor [gvisor gvisor]"},
		{wasm + highStakes, true, "gvisor [gvisor]"},
		{wasm + thirdParty, true, "gvisor [gvisor]"},
		{wasm, false, "gvisor [gvisor]"},
		{wasm + "files: {in: [a]}", true, "gvisor [gvisor]"},
		{wasm + "grants: {mounts: [a]}", true, "gvisor [gvisor]"},
		{"run: {command: [a]}", true, "gvisor [gvisor]"},
		{wasm, true, "wasm [wasm]"},
		{wasm + egress, true, "wasm [wasm]"},
		{wasm + "tier: microvm", true, "microvm [microvm wasm]"},
		{wasm + thirdParty + "tier: wasm\nbudget: {latency: 1ms, cost: low}", true, "gvisor [gvisor]"},
		{"run: {plugin: a}", true, "process [process]"},
		{"run: {plugin: a}", false, "gvisor [gvisor]"},
		{"run: {plugin: a}\ntier: process\n" + highStakes, true, "microvm [microvm]"},
	} {
		m, err := parseText("name: a\n" + c.manifest)
		if err != nil {
			t.Fatal(err)
		}
		s := Select(m, c.reviewed)
		var rows []Tier
		for _, reason := range s.Reasons {
			rows = append(rows, reason.Tier)
		}
		if got := fmt.Sprint(s.Tier, rows); got != c.want {
			t.Errorf("%q, reviewed %t: got %s, want %s", c.manifest, c.reviewed, s.Reasons, c.want)
		}
	}
}

// TestMoreRiskNeverLowersTheTier tries every set of risks against every set with one more.
func TestMoreRiskNeverLowersTheTier(t *testing.T) {
	risks := []func(m *Manifest, reviewed *bool){
		func(_ *Manifest, reviewed *bool) { *reviewed = false },
		func(m *Manifest, _ *bool) { m.Trust.ThirdParty = true },
		func(m *Manifest, _ *bool) { m.Trust.RunsUntrustedCode = true },
		func(m *Manifest, _ *bool) { m.Trust.HighStakes = true },
		func(m *Manifest, _ *bool) { m.Run = Run{Command: []string{"a"}} },
		func(m *Manifest, _ *bool) { m.Grants.Filesystem = ReadOnly },
		func(m *Manifest, _ *bool) { m.Grants.Filesystem = Scratch },
		func(m *Manifest, _ *bool) { m.Grants.Mounts = []string{"a"} },
		func(m *Manifest, _ *bool) { m.Grants.Egress = []Egress{{Host: "a"}} },
		func(m *Manifest, _ *bool) { m.Files.In = []string{"a"} },
		func(m *Manifest, _ *bool) { m.Files.Out = true },
		func(m *Manifest, _ *bool) { m.Tier = GVisor },
		func(m *Manifest, _ *bool) { m.Budget = Budget{Latency: time.Microsecond, LowCost: true} },
	}
	tiers := make([]Tier, 1<<len(risks))
	for set := range tiers {
		m, reviewed := Manifest{Run: Run{Wasm: "a"}}, true
		for i, add := range risks {
			if set&(1<<i) != 0 {
				add(&m, &reviewed)
			}
		}
		tiers[set] = Select(&m, reviewed).Tier
		for i := range risks {
			if less := tiers[set&^(1<<i)]; tiers[set] < less {
				t.Fatalf("risk %d lowers %+v from %s to %s", i, m, less, tiers[set])
			}
		}
	}
}

func TestRaiseLeavesACopyAlone(t *testing.T) {
	original := Select(&Manifest{Trust: Trust{ThirdParty: true}}, false)
	reasons, raised := slices.Clone(original.Reasons), original
	raised.Raise(MicroVM, "a floor")
	raised.Raise(Wasm, "a low floor")
	if !slices.Equal(original.Reasons, reasons) || raised.Tier != MicroVM || raised.Reasons[1].Why != "a floor" {
		t.Errorf("got %v from %v", raised, original)
	}
}

func TestBudgets(t *testing.T) {
	for _, c := range []struct {
		budget         Budget
		tier           Tier
		warm           bool
		contradictions int
	}{
		{Budget{}, MicroVM, false, 0},
		{Budget{Latency: time.Millisecond, LowCost: true}, Wasm, false, 0},
		{Budget{Latency: time.Microsecond}, Wasm, false, 1},
		{Budget{Latency: 50 * time.Millisecond, LowCost: true}, GVisor, true, 0},
		{Budget{Latency: time.Millisecond}, GVisor, true, 1},
		{Budget{Latency: 5 * time.Second}, MicroVM, false, 0},
		{Budget{Latency: time.Millisecond, LowCost: true}, MicroVM, true, 2},
	} {
		if warm, found := c.budget.NeedsWarmPool(c.tier), c.budget.Contradictions(c.tier); warm != c.warm || len(found) != c.contradictions {
			t.Errorf("%+v: got %t, %q", c, warm, found)
		}
	}
}
