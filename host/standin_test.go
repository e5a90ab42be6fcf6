package host_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

type emulatedTier struct{ faketier.Tier }

func (*emulatedTier) Emulated() bool { return true }

func TestEmulationNeverStandsIn(t *testing.T) {
	down := &faketier.Tier{At: manifests.GVisor, OnLoad: func(context.Context, *manifests.Tool) error {
		return tiers.Errorf(tiers.TierUnavailable, "run toolhost setup")
	}}
	for words, others := range map[string][]tiers.Tier{"run toolhost setup": {down}, "needs the gvisor tier": nil} {
		emulated := &emulatedTier{faketier.Tier{At: manifests.MicroVM}}
		h := serve(t, host.Config{Tiers: append(others, emulated)}, "name: t\ntier: gvisor")
		_, err := h.Call(t.Context(), host.Request{Tool: "t"})
		wantError(t, err, tiers.TierUnavailable, words)
		if n := emulated.Loads.Load(); n != 0 {
			t.Errorf("the tool was loaded there %d times", n)
		}
		if result, err := h.Call(t.Context(), host.Request{Tool: "t", MinTier: manifests.MicroVM}); err != nil || result.Tier != manifests.MicroVM {
			t.Errorf("asked for by name: %s, %v", result.Tier, err)
		}
	}
}

// patchedTier's runners go stale when its version changes.
type patchedTier struct {
	faketier.Tier
	version atomic.Int64
}

type patchedRunner struct {
	tiers.Runner
	tier    *patchedTier
	version int64
}

func (p *patchedTier) Load(ctx context.Context, tool *manifests.Tool) (tiers.Runner, error) {
	runner, err := p.Tier.Load(ctx, tool)
	return patchedRunner{runner, p, p.version.Load()}, err
}

func (r patchedRunner) Stale(context.Context) bool { return r.version != r.tier.version.Load() }

func TestReloadReplacesOnlyStaleRunners(t *testing.T) {
	tier, dir := new(patchedTier), t.TempDir()
	faketier.WriteTool(t, dir, "t", "name: t")
	h, err := host.New(host.Config{Tiers: []tiers.Tier{tier}, TrustManifests: true})
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	for i, step := range []struct{ version, loads int64 }{{0, 1}, {0, 1}, {1, 2}, {1, 2}} {
		tier.version.Store(step.version)
		if err := h.Load(t.Context(), dir); err != nil || tier.Loads.Load() != step.loads {
			t.Fatalf("step %d: %d loads, %v; want %d", i, tier.Loads.Load(), err, step.loads)
		}
	}
}
