//go:build linux

package guest

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

func enterImage() error {
	return errors.Join(
		mount("proc", rootDir+"/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""),
		unix.Chroot(rootDir), unix.Chdir("/"),
		syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 4096, Max: 4096}),
		// The kernel's default follows the size of the guest. The agent sets a tool's own.
		unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}),
		unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}))
}

// dropPrivileges makes the agent the tool's user. It keeps the right to set the clock, which no child inherits.
func dropPrivileges() error {
	prctl := func(option, value uintptr) error {
		if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, option, value, 0); errno != 0 {
			return errno
		}
		return nil
	}
	for capability := uintptr(0); ; capability++ {
		if err := prctl(unix.PR_CAPBSET_DROP, capability); errors.Is(err, unix.EINVAL) {
			break // there are no more
		} else if err != nil {
			return err
		}
	}
	err := errors.Join(prctl(unix.PR_SET_NO_NEW_PRIVS, 1), prctl(unix.PR_SET_KEEPCAPS, 1), syscall.Setgroups(nil), syscall.Setgid(user), syscall.Setuid(user))
	if err != nil {
		return err
	}
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	sets := &[2]unix.CapUserData{{Effective: 1 << unix.CAP_SYS_TIME, Permitted: 1 << unix.CAP_SYS_TIME}}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(sets)), 0); errno != 0 {
		return errno
	}
	return nil
}

// refused are the system calls that would take a tool past its limits, or to the parts of a kernel that most often break.
var refused = []uint32{
	unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_CHROOT, unix.SYS_PIVOT_ROOT,
	unix.SYS_FSOPEN, unix.SYS_FSPICK, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR,
	unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PIDFD_GETFD,
	unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
	unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER, unix.SYS_SYSLOG, unix.SYS_PERSONALITY,
}

// absent are refused in the way that makes a library fall back. A filter cannot read clone3's flags, and a memfd would pass noexec.
var absent = []uint32{unix.SYS_CLONE3, unix.SYS_MEMFD_CREATE}

// filterSystemCalls binds the agent and all that it starts.
func filterSystemCalls() error {
	const (
		numberAt, archAt, firstArgumentAt = 0, 4, 16
		x32                               = 1 << 30
		namespaces                        = unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC |
			unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET
		allow  = unix.SECCOMP_RET_ALLOW
		refuse = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	)
	load := func(at uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: at}
	}
	verdict := func(v uint32) unix.SockFilter { return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: v} }
	// when goes on to the next instructions if the test holds, and otherwise skips so many.
	when := func(test uint16, value uint32, skip uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jf: skip}
	}
	arch := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	program := []unix.SockFilter{
		load(archAt), {Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: arch, Jt: 1}, verdict(refuse),
		load(numberAt), when(unix.BPF_JGE, x32, 1), verdict(refuse),
	}
	for _, number := range refused {
		program = append(program, when(unix.BPF_JEQ, number, 1), verdict(refuse))
	}
	for _, number := range absent {
		program = append(program, when(unix.BPF_JEQ, number, 1), verdict(unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS)))
	}
	program = append(program,
		when(unix.BPF_JEQ, unix.SYS_CLONE, 4), load(firstArgumentAt), when(unix.BPF_JSET, namespaces, 1), verdict(refuse), verdict(allow),
		// No vsock: it leads to the host.
		when(unix.BPF_JEQ, unix.SYS_SOCKET, 8), load(firstArgumentAt),
		when(unix.BPF_JEQ, unix.AF_UNIX, 1), verdict(allow),
		when(unix.BPF_JEQ, unix.AF_INET, 1), verdict(allow),
		when(unix.BPF_JEQ, unix.AF_INET6, 1), verdict(allow), verdict(refuse),
		verdict(allow))
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_TSYNC|unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH, uintptr(unsafe.Pointer(&filter))); errno != 0 {
		return errno
	}
	return nil
}

// readAhead puts what most tools start with in the page cache, which clones then share. It runs none of it.
func readAhead() {
	const most = 16 << 20
	for _, pattern := range []string{"/bin/sh", "/usr/bin/python3", "/usr/lib/*/lib[cmz].so.[0-9]", "/lib64/ld-*"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths[:min(len(paths), 4)] {
			if file, err := os.Open(path); err == nil {
				if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() < most {
					_, _ = io.CopyN(io.Discard, file, info.Size())
				}
				file.Close()
			}
		}
	}
}
