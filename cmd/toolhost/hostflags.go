package main

import (
	"errors"
	"log/slog"
	"time"

	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/jsonfile"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/tiers"
)

// hostFlags set up the host of run, dev and serve.
type hostFlags struct {
	tiers  tierFlags
	rules  ruleFlags
	config host.Config

	maxInput, maxOutput, maxFiles, maxLog, queueBytes, toolMemory sizeFlag
	queue                                                         int
}

func (f *hostFlags) register(flags *pflag.FlagSet) {
	f.tiers.register(flags)
	f.rules.register(flags)
	f.maxInput, f.maxOutput, f.maxLog = host.DefaultMaxSize, host.DefaultMaxSize, tiers.DefaultLogLimit
	flags.Var(&f.maxInput, "max-input", "refuse an input larger than `SIZE`")
	flags.Var(&f.maxOutput, "max-output", "stop a tool that writes more than `SIZE`, whatever its manifest says")
	f.maxFiles = jsonfile.DefaultCeiling
	flags.Var(&f.maxFiles, "max-files", "refuse a call whose files, in or out, come to more than `SIZE`")
	flags.Var(&f.maxLog, "max-log", "keep `SIZE` of each call's log")
	flags.IntVar(&f.config.MaxDepth, "max-depth", 256, "refuse JSON nested more than `N` deep")
}

// registerCapacity adds the flags of a host that takes many calls.
func (f *hostFlags) registerCapacity(flags *pflag.FlagSet) {
	f.tiers.registerPool(flags)
	f.queueBytes, f.toolMemory = 64<<20, host.DefaultToolMemory
	flags.Var(&f.toolMemory, "tool-memory", "keep up to `SIZE` of published tools loaded, and unload those called longest ago")
	flags.IntVar(&f.config.Capacity.Running, "concurrency", 0, "run `N` calls at once in each tier (default 8 for each CPU)")
	flags.IntVar(&f.queue, "queue", 1024, "let `N` more calls wait in each tier, and answer busy to the rest")
	flags.Var(&f.queueBytes, "queue-bytes", "let their inputs take `SIZE` in all")
	flags.DurationVar(&f.config.Capacity.Wait, "queue-wait", 10*time.Second, "answer busy to a call that has waited for `TIME`")
}

// open returns a host with no tools yet, and what closes it and its tiers.
func (f *hostFlags) open(g *globals, logger *slog.Logger) (h *host.Host, closeAll func(), err error) {
	config := f.config
	if min(config.Capacity.Running, f.queue, config.MaxDepth) < 0 || config.Capacity.Wait < 0 {
		return nil, nil, usageError(errors.New("--concurrency, --queue, --queue-wait and --max-depth cannot be negative"))
	}
	operator, err := policy.Read(string(f.rules.policy))
	if err != nil {
		return nil, nil, usageError(err)
	}
	f.tiers.policy, f.tiers.policyFile = operator, string(f.rules.policy)
	config.Logger, config.Policy, config.Lock = logger, string(f.rules.policy), string(f.rules.lock)
	config.MaxInput, config.MaxOutput, config.MaxLog = int(f.maxInput), int(f.maxOutput), int(f.maxLog)
	config.MaxFiles, f.tiers.gvisor.MaxFileBytes = int64(f.maxFiles), int64(f.maxFiles)
	config.Capacity.Queued, config.Capacity.QueuedBytes = f.queue, int64(f.queueBytes)
	config.ToolMemory = int64(f.toolMemory)
	if f.queue == 0 {
		config.Capacity.Queued = -1
	}
	if config.Tiers, err = f.tiers.open(g, logger); err != nil {
		return nil, nil, err
	}
	if h, err = host.New(config); err != nil {
		return nil, nil, errors.Join(err, closeTiers(config.Tiers))
	}
	return h, func() {
		if err := errors.Join(h.Close(), closeTiers(config.Tiers)); err != nil {
			logger.Warn("cleaning up failed", "error", err)
		}
	}, nil
}
