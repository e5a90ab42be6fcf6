//go:build linux

package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/tiers/microvm/internal/wake"
)

const (
	initPath  = "/init"
	agentName = "toolhost-agent"
	user      = 65534

	// Paths in the initramfs. The agent sees only what is under rootDir.
	modulesDir = "/modules"
	rootDir    = "/image"
	diskDir    = "/disk"
	inboxDir   = "/inbox"
	cgroupDir  = "/cgroup"
	agentGroup = cgroupDir + "/agent"
	toolGroup  = cgroupDir + "/tool"
)

// RunIfBooted takes the process over if it is a microVM's init, or the agent that this starts.
func RunIfBooted() {
	if os.Getpid() != 1 {
		return
	}
	switch os.Args[0] {
	case initPath:
		report(runInit())
		// A reset ends the VMM, and is quieter than the panic that follows init's exit.
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	case agentName:
		report(runAgent())
	default:
		return
	}
	os.Exit(1)
}

func report(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "toolhost-guest:", err)
	}
	_ = unix.IoctlSetInt(2, unix.TCSBRK, 1) // waits until the console has sent it all
}

// A system is a guest that has booted.
type system struct {
	// disk is the device that will have the tool's folders.
	disk string
	// agent is the socket to the agent, and agentPID its process.
	agent, agentPID int
}

func runInit() error {
	kind := os.Getenv(wake.StreamVariable)
	if kind == wake.None {
		fmt.Println(wake.Booted)
		return nil
	}
	s := new(system)
	err := inOrder(mountKernelFiles, func() error { return loadModules(kind) }, s.mountImage, makeDevices, configure, s.startAgentAhead)
	if err != nil {
		return err
	}
	host, request, err := awaitHost(kind)
	if err != nil {
		return err
	}
	failure := s.wake(request, host)
	if err := errors.Join(wake.Answer(host, failure), failure); err != nil {
		return err
	}
	if kind != wake.Serial {
		go s.endWith(host)
	}
	var status unix.WaitStatus
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(s.agentPID, &status, 0, nil)
	}
	if events, _ := os.ReadFile(agentGroup + "/memory.events"); figure(events, "oom_kill") > 0 {
		fmt.Println(wake.OutOfMemory)
	}
	return fmt.Errorf("the agent ended with status %#x", uint32(status))
}

// endWith ends a guest whose host has gone. The jailer's change of user keeps Firecracker from dying with its parent, as QEMU does.
func (s *system) endWith(host descriptor) {
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(host), Events: unix.POLLRDHUP}}, -1)
		if err == nil {
			_ = unix.Kill(s.agentPID, unix.SIGKILL)
		}
		if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, target, err)
	}
	return nil
}

func mountKernelFiles() error {
	unix.Umask(0)
	for _, dir := range []string{"/proc", rootDir, diskDir, inboxDir, cgroupDir} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	// This option, where the kernel has it, makes moving a process between groups quick.
	err := mount("cgroup2", cgroupDir, "cgroup2", 0, "favordynmods")
	if err != nil {
		err = mount("cgroup2", cgroupDir, "cgroup2", 0, "")
	}
	return errors.Join(err, mount("proc", "/proc", "proc", 0, ""), mount("devtmpfs", "/dev", "devtmpfs", 0, ""))
}

// loadModules loads the initramfs's modules in order, except those for a stream that this guest lacks.
func loadModules(kind string) error {
	unwanted := map[string][]string{wake.Serial: {"vsock"}, wake.Vsock: {"virtio_console", "vsock_loopback"}}[kind]
	paths, _ := filepath.Glob(modulesDir + "/*")
next:
	for _, path := range paths {
		for _, part := range unwanted {
			if strings.Contains(path, part) {
				continue next
			}
		}
		image, err := os.Open(path)
		if err == nil {
			err = errors.Join(unix.FinitModule(int(image.Fd()), "", 0), image.Close())
		}
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("loading %s, which must be this kernel's own: %w", path, err)
		}
	}
	return os.RemoveAll(modulesDir)
}

// mountImage tells the two disks apart by what is on them, as their order is the VMM's choice.
func (s *system) mountImage() (err error) {
	for _, disks := range [][2]string{{"/dev/vda", "/dev/vdb"}, {"/dev/vdb", "/dev/vda"}} {
		if err = mountDisk(disks[0], rootDir, unix.MS_SILENT); err != nil {
			continue
		}
		if _, err = os.Stat(rootDir + "/proc"); err == nil {
			s.disk = disks[1]
			return nil
		}
		err = errors.Join(err, unix.Unmount(rootDir, 0))
	}
	return fmt.Errorf("%w; the kernel needs virtio_mmio, virtio_blk and erofs", err)
}

func mountDisk(device, target string, flags uintptr) error {
	return mount(device, target, "erofs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|flags, "")
}

// makeDevices gives tools a /dev with no console, disk or stream in it.
func makeDevices() error {
	const dev = rootDir + "/dev"
	if err := mount("dev", dev, "tmpfs", unix.MS_NOSUID|unix.MS_NOEXEC, "mode=755,size=4k"); err != nil {
		return err
	}
	errs := []error{os.Mkdir(dev+"/shm", 0o755)}
	for name, minor := range map[string]uint32{"null": 3, "zero": 5, "full": 7, "random": 8, "urandom": 9} {
		errs = append(errs, unix.Mknod(dev+"/"+name, unix.S_IFCHR|0o666, int(unix.Mkdev(1, minor))))
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		errs = append(errs, os.Symlink("/proc/self/fd"+target, dev+"/"+name))
	}
	return errors.Join(append(errs, mount("dev", dev, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NOEXEC, ""))...)
}

func configure() error {
	for name, value := range map[string]string{
		"kernel/hostname":          "toolhost",
		"kernel/modules_disabled":  "1",
		"kernel/dmesg_restrict":    "1",
		"kernel/kptr_restrict":     "2",
		"user/max_user_namespaces": "0",
		// A tool that asks for too much then meets its limit, as in other tiers, and not a refusal.
		"vm/overcommit_memory": "1",
	} {
		if err := write("/proc/sys/"+name, value); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	// With a group each, the agent gets half of the processor however many processes the tool has.
	return errors.Join(raiseLoopback(), write(cgroupDir+"/cgroup.subtree_control", "+memory +pids +cpu"),
		os.Mkdir(agentGroup, 0o755), os.Mkdir(toolGroup, 0o755), os.Chown(cgroupDir+"/cgroup.procs", user, user))
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

func write(path, value string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(value))
		unix.Close(fd)
	}
	if err != nil {
		return fmt.Errorf("writing %q to %s: %w", value, path, err)
	}
	return nil
}

// startAgentAhead lends the agent its module, if the snapshot is to be of one. The disk is then let go, as a clone has another.
func (s *system) startAgentAhead() error {
	if os.Getenv(wake.ModuleVariable) == "" {
		return s.startAgent()
	}
	return inOrder(func() error { return s.mountFolders(wake.Request{Cache: true}) }, s.startAgent, func() error {
		return errors.Join(unix.Unmount(rootDir+"/tool", 0), unix.Unmount(rootDir+"/toolhost", 0), unix.Unmount(diskDir, 0))
	})
}

// startAgent returns once the agent has confined itself, so that no clone spends time on that.
func (s *system) startAgent() error {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	s.agent = ends[0]
	s.agentPID, err = syscall.ForkExec(initPath, []string{agentName}, &syscall.ProcAttr{
		Env:   []string{fmt.Sprint("GOMAXPROCS=", runtime.NumCPU()), wake.ModuleVariable + "=" + os.Getenv(wake.ModuleVariable)},
		Files: []uintptr{0, 1, 2, uintptr(ends[1])},
		Sys:   &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Setsid: true},
	})
	unix.Close(ends[1])
	if err != nil {
		return fmt.Errorf("starting the agent: %w", err)
	}
	if _, err := descriptor(s.agent).Read(make([]byte, 1)); err != nil {
		return fmt.Errorf("the agent ended as it started: %w", err)
	}
	return nil
}
