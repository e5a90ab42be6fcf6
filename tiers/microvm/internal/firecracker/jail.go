//go:build linux

package firecracker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/tiers/internal/rundir"
	"github.com/toolhost/toolhost/tiers/microvm/internal/snapshot"
	"github.com/toolhost/toolhost/tiers/microvm/internal/vmm"
)

// Paths in a jail. They are the same in each, as a snapshot holds some of them.
const (
	kernelFile    = "/vmlinux"
	initramfsFile = "/initramfs"
	rootFile      = "/root.img"
	blankFile     = "/blank.img"
	foldersFile   = "/folders.img"
	stateFile     = "/state"
	memoryFile    = "/memory"
	apiSocket     = "/run/firecracker.socket"
	vsockSocket   = "/run/vsock"
)

// A jail is the root folder of one Firecracker. That can write there, so the host follows no link in it.
type jail struct {
	cell *vmm.Cell
	root *os.File
}

// start runs Firecracker in a jail that has these files of the host's, and where it can write files of at most maxFile bytes.
func (m *Monitor) start(ctx context.Context, cell *vmm.Cell, files map[string]string, maxFile int64) (*vm, error) {
	// The jailer names the jail after the program itself, not after a link to it.
	program, err := filepath.EvalSymlinks(m.firecracker)
	if err != nil {
		return nil, err
	}
	root := filepath.Join(cell.Dir, filepath.Base(program), cell.ID, "root")
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	for name, source := range files {
		if err := m.link(source, root+name); err != nil {
			return nil, err
		}
	}
	j := jail{cell: cell}
	if j.root, err = os.Open(root); err != nil {
		return nil, err
	}
	cell.Own(j.root)
	user := strconv.Itoa(cell.User)
	// With neither --daemonize nor --new-pid-ns, the jailer's process becomes Firecracker's.
	args := append(m.cgroupArgs(cell.Group), "--id", cell.ID, "--exec-file", program, "--uid", user, "--gid", user, "--chroot-base-dir", cell.Dir,
		"--resource-limit", fmt.Sprint("fsize=", maxFile), "--resource-limit", "no-file=256",
		"--", "--api-sock", apiSocket, "--level", "Warning")
	if err := cell.Run(exec.Command(m.jailer, args...)); err != nil {
		return nil, err
	}
	err = cell.Await(func() (bool, error) {
		conn, err := j.dial(ctx, apiSocket)
		if err == nil {
			conn.Close()
		}
		return err == nil, nil
	})
	if err != nil {
		return nil, err
	}
	if group, err := m.mounts.Of(cell.PID()); err != nil || !group.Named(rundir.CgroupName(cell.ID)) {
		return nil, errors.Join(errors.New("the jailer moved it out of its cgroup, so its limits could not be enforced"), err)
	}
	return newVM(j), nil
}

func (j jail) resolve(name string, flags uint64) (*os.File, error) {
	fd, err := unix.Openat2(int(j.root.Fd()), name, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, &os.PathError{Op: "open in the jail", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// dial goes by a descriptor, which also fits a socket's address where a jail's path would not.
func (j jail) dial(ctx context.Context, name string) (net.Conn, error) {
	socket, err := j.resolve(name, unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprint("/proc/self/fd/", socket.Fd()))
}

// open opens a file that Firecracker has written. The cell owns it.
func (j jail) open(name string) (*os.File, error) {
	file, err := j.resolve(name, unix.O_RDONLY|unix.O_NONBLOCK)
	if err == nil {
		j.cell.Own(file)
	}
	return file, err
}

// link shares a file that only root can change. One on another filesystem is copied, once.
func (m *Monitor) link(source, target string) error {
	err := os.Link(source, target)
	if !errors.Is(err, unix.EXDEV) {
		return err
	}
	m.copying.Lock()
	defer m.copying.Unlock()
	kept := filepath.Join(m.copies, fmt.Sprintf("copy-%.12x", sha256.Sum256([]byte(vmm.Stamp(source)))))
	if _, err := os.Stat(kept); err != nil {
		if err := copyFile(source, kept); err != nil {
			return errors.Join(err, os.RemoveAll(kept))
		}
	}
	return os.Link(kept, target)
}

func copyFile(source, target string) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.Create(target)
	if err != nil {
		return err
	}
	return errors.Join(snapshot.Copy(to, from), to.Chmod(0o444), to.Close())
}
