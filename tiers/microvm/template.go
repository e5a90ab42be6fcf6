//go:build linux

package microvm

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/vmimage"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/microvm/internal/snapshot"
	"github.com/toolhost/toolhost/tiers/microvm/internal/vmm"
	"github.com/toolhost/toolhost/tiers/microvm/internal/wake"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

const (
	// kernelMemory is for the guest's kernel, its initramfs and init, and processMemory is the kernel's for each process.
	kernelMemory  = 96 << 20
	processMemory = 128 << 10
	leastMemory   = 256 << 20
	maxCPUs       = 32
	// leastEmulatedCPU leaves a tool something, once an emulator has kept its guest's clock ticking.
	leastEmulatedCPU = 0.1
	// largeModule counts a module with its compiled code.
	largeModule = 1 << 20

	// kernelArgs end a guest that panics, and keep one from complaining of the time for which it was parked.
	// No page need be cleared twice in a guest that serves one tool once, and a huge one would be copied whole.
	kernelArgs = "console=ttyS0 quiet panic=-1 oops=panic pci=off i8042.noaux i8042.nomux i8042.dumbkbd nowatchdog rcupdate.rcu_cpu_stall_suppress=1 " +
		"cryptomgr.notests audit=0 init_on_alloc=0 transparent_hugepage=never"
)

// A template is a tool's disk, and the snapshot that it shares with all tools of its image and size.
type template struct {
	driver  *driver
	spec    sandbox.Spec
	guest   vmm.Guest
	key     snapshot.Key
	base    *base // nil if each sandbox boots
	request wake.Request
	// memory is the most of its guest's memory that a sandbox uses, its input files aside.
	memory int64

	// module, for a Wasm tool, is what its snapshot has read ahead, and moduleDigest names that.
	module       []vmimage.Tree
	moduleDigest string

	dir string
	// mounts are the operator's folders, and fingerprint is how they were when they were copied.
	mounts      []vmimage.Tree
	fingerprint string
}

func (d *driver) Prepare(ctx context.Context, spec sandbox.Spec) (_ sandbox.Template, err error) {
	if d.emulated {
		spec.CPU = max(spec.CPU, leastEmulatedCPU)
	}
	spec.CPU = min(spec.CPU, d.maxCPU)
	t := &template{driver: d, spec: spec, request: wake.Request{
		In: spec.In, Tmp: spec.Tmp, Out: spec.Out, Exec: spec.Exec, Memory: spec.Memory, Processes: int64(spec.Processes),
	}}
	t.memory = spec.Memory + max(spec.Tmp, spec.Out) + kernelMemory + processMemory*int64(min(spec.Processes, 1024))
	t.memory += (t.memory + spec.In) / 32 // the kernel's record of each page
	if err = t.prepare(ctx); err == nil {
		return t, nil
	}
	if err = errors.Join(err, t.Close()); ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, tiers.Errorf(tiers.TierUnavailable, "a microVM could not be made ready: %.1500s; `toolhost doctor` checks this machine", err.Error())
}

func (t *template) prepare(ctx context.Context) error {
	d := t.driver
	if most := d.instance.Cgroup.MaxMemory(); t.memory > most {
		return fmt.Errorf("it can take %d MiB, and this machine has %s; lower limits.memory or limits.scratch", t.memory>>20, units.Size(most))
	}
	if err := t.writeFolders(ctx); err != nil {
		return err
	}
	err := t.chooseModule(ctx)
	if err == nil {
		t.guest, err = t.newestGuest(ctx)
	}
	if t.key = d.key(t.guest); err == nil && !d.boots {
		t.base, err = d.bases.acquire(ctx, t)
	}
	return err
}

// chooseModule gives a large module a snapshot of its own. Reading its code would take each clone longer than all else.
func (t *template) chooseModule(ctx context.Context) error {
	if !t.request.Cache || t.driver.boots {
		return nil
	}
	var trees []vmimage.Tree
	for _, folder := range t.spec.Folders {
		if !slices.Contains(t.mounts, vmimage.Tree(folder)) {
			trees = append(trees, vmimage.Tree(folder))
		}
	}
	digest, size, err := vmimage.Digest(ctx, trees...)
	if size > largeModule {
		t.module, t.moduleDigest = trees, digest
	}
	return err
}

func (t *template) folders() string { return filepath.Join(t.dir, "folders.img") }

// writeFolders copies them to a disk, so that nothing on the host serves files to a guest.
func (t *template) writeFolders(ctx context.Context) (err error) {
	var trees []vmimage.Tree
	for _, folder := range t.spec.Folders {
		tree := vmimage.Tree(folder)
		switch trees = append(trees, tree); {
		case strings.HasPrefix(tree.Target, "/mnt/"):
			t.request.Mounts, t.mounts = true, append(t.mounts, tree)
		case strings.HasPrefix(tree.Target, "/toolhost/"):
			t.request.Cache = true
		case tree.Target != "/tool":
			return fmt.Errorf("a guest has no place for the folder %s", tree.Target)
		}
	}
	if !slices.ContainsFunc(trees, func(tree vmimage.Tree) bool { return tree.Target == "/tool" }) {
		return errors.New("a guest needs a folder for /tool")
	}
	if t.fingerprint, err = vmimage.Fingerprint(ctx, t.mounts...); err != nil {
		return err
	}
	if t.dir, err = os.MkdirTemp(t.driver.instance.Dir, "template-"); err != nil {
		return err
	}
	return vmimage.WriteDisk(ctx, t.folders(), trees...)
}

// newestGuest is the virtual machine that the installation would now give the tool.
func (t *template) newestGuest(ctx context.Context) (vmm.Guest, error) {
	d := t.driver
	kernel, err := vmimage.InstalledKernel(d.dir)
	if err != nil {
		return vmm.Guest{}, err
	}
	guest, err := d.guest(ctx, kernel, t.spec.Agent, d.monitor.Stream())
	if err == nil {
		guest.Root, err = vmimage.RootDisk(ctx, d.dir, t.spec.Root)
	}
	guest.Memory, guest.CPUs = guestMemory(t.memory+t.spec.In), guestCPUs(t.spec.CPU)
	if d.emulated {
		guest.CPUs = 1 // emulated processors spend what they gain on waiting for each other
	}
	if t.module != nil {
		guest.Args += " " + wake.ModuleVariable + "=" + t.moduleDigest
	}
	return guest, err
}

// guest has neither a root nor a size yet.
func (d *driver) guest(ctx context.Context, kernel vmimage.Kernel, agent, stream string) (vmm.Guest, error) {
	initramfs, err := vmimage.Initramfs(ctx, d.dir, kernel, agent)
	args := strings.TrimSpace(fmt.Sprintf("%s %s=%s %s", kernelArgs, wake.StreamVariable, stream, d.kernelArgs))
	return vmm.Guest{Kernel: kernel.Path, Initramfs: initramfs, Args: args, Blank: d.instance.Path(blankFile)}, err
}

// guestMemory rounds up, so that tools share snapshots. Memory that a guest never touches costs nothing.
func guestMemory(need int64) int64 {
	const step = 1 << 30
	if need > step {
		return (need + step - 1) / step * step
	}
	return max(leastMemory, int64(1)<<bits.Len64(uint64(need-1)))
}

// guestCPUs is one or an even number, as Firecracker asks.
func guestCPUs(share float64) int {
	if share <= 1 {
		return 1
	}
	return min(2*int(math.Ceil(share/2)), maxCPUs)
}

func (t *template) Memory() int64 { return t.memory + t.driver.monitor.Overhead() }

// Stale implements [tiers.Perishable].
func (t *template) Stale(ctx context.Context) bool {
	if guest, err := t.newestGuest(ctx); err == nil && t.driver.key(guest) != t.key {
		return true
	}
	fingerprint, err := vmimage.Fingerprint(ctx, t.mounts...)
	return err == nil && fingerprint != t.fingerprint
}

func (t *template) Close() error {
	if t.base != nil {
		t.driver.bases.release(t.base)
	}
	return os.RemoveAll(t.dir)
}
