// Package microvm is the microVM tier: each call runs in a virtual machine of its
// own, restored from a snapshot, on Firecracker or QEMU. It needs Linux on x86-64,
// root and `toolhost setup`.
package microvm

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// The values of [Config.VMM].
const (
	Firecracker = "firecracker"
	QEMU        = "qemu"
)

// Config configures the tier. The zero value works. Unless Pool.Memory says
// otherwise, virtual machines get half of the memory that this process may use.
type Config struct {
	sandbox.Config
	// RunDir holds a folder for each running tier, with what is needed to clear
	// up after it if it is killed. Empty means /var/lib/toolhost/run, which the gVisor tier shares.
	RunDir string
	// VMM is [Firecracker] or [QEMU], found on PATH. Empty means the first of them that works.
	VMM string
	// AllowEmulation lets QEMU emulate the processor where KVM does not work.
	// That is no security boundary, and every result says that it was used.
	AllowEmulation bool
	// NoSnapshots boots each virtual machine, which is far slower. No two then share any memory.
	NoSnapshots bool
}

// New clears what killed processes have left in RunDir, and starts the tier.
// If the tier cannot work here, or cannot enforce a limit, the error is
// [tiers.TierUnavailable] and names the mend.
func New(ctx context.Context, config Config) (*sandbox.Tier, error) {
	tier, err := start(ctx, config.withDefaults())
	return tier, unavailable(err)
}

// Choose says which VMM [New] would use, and why.
func Choose(ctx context.Context, config Config) (string, error) {
	why, err := explain(ctx, config.withDefaults())
	return why, unavailable(err)
}

func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return tiers.Errorf(tiers.TierUnavailable, "the microvm tier cannot run here: %v", err)
}

// Sweep clears what killed processes have left, as [New] does, and starts nothing.
// It is for a worker that may not need the tier this time. Failures go to the log.
func Sweep(config Config) { sweep(config.withDefaults()) }

func (c Config) withDefaults() Config {
	c.RunDir = cmp.Or(c.RunDir, "/var/lib/toolhost/run")
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	return c
}
