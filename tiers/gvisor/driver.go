//go:build linux

package gvisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"

	containerd "github.com/containerd/containerd/v2/client"

	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers/internal/cgroup"
	"github.com/toolhost/toolhost/tiers/internal/rundir"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// shimConfig is the shim's and runsc's configuration. What matters is spelt out, even where it is the default.
const shimConfig = `binary_name = %q
root = %q

[runsc_config]
platform = "systrap"
network = "none"
host-uds = "none"
host-fifo = "none"
overlay2 = "none"
oci-seccomp = "true"
watchdog-action = "panic"
signal-unkillable-policy = "linux"
`

// A driver starts gVisor sandboxes.
type driver struct {
	instance *rundir.Instance
	programs install.Programs
	mounts   cgroup.Mounts
	maxCPU   float64
	log      *slog.Logger
	daemon   *daemon // nil with the operator's own containerd
	client   *containerd.Client
	serial   atomic.Uint64
}

func start(ctx context.Context, config Config) (*sandbox.Tier, error) {
	d, err := newDriver(ctx, config)
	if err != nil {
		return nil, err
	}
	config.Pool.Memory = cmp.Or(config.Pool.Memory, d.instance.Cgroup.MaxMemory()/2)
	tier, err := sandbox.New(d, d.instance.Dir, config.Config)
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return tier, nil
}

func newDriver(ctx context.Context, config Config) (_ *driver, err error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("it needs root; as root, run `toolhost setup` and then this command, or `toolhost driver` for a group of yours")
	}
	d := &driver{log: config.Logger}
	if d.programs, err = install.Dir(config.InstallDir).Programs(); err != nil {
		return nil, err
	}
	if d.mounts, err = cgroup.FindMounts(); err != nil {
		return nil, err
	}
	own, err := d.mounts.Of(os.Getpid())
	if err == nil && config.Address == "" {
		own, err = own.Delegate()
	}
	if err != nil {
		return nil, fmt.Errorf("it could not enforce limits: %w", err)
	}
	d.maxCPU = own.MaxCPU()
	sweep(ctx, config)
	if d.instance, err = rundir.New(config.RunDir, rundir.Record{Cgroup: own, Address: config.Address}); err != nil {
		return nil, err
	}
	if err := d.connect(ctx); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *driver) connect(ctx context.Context) (err error) {
	in := d.instance
	if err := os.WriteFile(in.Path(shimConfigFile), fmt.Appendf(nil, shimConfig, d.programs.Runsc, in.Path(runscDir)), 0o600); err != nil {
		return err
	}
	if in.Address != "" {
		if d.client, err = dial(ctx, in.Address, nil); err != nil {
			in.Address = "" // there is nothing to clear there
			return fmt.Errorf("%w; start it, or name none to have a private one", err)
		}
		return nil
	}
	if d.daemon, err = startDaemon(in, d.programs.Containerd, filepath.Dir(d.programs.Shim), d.log); err != nil {
		return err
	}
	d.client, err = d.daemon.dial(ctx)
	return err
}

func (d *driver) Level() manifests.Tier { return manifests.GVisor }

func (d *driver) Emulated() bool { return false }

func (d *driver) Close() error {
	if d.client != nil {
		_ = d.client.Close() // all that it made is gone, or about to be cleared
	}
	if d.daemon != nil {
		d.daemon.stop()
	}
	return clearInstance(context.Background(), d.instance)
}
