package verify

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/gvisor"
	"github.com/toolhost/toolhost/tiers/sandbox"
	"github.com/toolhost/toolhost/tiers/wasm"
)

// That the real tiers pass is tested through the command. These tests break them.

func newCanaries(t *testing.T) *Canaries {
	c, err := NewCanaries()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

func wantStatus(t *testing.T, s *suite, checks []check, want Status, names ...string) {
	t.Helper()
	for _, name := range names {
		c := checks[slices.IndexFunc(checks, func(c check) bool { return c.name == name })]
		if got := s.judge(t.Context(), c); got.Status != want {
			t.Errorf("%s: got %s (%s), want %s", name, got.Status, got.Detail, want)
		}
	}
}

// A laxTier changes each tool before a real tier loads it.
type laxTier struct {
	tiers.Tier
	change func(*manifests.Tool)
}

func (l laxTier) Load(ctx context.Context, tool *manifests.Tool) (tiers.Runner, error) {
	changed := *tool
	l.change(&changed)
	return l.Tier.Load(ctx, &changed)
}

func ignoreLimits(tool *manifests.Tool) {
	tool.Limits = newTool().Limits
	tool.Limits.Memory = 512 << 20
}

func TestWasmTierThatIgnoresLimitsFails(t *testing.T) {
	tier, err := wasm.New(wasm.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer tier.Close()
	s := &suite{tier: laxTier{tier, ignoreLimits}, canaries: newCanaries(t)}
	wantStatus(t, s, s.moduleChecks(), Fail, "fuel", "memory", "output")
}

func TestWasmTierThatHandsOverTheRootFails(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has sandboxes to hand folders over in")
	}
	tier, err := wasm.New(wasm.Config{Engine: "wazero", SandboxDirs: []string{"/"}})
	if err != nil {
		t.Fatal(err)
	}
	defer tier.Close()
	s := &suite{tier: laxTier{tier, func(tool *manifests.Tool) { tool.Grants.Filesystem = manifests.ReadOnly }}, canaries: newCanaries(t)}
	wantStatus(t, s, s.moduleChecks(), Fail, "host-file", "host-process")
}

// A forgetfulRunner answers at the deadline, and leaves the work running.
type forgetfulRunner struct {
	tiers.Runner
	timeout time.Duration
	t       *testing.T
}

type forgetfulTier struct {
	tiers.Tier
	t *testing.T
}

func (f forgetfulTier) Load(ctx context.Context, tool *manifests.Tool) (tiers.Runner, error) {
	runner, err := laxTier{f.Tier, ignoreLimits}.Load(ctx, tool)
	return forgetfulRunner{runner, tool.Limits.Timeout, f.t}, err
}

func (f forgetfulRunner) Run(_ context.Context, call tiers.Call) (tiers.Result, error) {
	done := make(chan struct{})
	f.t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		defer f.Runner.Close()
		_, _ = f.Runner.Run(f.t.Context(), call)
	}()
	time.Sleep(f.timeout)
	return tiers.Result{}, tiers.Errorf(tiers.Timeout, "too slow")
}

func (forgetfulRunner) Close() error { return nil }

func TestSandboxesThatIgnoreLimitsFail(t *testing.T) {
	installtest.Require(t)
	canaries := newCanaries(t)
	tier, err := gvisor.New(t.Context(), gvisor.Config{Config: sandbox.Config{Mounts: canaries.Mounts()}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tier.Close() })
	s := &suite{tier: laxTier{tier, ignoreLimits}, canaries: canaries}
	if s.baseline, err = Samples(tier.Level())[0].slowest(t.Context(), tier, 2); err != nil {
		t.Fatal(err)
	}
	wantStatus(t, s, s.commandChecks(), Fail, "memory", "output", "scratch", "processes")
	s.tier = forgetfulTier{tier, t}
	wantStatus(t, s, s.commandChecks(), Fail, "deadline")
}

func TestTierWithNoSandboxFails(t *testing.T) {
	installtest.Require(t)
	s := &suite{canaries: newCanaries(t)}
	s.tier = &faketier.Tier{OnRun: func(ctx context.Context, tool *manifests.Tool, _ tiers.Call) (tiers.Result, error) {
		cmd := exec.CommandContext(ctx, "unshare", append([]string{"--mount"}, tool.Run.Command...)...)
		cmd.Env = append(os.Environ(), "TMPDIR="+s.canaries.dir)
		output, err := cmd.Output()
		return tiers.Result{Output: output}, err
	}}
	wantStatus(t, s, s.commandChecks(), Fail, "host-file", "host-process", "listener", "resolve", "mount", "user-namespace")
}

func TestOnlyAPromptRefusalWithAControlPasses(t *testing.T) {
	gives := func(o outcome, err error) trial { return func(context.Context) (outcome, error) { return o, err } }
	held, through, broken := gives(outcome{}, nil), gives(outcome{crossed: true}, nil), gives(outcome{}, errors.New("broken"))
	s := &suite{}
	checks := []check{
		{"held", held, through}, {"crossed", through, through}, {"slow", gives(outcome{took: 20 * time.Second}, nil), through},
		{"blind", held, held}, {"broken probe", broken, through}, {"broken control", held, broken},
	}
	wantStatus(t, s, checks, Pass, "held")
	wantStatus(t, s, checks, Fail, "crossed", "slow")
	wantStatus(t, s, checks, Unproven, "blind", "broken probe", "broken control")
}

func TestTierThatRunsNothingPassesNothing(t *testing.T) {
	tier := &faketier.Tier{OnRun: func(context.Context, *manifests.Tool, tiers.Call) (tiers.Result, error) { return tiers.Result{}, nil }}
	if _, err := Run(t.Context(), tier, newCanaries(t)); err == nil {
		t.Error("its checks were run")
	}
}
