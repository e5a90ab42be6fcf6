//go:build linux

package guest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/tiers/microvm/internal/wake"
	"github.com/toolhost/toolhost/tiers/sandbox/agent"
)

// initSocket is the agent's end of its socket to init.
const initSocket = 3

// A machine is the guest's cgroups, as files that the agent opened while it could still reach them.
type machine struct {
	agentProcs, agentLimit           int
	toolProcs, toolStats, toolEvents int
	memory                           int64
}

func runAgent() error {
	unix.CloseOnExec(initSocket)
	m := new(machine)
	if err := inOrder(m.open, enterImage, dropPrivileges, filterSystemCalls); err != nil {
		return fmt.Errorf("confining the agent: %w", err)
	}
	if os.Getenv(wake.ModuleVariable) != "" {
		agent.Preload()
	} else {
		readAhead()
	}
	agent.Rehearse()
	debug.FreeOSMemory()
	if _, err := descriptor(initSocket).Write([]byte{0}); err != nil {
		return err
	}
	request, stream, err := awaitInit()
	if err != nil {
		return err
	}
	m.memory = memoryLimit(request)
	return agent.ServeIn(m, stream)
}

func (m *machine) open() (err error) {
	for fd, path := range map[*int]string{
		&m.agentProcs: agentGroup + "/cgroup.procs", &m.agentLimit: agentGroup + "/memory.max",
		&m.toolProcs: toolGroup + "/cgroup.procs", &m.toolStats: toolGroup + "/memory.stat", &m.toolEvents: toolGroup + "/memory.events",
	} {
		mode := unix.O_WRONLY
		if fd == &m.toolStats || fd == &m.toolEvents {
			mode = unix.O_RDONLY
		}
		if *fd, err = unix.Open(path, mode|unix.O_CLOEXEC, 0); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return join(m.agentProcs)
}

func join(procs int) error {
	_, err := unix.Write(procs, []byte("0"))
	return err
}

// awaitInit returns in a clone, with the writable side of /in as the working directory.
func awaitInit() (wake.Request, *os.File, error) {
	data, control := make([]byte, wake.Size), make([]byte, unix.CmsgSpace(2*4))
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		_, _, _, _, err = unix.Recvmsg(initSocket, data, control, unix.MSG_CMSG_CLOEXEC)
	}
	messages, _ := unix.ParseSocketControlMessage(control)
	if err != nil || len(messages) != 1 {
		return wake.Request{}, nil, errors.Join(errors.New("init sent no stream"), err)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return wake.Request{}, nil, err
	}
	request, err := wake.Decode(data)
	err = errors.Join(err, unix.SetNonblock(fds[0], true), unix.Fchdir(fds[1]), unix.Close(fds[1]))
	return request, os.NewFile(uintptr(fds[0]), "stream"), err
}

// Bind implements [agent.Machine]. The host's time is late by its journey, so a clock that is a little ahead of it is right.
func (m *machine) Bind(now time.Time, bytes int64) error {
	if ahead := time.Since(now); ahead < 0 || ahead > time.Second {
		at := unix.NsecToTimespec(now.UnixNano())
		if err := unix.ClockSettime(unix.CLOCK_REALTIME, &at); err != nil {
			return err
		}
	}
	if bytes == 0 {
		return nil
	}
	_, err := unix.Write(m.agentLimit, strconv.AppendInt(nil, m.memory+bytes, 10))
	return err
}

// Confine implements [agent.Machine]. A child is born in its parent's group, so the agent goes there for the moment.
func (m *machine) Confine(start func() (int, error)) (int, error) {
	if err := join(m.toolProcs); err != nil {
		return 0, err
	}
	pid, err := start()
	return pid, errors.Join(err, join(m.agentProcs))
}

// Memory implements [agent.Machine].
func (m *machine) Memory() int64 {
	stats := reread(m.toolStats)
	return figure(stats, "anon") + figure(stats, "shmem")
}

// OutOfMemory implements [agent.Machine].
func (m *machine) OutOfMemory() bool { return figure(reread(m.toolEvents), "oom_kill") > 0 }

func reread(fd int) []byte {
	text := make([]byte, 512)
	n, _ := unix.Pread(fd, text, 0)
	return text[:max(n, 0)]
}

// figure finds the line "name number" in a cgroup's file.
func figure(text []byte, name string) int64 {
	for line := range bytes.Lines(text) {
		if number, found := bytes.CutPrefix(line, []byte(name+" ")); found {
			n, _ := strconv.ParseInt(string(bytes.TrimSpace(number)), 10, 64)
			return n
		}
	}
	return 0
}
