//go:build linux

package gvisor

import (
	"context"
	"os"

	"github.com/containerd/containerd/v2/core/mount"
	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/tiers/internal/rundir"
)

// What is in an instance's folder.
const (
	shimConfigFile = "runsc.toml"
	runscDir       = "runsc"
	stateDir       = "state"
)

// sweep clears the instances whose processes are gone.
func sweep(ctx context.Context, config Config) {
	rundir.Sweep(config.RunDir, "", config.Logger, func(in *rundir.Instance) error { return clearInstance(ctx, in) })
}

// clearInstance removes all that an instance has made.
func clearInstance(ctx context.Context, in *rundir.Instance) error {
	defer in.Unlock()
	if in.Address != "" {
		if err := removeContainers(ctx, in.Address, in.ID); err != nil {
			return err
		}
	}
	// A private containerd, its shims and their sandboxes are all in these.
	if err := in.RemoveCgroups(); err != nil {
		return err
	}
	bundles, _ := os.ReadDir(in.Path(stateDir, bundlesDir))
	for _, bundle := range bundles {
		removeSocket(shimSocket(in.Path(stateDir, bundlesDir, bundle.Name())))
	}
	if err := mount.UnmountRecursive(in.Dir, unix.MNT_DETACH); err != nil {
		return err
	}
	return in.Remove()
}
