//go:build linux

package microvm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/internal/vmimage"
	"github.com/toolhost/toolhost/tiers/internal/cgroup"
	"github.com/toolhost/toolhost/tiers/microvm/internal/firecracker"
	"github.com/toolhost/toolhost/tiers/microvm/internal/qemu"
	"github.com/toolhost/toolhost/tiers/microvm/internal/vmm"
	"github.com/toolhost/toolhost/tiers/microvm/internal/wake"
)

// A host is where the choice of a VMM looks.
type host struct {
	cpuinfo, kvm string
	lookPath     func(string) (string, error)
	// patience is how long a guest may take to boot on a KVM that works.
	patience time.Duration
}

var thisHost = host{cpuinfo: "/proc/cpuinfo", kvm: "/dev/kvm", lookPath: exec.LookPath, patience: 10 * time.Second}

// A choice is a VMM, with the reason for it and against any that would have been better.
type choice struct {
	monitor  vmm.Monitor
	emulated bool
	why      string
}

func (d *driver) choose(ctx context.Context, config Config, h host, mounts cgroup.Mounts) (choice, error) {
	var against []string
	chosen := func(monitor vmm.Monitor, name string, emulated bool) (choice, error) {
		return choice{monitor, emulated, strings.Join(append([]string{name}, against...), "; ")}, nil
	}
	noKVM := h.checkKVM()
	if noKVM != nil {
		against = append(against, "not KVM: "+noKVM.Error())
	}
	if noKVM == nil && config.VMM != QEMU {
		monitor, err := firecracker.Find(ctx, h.lookPath, d.instance.Dir, mounts)
		if err == nil {
			err = d.probe(ctx, monitor, h.patience)
		}
		if err == nil {
			return chosen(monitor, "Firecracker "+monitor.Version+" under its jailer, on KVM", false)
		}
		against = append(against, "not Firecracker: "+err.Error())
	}
	path, err := h.lookPath(qemu.Program)
	switch {
	case config.VMM == Firecracker:
		return choice{}, errors.New(strings.Join(against, "; "))
	case err != nil:
		return choice{}, errors.New(strings.Join(append(against, "not QEMU: "+qemu.Program+" is not on PATH (run `toolhost setup` as root)"), "; "))
	case noKVM == nil:
		monitor := &qemu.Monitor{Path: path}
		if monitor.Groups, err = h.kvmGroups(); err == nil {
			err = d.probe(ctx, monitor, h.patience)
		}
		if err == nil {
			return chosen(monitor, "QEMU on KVM", false)
		}
		against = append(against, "not QEMU on KVM: "+err.Error())
	}
	if err := ctx.Err(); err != nil {
		return choice{}, err // a probe that was cut short has shown nothing
	}
	if !config.AllowEmulation {
		return choice{}, fmt.Errorf("%s; use a machine where KVM works or, to try things out with no security boundary, pass --allow-emulation", strings.Join(against, "; "))
	}
	return chosen(&qemu.Monitor{Path: path, Emulate: true}, "QEMU's emulator, which is no security boundary", true)
}

// checkKVM does not open the device: without the processor's help, one that opens is a hypervisor in software, on which a guest can hang.
func (h host) checkKVM() error {
	flags := strings.Fields(processor(h.cpuinfo))
	if !slices.Contains(flags, "vmx") && !slices.Contains(flags, "svm") {
		return errors.New("the processor offers no virtualisation (it has no vmx or svm flag)")
	}
	if _, err := os.Stat(h.kvm); err != nil {
		return fmt.Errorf("there is no %s (load kvm_intel or kvm_amd)", h.kvm)
	}
	return nil
}

// kvmGroups are the groups with which an ordinary user can open the device.
func (h host) kvmGroups() ([]uint32, error) {
	var info unix.Stat_t
	switch err := unix.Stat(h.kvm, &info); {
	case err != nil || info.Mode&0o006 == 0o006:
		return nil, err
	case info.Mode&0o060 == 0o060 && info.Gid != 0:
		return []uint32{info.Gid}, nil
	}
	return nil, fmt.Errorf("only root can open %[1]s, and QEMU does not run as root (run `chgrp kvm %[1]s && chmod g+rw %[1]s`)", h.kvm)
}

// processor returns the lines that describe the first processor, without those that change as it runs.
func processor(cpuinfo string) string {
	text, _ := os.ReadFile(cpuinfo)
	first, _, _ := strings.Cut(string(text), "\n\n")
	var kept strings.Builder
	for line := range strings.Lines(first) {
		if name, _, _ := strings.Cut(line, ":"); slices.Contains([]string{"model name", "stepping", "microcode", "flags"}, strings.TrimSpace(name)) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

// probes holds a *probeResult for each monitor's identity. A failure stands for a while, so that calls cannot make a host probe without end.
var probes sync.Map

type probeResult struct {
	err error
	at  time.Time
}

// probe boots a guest that stops at once.
func (d *driver) probe(ctx context.Context, monitor vmm.Monitor, patience time.Duration) error {
	kernel, err := vmimage.InstalledKernel(d.dir)
	if err != nil {
		return err
	}
	key := monitor.Identity() + kernel.Path
	if known, ok := probes.Load(key); ok {
		if result := known.(*probeResult); result.err == nil || time.Since(result.at) < time.Minute {
			return result.err
		}
	}
	agent, err := d.dir.Agent(ctx, d.log)
	if err != nil {
		return err
	}
	guest, err := d.guest(ctx, kernel, agent, wake.None)
	if err != nil {
		return err
	}
	guest.Root, guest.Memory, guest.CPUs = guest.Blank, leastMemory, 1
	cell, err := d.newCell(monitor, guest.Memory, d.startCPU(0))
	if err != nil {
		return err
	}
	err = d.within(ctx, cell, patience, func(ctx context.Context) error {
		if _, err := monitor.Boot(ctx, cell, guest); err != nil {
			return err
		}
		if <-cell.Ended(); !strings.Contains(cell.Console(), wake.Booted) {
			return vmm.ErrEnded
		}
		return nil
	})
	if err != nil {
		err = fmt.Errorf("a trial guest did not boot: %w", err)
	}
	if ctx.Err() == nil {
		probes.Store(key, &probeResult{err, time.Now()})
	}
	return errors.Join(err, cell.Destroy())
}
