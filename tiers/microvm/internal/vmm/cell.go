//go:build linux

package vmm

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/toolhost/toolhost/tiers/internal/cgroup"
)

// consoleSize is how much of the end of a console is kept.
const consoleSize = 8 << 10

// ErrEnded means that a monitor's process has ended. Its console says why.
var ErrEnded = errors.New("its VMM ended")

// A Cell is all that one virtual machine has on the host.
type Cell struct {
	// ID is unique on the host, and User is a uid and gid that nothing else has.
	ID   string
	User int
	// Dir and Group exist, and are removed with the cell.
	Dir   string
	Group cgroup.Group

	mu      sync.Mutex
	process *os.Process
	killed  bool
	owned   []io.Closer
	console []byte

	ended chan struct{}
	state *os.ProcessState // set before ended is closed
}

// NewCell returns a cell with nothing in it.
func NewCell(id string, user int, dir string, group cgroup.Group) *Cell {
	return &Cell{ID: id, User: user, Dir: dir, Group: group, ended: make(chan struct{})}
}

// Run starts the cell's one process, in the cgroup, with no environment and no network.
// It is there only once Run returns, so the process must wait to be told before it runs a guest.
func (c *Cell) Run(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Cloneflags = true, syscall.CLONE_NEWNET|syscall.CLONE_NEWIPC
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = []string{}, "/", console{c}, console{c}, time.Second
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	started := make(chan error)
	go func() {
		// The process dies with the thread that started it, and so with this one.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := c.start(cmd)
		if err != nil {
			started <- err
			return
		}
		// Until it has been waited for, its pid cannot be another's.
		if err = c.Group.Add(cmd.Process.Pid); err != nil {
			err = fmt.Errorf("its limits could not be enforced: %w", err)
		}
		started <- err
		_ = cmd.Wait() // the state and the console say more
		c.state = cmd.ProcessState
		close(c.ended)
	}()
	return <-started
}

func (c *Cell) start(cmd *exec.Cmd) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.killed {
		return ErrEnded
	}
	err := cmd.Start()
	c.process = cmd.Process
	return err
}

// Own has something closed with the cell.
func (c *Cell) Own(closer io.Closer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.owned = append(c.owned, closer)
}

// PID is that of the process, or zero.
func (c *Cell) PID() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.process == nil {
		return 0
	}
	return c.process.Pid
}

// Ended is closed once the process has exited, and its console is whole.
func (c *Cell) Ended() <-chan struct{} { return c.ended }

// Await polls until done, or until the process ends.
func (c *Cell) Await(done func() (bool, error)) error {
	for pause := 200 * time.Microsecond; ; pause = min(pause+pause/4, 20*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-c.ended:
			return ErrEnded
		case <-time.After(pause):
		}
	}
}

// Signal returns the signal that ended the process, if it has ended by one.
func (c *Cell) Signal() (syscall.Signal, bool) {
	select {
	case <-c.ended:
		status, _ := c.state.Sys().(syscall.WaitStatus)
		return status.Signal(), status.Signaled()
	default:
		return 0, false
	}
}

// Kill ends the process, frozen or not, and keeps one from starting.
func (c *Cell) Kill() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.killed = true; c.process != nil {
		_ = c.process.Kill()
		c.Group.Kill()
	}
}

// Destroy removes every trace of the cell.
func (c *Cell) Destroy() error {
	c.Kill()
	err := c.Group.Remove()
	if err == nil && c.PID() != 0 {
		<-c.ended
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, closer := range c.owned {
		_ = closer.Close()
	}
	c.owned = nil
	return errors.Join(err, os.RemoveAll(c.Dir))
}

// Console is the last that the monitor and its guest printed.
func (c *Cell) Console() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.TrimSpace(strings.ReplaceAll(string(c.console), "\r", ""))
}

type console struct{ *Cell }

func (c console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.console = append(c.console, p...)
	if extra := len(c.console) - consoleSize; extra > 0 {
		c.console = append(c.console[:0], c.console[extra:]...)
	}
	return len(p), nil
}
