//go:build linux

package agent

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/outcome"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

const (
	// watchEvery is how often a running command's use of memory, processes and space is looked at.
	watchEvery = 40 * time.Millisecond
	// memoryAllowance covers the agent, and the least that any process needs.
	memoryAllowance = 12 << 20
)

// A command is a native tool.
type command struct {
	manifest *manifests.Manifest
	program  string
	env      []string

	// These are set by start. The files are the agent's ends of the pipes.
	stdin, stdout, stderr *os.File
	exited                chan struct{}
	status                unix.WaitStatus
}

func findCommand(setup *wire.Setup) (tool, *tiers.Error) {
	m := &setup.Manifest
	name := m.Run.Command[0]
	dirs := []string{""}
	if !strings.Contains(name, "/") {
		for _, variable := range setup.Env {
			if list, ok := strings.CutPrefix(variable, "PATH="); ok {
				dirs = strings.Split(list, ":")
			}
		}
	}
	for _, dir := range dirs {
		program := path.Join(dir, name)
		if !path.IsAbs(program) {
			program = path.Join(wire.ToolDir, program)
		}
		_, err := exec.LookPath(program)
		if err == nil {
			return &command{manifest: m, program: program, env: setup.Env}, nil
		}
		if errors.Is(err, os.ErrPermission) && len(dirs) == 1 {
			return nil, tiers.Errorf(tiers.ToolError, "tool %q cannot start: %q is not executable; chmod +x it, or name its interpreter in run.command", m.Name, name)
		}
	}
	return nil, tiers.Errorf(tiers.ToolError,
		"tool %q cannot start: there is no program %q in the image %q; correct run.command (a program in the tool's folder is ./NAME), or choose another run.image",
		m.Name, name, m.Run.Image)
}

func (c *command) start() error {
	var theirs [3]uintptr
	for i, ours := range []**os.File{&c.stdin, &c.stdout, &c.stderr} {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return err
		}
		their, our := ends[1], ends[0]
		if i == 0 {
			their, our = our, their
		}
		defer unix.Close(their)
		if err := unix.SetNonblock(our, true); err != nil {
			return err
		}
		theirs[i], *ours = uintptr(their), os.NewFile(uintptr(our), "pipe")
	}
	// A session of its own keeps the tool's `kill 0` from the agent.
	attributes := &syscall.SysProcAttr{Setsid: true}
	if os.Getuid() == 0 {
		attributes.Credential = &syscall.Credential{Uid: wire.User, Gid: wire.User}
	}
	pid, err := confine(func() (int, error) {
		return syscall.ForkExec(c.program, c.manifest.Run.Command, &syscall.ProcAttr{Dir: wire.ToolDir, Env: c.env, Files: theirs[:], Sys: attributes})
	})
	if err != nil {
		return err
	}
	// The sandbox's own limit is a little higher, so that the agent can always start a thread.
	most := uint64(c.manifest.Limits.Processes + wire.AgentThreads)
	_ = unix.Prlimit(pid, unix.RLIMIT_NPROC, &unix.Rlimit{Cur: most, Max: most}, nil) // it may have exited
	c.exited = make(chan struct{})
	go func() {
		defer close(c.exited)
		for { // process 1 reaps orphans too
			if child, err := unix.Wait4(-1, &c.status, 0, nil); child == pid || err != nil && err != unix.EINTR {
				return
			}
		}
	}()
	return nil
}

func (c *command) run(_ *wire.Call, input io.Reader, output, log io.Writer) (exit wire.Exit) {
	m := c.manifest
	if c.exited == nil {
		if err := c.start(); err != nil {
			_, _ = pump(io.Discard, input)
			return wire.Exit{Error: tiers.Errorf(tiers.ToolError,
				"tool %q cannot start: running %q: %v; it must be a program for this machine, or a script whose #! line names one in the image and does not end in a carriage return",
				m.Name, c.program, err)}
		}
	}
	var streams sync.WaitGroup
	streams.Go(func() {
		_, _ = pump(c.stdin, input) // a tool need not read its input
		c.stdin.Close()
		_, _ = pump(io.Discard, input)
	})
	streams.Go(func() { exit.OutputSize, _ = pump(output, c.stdout) })
	streams.Go(func() { _, _ = pump(log, c.stderr) })

	// The call ends when the command exits, not when its pipes close: a child may hold them for ever.
	passed := c.watch()
	if passed != nil {
		_ = unix.Kill(-1, unix.SIGKILL)
		<-c.exited
	}
	if left := killAll(); passed == nil && left > m.Limits.Processes {
		passed = outcome.TooManyProcesses(m)
	}
	streams.Wait()
	if passed == nil && overScratch(m) {
		passed = outcome.OutOfScratch(m)
	}
	if passed == nil && killedForMemory() {
		passed = outcome.OutOfMemory(m)
	}
	exit.Error = passed
	if c.status.Signaled() {
		exit.Signal = int(c.status.Signal())
	} else {
		exit.Status = c.status.ExitStatus()
	}
	return exit
}

// watch waits until the command exits, or is seen to pass a limit.
func (c *command) watch() *tiers.Error {
	m := c.manifest
	tick := time.NewTimer(watchEvery)
	defer tick.Stop()
	for wasOver := false; ; {
		select {
		case <-c.exited:
			return nil
		case <-tick.C:
		}
		began := time.Now()
		if count, _ := tasks(); count > m.Limits.Processes {
			// A count takes time, in which one process can end and another begin.
			if count, _ = tasks(); count > m.Limits.Processes {
				return outcome.TooManyProcesses(m)
			}
		}
		if overScratch(m) {
			return outcome.OutOfScratch(m)
		}
		// The figure lags behind a file that was just removed, so an excess that one could explain must be seen twice.
		excess := memoryInUse(m) - m.Limits.Memory - memoryAllowance
		if killedForMemory() || excess > 0 && (wasOver || m.Grants.Filesystem < manifests.Scratch || excess > m.Limits.Scratch) {
			return outcome.OutOfMemory(m)
		}
		wasOver = excess > 0
		tick.Reset(pauseAfter(began, watchEvery))
	}
}

// killAll ends every other process, and returns how many processes and threads there were.
func killAll() (left int) {
	if _, err := unix.Wait4(-1, nil, unix.WNOHANG, nil); err == unix.ECHILD {
		return 0
	}
	_ = unix.Kill(-1, unix.SIGSTOP)
	left, _ = tasks()
	for {
		_ = unix.Kill(-1, unix.SIGKILL)
		if _, err := unix.Wait4(-1, nil, unix.WALL, nil); err == unix.ECHILD {
			return left
		}
	}
}
