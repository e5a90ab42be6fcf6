package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/gvisor"
	"github.com/toolhost/toolhost/tiers/microvm"
	"github.com/toolhost/toolhost/tiers/wasm"
)

// tierFlags choose and set up the tiers of a command that runs tools.
type tierFlags struct {
	policy     *policy.Policy // the operator's, which is never nil in open
	policyFile string
	driver     driverFlags
	engine     string
	gvisor     gvisor.Config
	vm         vmFlags
	poolMemory sizeFlag
}

func (f *tierFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.engine, "engine", "", "run Wasm on `ENGINE`, wasmtime or wazero (default wasmtime, in builds with cgo)")
	flags.StringVar(&f.gvisor.Address, "containerd", "", "start sandboxes through the containerd at `SOCKET` (default a private one)")
	flags.StringVar(&f.gvisor.RunDir, "sandbox-dir", gvisor.DefaultRunDir, "keep the files of running sandboxes in `DIR`")
	f.vm.register(flags)
	f.driver.register(flags)
}

// registerPool adds the flags of a host that keeps sandboxes warm.
func (f *tierFlags) registerPool(flags *pflag.FlagSet) {
	pool := &f.gvisor.Pool
	flags.IntVar(&pool.Min, "pool-min", 1, "keep at least `N` sandboxes ready for each tool that needs one")
	flags.IntVar(&pool.Max, "pool-max", 8, "let demand raise that to `N`")
	flags.Var(&f.poolMemory, "pool-memory", "let all sandboxes take `SIZE`, each counted at its limit (default half the memory)")
	flags.Lookup("pool-memory").DefValue = ""
	flags.DurationVar(&pool.Startup, "pool-startup", 10*time.Second, "let a warm tool work for `TIME` before it reads its input")
}

// open returns every tier of this build. It is the one place that names them.
func (f *tierFlags) open(g *globals, logger *slog.Logger) ([]tiers.Tier, error) {
	if pool := f.gvisor.Pool; pool.Min < 0 || pool.Max < pool.Min || pool.Startup < 0 {
		return nil, usageError(errors.New("--pool-min must be from 0 to --pool-max, and --pool-startup cannot be negative"))
	}
	if err := f.vm.check(); err != nil {
		return nil, usageError(err)
	}
	config := wasm.Config{Engine: f.engine, Logger: logger}
	if state := g.chosenState(); state != "" {
		config.CacheDir = filepath.Join(state, "wasm")
	}
	inProcess, err := wasm.New(config)
	if err != nil {
		return nil, usageError(err)
	}
	all := []tiers.Tier{processTier(g, policy.Follow(f.policyFile, f.policy), logger), inProcess}
	for _, lazy := range f.sandboxTiers(logger) {
		// The mounts that verify makes for itself are in no driver's policy.
		f.driver.redirect(g, lazy, f.microVMConfig(logger), f.policyFile != "" || len(f.policy.Mounts) == 0)
		all = append(all, lazy)
	}
	return all, nil
}

func (f *tierFlags) sandboxConfig(logger *slog.Logger) gvisor.Config {
	sandboxes := f.gvisor
	sandboxes.Logger, sandboxes.Pool.Memory = logger, int64(f.poolMemory)
	sandboxes.Mounts, sandboxes.MaxFileBytes = f.policy.Mounts, cmp.Or(f.policy.Ceilings.Files, sandboxes.MaxFileBytes)
	return sandboxes
}

// sandboxTiers returns the tiers that need root, for a worker or for a driver process. Each starts as a *sandbox.Tier.
func (f *tierFlags) sandboxTiers(logger *slog.Logger) []*lazyTier {
	sandboxes := f.sandboxConfig(logger)
	gvisor.Sweep(context.Background(), sandboxes)
	machines := f.microVMConfig(logger)
	microvm.Sweep(machines)
	return []*lazyTier{{
		level: manifests.GVisor,
		start: func(ctx context.Context) (tiers.Tier, error) { return gvisor.New(ctx, sandboxes) },
	}, {
		level: manifests.MicroVM,
		start: func(ctx context.Context) (tiers.Tier, error) { return microvm.New(ctx, machines) },
	}}
}

func closeTiers(all []tiers.Tier) (err error) {
	for _, tier := range all {
		err = errors.Join(err, tier.Close())
	}
	return err
}
