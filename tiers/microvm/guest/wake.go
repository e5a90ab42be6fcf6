//go:build linux

package guest

import (
	"errors"
	"fmt"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/tiers/microvm/internal/wake"
)

// wake makes a clone its own, and only then lets the agent hear the host.
func (s *system) wake(r wake.Request, host descriptor) error {
	now := unix.NsecToTimespec(r.Now.UnixNano())
	memory := strconv.FormatInt(memoryLimit(r), 10)
	err := inOrder(
		func() error { return unix.ClockSettime(unix.CLOCK_REALTIME, &now) },
		func() error { return reseed(r.Seed) },
		func() error { return s.mountFolders(r) },
		func() error { return mountScratch(r) },
		func() error { return write(agentGroup+"/memory.max", memory) },
		func() error { return write(toolGroup+"/memory.max", memory) },
		func() error { return write(toolGroup+"/pids.max", strconv.FormatInt(r.Processes, 10)) },
	)
	if err != nil {
		return err
	}
	inbox, err := unix.Open(inboxDir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	r.Seed = [32]byte{}
	return unix.Sendmsg(s.agent, r.Encode(), unix.UnixRights(int(host), inbox), nil, 0)
}

// memoryLimit counts scratch space, which is memory too.
func memoryLimit(r wake.Request) int64 { return r.Memory + max(r.Tmp, r.Out) }

// reseed mixes the host's entropy into the pool, and has the kernel's generator take it at once.
func reseed(seed [32]byte) error {
	random, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(random)
	entropy := struct {
		bits, size int32
		data       [32]byte
	}{256, 32, seed}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(random), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&entropy))); errno != 0 {
		return fmt.Errorf("adding entropy: %w", errno)
	}
	if err := unix.IoctlSetInt(random, unix.RNDRESEEDCRNG, 0); err != nil {
		return fmt.Errorf("reseeding: %w", err)
	}
	return nil
}

func bind(source, target string) error { return mount(source, rootDir+target, "", unix.MS_BIND, "") }

func (s *system) mountFolders(r wake.Request) error {
	err := errors.Join(mountDisk(s.disk, diskDir, 0), bind(diskDir+"/tool", "/tool"))
	if err == nil && r.Mounts {
		err = bind(diskDir+"/mnt", "/mnt")
	}
	if err == nil && r.Cache {
		err = bind(diskDir+"/toolhost", "/toolhost")
	}
	return err
}

// mountScratch leaves what the tool is not granted as it is in the image: empty and read-only.
func mountScratch(r wake.Request) (err error) {
	const sealed = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	tmpfs := func(target string, size int64, flags uintptr) error {
		return mount("tmpfs", target, "tmpfs", flags, "mode=755,uid=65534,gid=65534,size="+strconv.FormatInt(size, 10))
	}
	flags := uintptr(sealed)
	if r.Exec {
		flags &^= unix.MS_NOEXEC
	}
	if r.In > 0 {
		err = errors.Join(tmpfs(inboxDir, r.In, sealed), bind(inboxDir, "/in"),
			mount("tmpfs", rootDir+"/in", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|sealed, ""))
	}
	if r.Tmp > 0 {
		err = errors.Join(err, tmpfs(rootDir+"/tmp", r.Tmp, flags), bind(rootDir+"/tmp", "/dev/shm"))
	}
	if r.Out > 0 {
		err = errors.Join(err, tmpfs(rootDir+"/out", r.Out, flags))
	}
	return err
}
