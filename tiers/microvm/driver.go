//go:build linux

package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"sync/atomic"

	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/internal/vmimage"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers/internal/cgroup"
	"github.com/toolhost/toolhost/tiers/internal/rundir"
	"github.com/toolhost/toolhost/tiers/microvm/internal/vmm"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

const (
	instanceKind = "microvm"
	blankFile    = "blank.img"
	blankSize    = 2 * vmimage.MaxDisk

	// Each VMM gets the next user of this range, which no distribution hands out. Each driver starts somewhere else in it.
	firstUser, users = 0x7000_0000, 0x0f00_0000
	// monitorThreads bounds a VMM's threads, beside those of its processors.
	monitorThreads = 160
)

// A driver starts virtual machines.
type driver struct {
	choice
	instance *rundir.Instance
	dir      install.Dir
	maxCPU   float64
	log      *slog.Logger
	bases    bases
	// boots means that no snapshot is used.
	boots bool

	userOffset uint64
	serial     atomic.Uint64
	// kernelArgs go last on every guest's command line.
	kernelArgs string
}

func start(ctx context.Context, config Config) (*sandbox.Tier, error) {
	d, err := newDriver(ctx, config, thisHost)
	if err != nil {
		return nil, err
	}
	if d.emulated {
		d.log.Warn("microVMs are emulated, which is no security boundary")
	}
	return d.tier(config)
}

func explain(ctx context.Context, config Config) (string, error) {
	d, err := newDriver(ctx, config, thisHost)
	if err != nil {
		return "", err
	}
	return d.why, d.Close()
}

func (d *driver) tier(config Config) (*sandbox.Tier, error) {
	config.Pool.Memory = cmp.Or(config.Pool.Memory, d.instance.Cgroup.MaxMemory()/2)
	tier, err := sandbox.New(d, d.instance.Dir, config.Config)
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return tier, nil
}

func newDriver(ctx context.Context, config Config, h host) (*driver, error) {
	switch {
	case config.VMM != "" && config.VMM != Firecracker && config.VMM != QEMU:
		return nil, fmt.Errorf("there is no VMM named %q; choose %s or %s", config.VMM, Firecracker, QEMU)
	case runtime.GOARCH != "amd64":
		return nil, errors.New("it needs an x86-64 processor")
	case os.Geteuid() != 0:
		return nil, errors.New("it needs root; as root, run `toolhost setup` and then this command, or `toolhost driver` for a group of yours")
	}
	d := &driver{dir: install.Dir(config.InstallDir), log: config.Logger, boots: config.NoSnapshots, userOffset: rand.Uint64N(users)}
	if _, err := vmimage.InstalledKernel(d.dir); err != nil {
		return nil, err
	}
	mounts, err := cgroup.FindMounts()
	if err != nil {
		return nil, err
	}
	own, err := mounts.Of(os.Getpid())
	if err == nil {
		own, err = own.Delegate()
	}
	if err != nil {
		return nil, fmt.Errorf("it could not enforce limits: %w", err)
	}
	d.maxCPU = min(own.MaxCPU(), float64(runtime.NumCPU()))
	sweep(config)
	if d.instance, err = rundir.New(config.RunDir, rundir.Record{Kind: instanceKind, Cgroup: own}); err != nil {
		return nil, err
	}
	if err = d.makeBlank(); err == nil {
		d.choice, err = d.choose(ctx, config, h, mounts)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// makeBlank makes a disk that is all hole. A guest remembers its size, so it is larger than any that takes its place.
func (d *driver) makeBlank() error {
	file, err := os.Create(d.instance.Path(blankFile))
	if err != nil {
		return err
	}
	return errors.Join(file.Truncate(blankSize), file.Chmod(0o444), file.Close())
}

// newCell makes the folder and the cgroup of one virtual machine, whose guest can touch so much memory.
func (d *driver) newCell(monitor vmm.Monitor, memory int64, cores float64) (*vmm.Cell, error) {
	n := d.serial.Add(1)
	serial := strconv.FormatUint(n, 36)
	id := d.instance.ID + "-" + serial
	group := d.instance.Cgroup.Child(rundir.CgroupName(id))
	cell := vmm.NewCell(id, firstUser+int((d.userOffset+n)%users), d.instance.Path("sandbox-"+serial), group)
	err := errors.Join(os.Mkdir(cell.Dir, 0o700), group.Create())
	if err == nil {
		err = errors.Join(group.SetMemory(hostMemory(monitor, memory)), group.SetCPU(cores), group.SetThreads(monitorThreads+maxCPUs))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("its limits could not be enforced: %w", err), cell.Destroy())
	}
	return cell, nil
}

func hostMemory(monitor vmm.Monitor, guest int64) int64 {
	return monitor.Charge(guest) + monitor.Overhead()
}

// startCPU holds until a call is bound, so that a small share does not slow the start.
func (d *driver) startCPU(share float64) float64 { return min(max(share, 2), d.maxCPU) }

func (d *driver) Level() manifests.Tier { return manifests.MicroVM }

func (d *driver) Emulated() bool { return d.emulated }

func (d *driver) Close() error { return errors.Join(d.bases.close(), clearInstance(d.instance)) }

func sweep(config Config) { rundir.Sweep(config.RunDir, instanceKind, config.Logger, clearInstance) }

func clearInstance(in *rundir.Instance) error {
	defer in.Unlock()
	if err := in.RemoveCgroups(); err != nil {
		return err
	}
	return in.Remove()
}
