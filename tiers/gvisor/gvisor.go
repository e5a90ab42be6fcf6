// Package gvisor is the gVisor tier: each call runs in a runsc sandbox of its
// own, started through containerd. It needs Linux, root and `toolhost setup`.
package gvisor

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// DefaultRunDir is [Config.RunDir] when that is empty. It is not under /run, which is small and often noexec.
const DefaultRunDir = "/var/lib/toolhost/run"

// Config configures the tier. The zero value works. Unless Pool.Memory says
// otherwise, sandboxes get half of the memory that this process may use.
type Config struct {
	sandbox.Config
	// Address is the socket of an existing containerd. Empty starts a private one.
	Address string
	// RunDir holds a folder for each running tier, with what is needed to clear up
	// after it if it is killed. It has sockets beneath it, so its path must be short.
	RunDir string
}

// New clears what killed processes have left in RunDir, and starts the tier.
// If the tier cannot work here, or cannot enforce a limit, the error is
// [tiers.TierUnavailable] and names the mend.
func New(ctx context.Context, config Config) (*sandbox.Tier, error) {
	tier, err := start(ctx, config.withDefaults())
	if err != nil {
		return nil, tiers.Errorf(tiers.TierUnavailable, "the gvisor tier cannot run here: %v", err)
	}
	return tier, nil
}

// Sweep clears what killed processes have left, as [New] does, and starts nothing.
// It is for a worker that may not need the tier this time. Failures go to the log.
func Sweep(ctx context.Context, config Config) { sweep(ctx, config.withDefaults()) }

func (c Config) withDefaults() Config {
	c.RunDir = cmp.Or(c.RunDir, DefaultRunDir)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	return c
}
