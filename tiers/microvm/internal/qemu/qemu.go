//go:build linux

// Package qemu runs guests on QEMU's microvm machine, with KVM or on its emulator.
//
// QEMU has a user of its own and its seccomp sandbox. It is handed each of its
// files as a descriptor, so none of their folders is open to it.
package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/tiers/microvm/internal/snapshot"
	"github.com/toolhost/toolhost/tiers/microvm/internal/vmm"
	"github.com/toolhost/toolhost/tiers/microvm/internal/wake"
)

// Program is QEMU's usual name.
const Program = "qemu-system-x86_64"

// translatedMiB bounds the emulator's translated code.
const translatedMiB = 96

// A Monitor is a [vmm.Monitor].
type Monitor struct {
	Path    string
	Emulate bool
	// Groups are given to QEMU, so that it can open /dev/kvm.
	Groups []uint32
}

// Identity implements [vmm.Monitor].
func (m *Monitor) Identity() string { return fmt.Sprint(vmm.Stamp(m.Path), m.machine()) }

// Stream implements [vmm.Monitor]. QEMU's vsock would need a device of the host's kernel.
func (*Monitor) Stream() string { return wake.Serial }

// Overhead implements [vmm.Monitor].
func (m *Monitor) Overhead() int64 {
	if m.Emulate {
		return (64 + translatedMiB) << 20
	}
	return 64 << 20
}

// Charge implements [vmm.Monitor]. The first clone to touch a blank page pays for the shared page of zeros as well as its own.
func (*Monitor) Charge(bytes int64) int64 { return 2 * bytes }

func (m *Monitor) machine() []string {
	processor := []string{"-accel", "kvm", "-cpu", "host,vmx=off,svm=off"}
	if m.Emulate {
		// With these a guest copies memory a byte at a time, and walks a fifth level of page tables.
		processor = []string{"-accel", fmt.Sprint("tcg,tb-size=", translatedMiB), "-cpu", "max,erms=off,la57=off,svm=off"}
	}
	return append(processor,
		"-machine", "microvm,acpi=on,rtc=on,memory-backend=ram,mem-merge=off,dump-guest-core=off",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-global", "virtio-mmio.force-legacy=false",
		"-device", "virtio-blk-device,drive=root", "-device", "virtio-blk-device,drive=folders",
		"-device", "virtio-serial-device,max_ports=2", "-device", "virtserialport,chardev=stream",
		"-mon", "chardev=control,mode=control")
}

// A vm is one QEMU, from when its command line is put together.
type vm struct {
	cell    *vmm.Cell
	cmd     *exec.Cmd
	failure error // in putting it together

	control *control
	stream  net.Conn
	memory  *os.File
}

// hand gives QEMU a file, and returns its descriptor there. The cell owns it.
func (v *vm) hand(file *os.File, err error) int {
	if err != nil {
		v.failure = errors.Join(v.failure, err)
		return -1
	}
	v.cell.Own(file)
	v.cmd.ExtraFiles = append(v.cmd.ExtraFiles, file)
	return 2 + len(v.cmd.ExtraFiles)
}

func pathOf(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

func (v *vm) add(args ...string) { v.cmd.Args = append(v.cmd.Args, args...) }

// connect makes a character device, and returns its two ends.
func (v *vm) connect(id string) (ours net.Conn, theirs *os.File) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		file := os.NewFile(uintptr(ends[0]), id)
		defer file.Close()
		theirs = os.NewFile(uintptr(ends[1]), id)
		v.add("-chardev", fmt.Sprintf("socket,id=%s,fd=%d", id, v.hand(theirs, nil)))
		if ours, err = net.FileConn(file); err == nil {
			v.cell.Own(ours)
		}
	}
	v.failure = errors.Join(v.failure, err)
	return ours, theirs
}

func (m *Monitor) newVM(cell *vmm.Cell, guest vmm.Guest, folders string) *vm {
	v := &vm{cell: cell, cmd: exec.Command(m.Path, m.machine()...)}
	v.cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(cell.User), Gid: uint32(cell.User), Groups: m.Groups}}
	v.add("-m", fmt.Sprint(guest.Memory>>20), "-smp", fmt.Sprintf("%d,threads=1", guest.CPUs))
	for id, disk := range map[string]string{"root": guest.Root, "folders": folders} {
		v.add("-drive", fmt.Sprintf("id=%s,file=%s,format=raw,if=none,readonly=on,file.locking=off,throttling.bps-read=%d,throttling.iops-read=%d",
			id, pathOf(v.hand(os.Open(disk))), vmm.DiskBytes, vmm.DiskRequests))
	}
	return v
}

func (v *vm) addMemory(guest vmm.Guest, fd int, share string) {
	v.add("-object", fmt.Sprintf("memory-backend-file,id=ram,size=%d,mem-path=%s,share=%s", guest.Memory, pathOf(fd), share))
}

// start returns once QEMU takes commands. Its guest has yet to run.
func (v *vm) start() error {
	control, theirControl := v.connect("control")
	stream, theirStream := v.connect("stream")
	if v.failure != nil {
		return v.failure
	}
	err := v.cell.Run(v.cmd)
	// Only once these are closed does QEMU's end show as the end of a stream.
	if err := errors.Join(err, theirControl.Close(), theirStream.Close()); err != nil {
		return err
	}
	v.control, v.stream = newControl(control.(*net.UnixConn)), stream
	if err := v.control.run("qmp_capabilities", nil, nil); err != nil {
		return err
	}
	// A snapshot's memory is a file that both sides map, so only the devices migrate.
	return v.control.run("migrate-set-capabilities", object{"capabilities": []object{{"capability": "x-ignore-shared", "state": true}}}, nil)
}

func newMemory(size int64) (*os.File, error) {
	fd, err := unix.MemfdCreate("toolhost-guest", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("making a guest's memory: %w", err)
	}
	file := os.NewFile(uintptr(fd), "memory")
	if err := file.Truncate(size); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Boot implements [vmm.Monitor].
func (m *Monitor) Boot(_ context.Context, cell *vmm.Cell, guest vmm.Guest) (_ vmm.VM, err error) {
	v := m.newVM(cell, guest, guest.Blank)
	args := guest.Args + " reboot=t"
	if m.Emulate {
		// An emulator is no boundary to begin with, and guarding against speculation is slow in one.
		args += fmt.Sprintf(" tsc_early_khz=%d tsc=reliable no_timer_check mitigations=off", counterKHz())
	}
	v.add("-S", "-append", args, "-kernel", pathOf(v.hand(os.Open(guest.Kernel))), "-initrd", pathOf(v.hand(os.Open(guest.Initramfs))))
	v.memory, err = newMemory(guest.Memory)
	v.addMemory(guest, v.hand(v.memory, err), "on")
	if err := v.start(); err != nil {
		return nil, err
	}
	return v, v.control.run("cont", nil, nil)
}

func (v *vm) Dial(context.Context) (io.ReadWriter, error) { return v.stream, nil }

// Save migrates the guest as it runs, so that a clone runs as soon as it has been read.
func (v *vm) Save(context.Context) (state, memory *os.File, err error) {
	if state, err = newMemory(0); err != nil {
		return nil, nil, err
	}
	v.cell.Own(state)
	if err := v.control.migrate("migrate", state); err != nil {
		return nil, nil, err
	}
	return state, v.memory, v.cell.Await(func() (bool, error) {
		var migration struct {
			Status string
			Cause  string `json:"error-desc"`
		}
		err := v.control.run("query-migrate", nil, &migration)
		if migration.Status == "failed" {
			err = fmt.Errorf("QEMU could not save the guest: %.300s", migration.Cause)
		}
		return migration.Status == "completed", err
	})
}

// A sealed is a snapshot in memory that nothing can change. QEMU opens a guest's
// memory for writing even to map it privately, and could otherwise alter every later clone.
type sealed struct {
	monitor       *Monitor
	state, memory *os.File
}

// Open implements [vmm.Monitor].
func (m *Monitor) Open(state, memory, _ string) (_ vmm.Snapshot, err error) {
	s := &sealed{monitor: m}
	if s.state, err = seal(state); err != nil {
		return nil, err
	}
	if s.memory, err = seal(memory); err != nil {
		return nil, errors.Join(err, s.state.Close())
	}
	return s, nil
}

func seal(path string) (*os.File, error) {
	from, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer from.Close()
	file, err := newMemory(0)
	if err != nil {
		return nil, err
	}
	if err = snapshot.Copy(file, from); err == nil {
		_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// reopen gives a clone an offset of its own.
func reopen(file *os.File) (*os.File, error) { return os.Open(pathOf(int(file.Fd()))) }

func (s *sealed) Restore(_ context.Context, cell *vmm.Cell, guest vmm.Guest, folders string) (vmm.VM, error) {
	v := s.monitor.newVM(cell, guest, folders)
	v.add("-incoming", "defer")
	v.addMemory(guest, v.hand(reopen(s.memory)), "off")
	state, err := reopen(s.state)
	if err != nil {
		return nil, err
	}
	defer state.Close()
	if err := v.start(); err != nil {
		return nil, err
	}
	if err := v.control.migrate("migrate-incoming", state); err != nil {
		return nil, err
	}
	return v, cell.Await(func() (bool, error) {
		var status struct{ Running bool }
		err := v.control.run("query-status", nil, &status)
		return status.Running, err
	})
}

func (s *sealed) Close() error { return errors.Join(s.state.Close(), s.memory.Close()) }
