//go:build linux

package agent

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

const restEvery = 10 * time.Millisecond

// warm starts the command and waits until it is at rest.
//
// A sleeping command looks like one that waits for input. So a probe also checks
// that it has printed nothing, has not looked in /in, and takes a byte when it is
// given one. That byte spoils the sandbox, which is why the host probes only once.
func (c *command) warm(warm wire.Warm) (waiting bool) {
	deadline := time.Now().Add(warm.Budget)
	lookedIn := func() bool { return false }
	if warm.Probe && c.manifest.Grants.Filesystem >= manifests.ReadOnly {
		lookedIn = watchOpens(wire.InDir)
	}
	if c.start() != nil {
		return false
	}
	rested := c.rest(deadline, 2, func() bool { return false })
	if c.hasExited() || !warm.Probe {
		return !c.hasExited()
	}
	if !rested || unread(c.stdout) > 0 || lookedIn() {
		return false
	}
	if _, err := c.stdin.WriteString(" "); err != nil {
		return false
	}
	taken := func() bool { return unread(c.stdin) == 0 }
	c.rest(deadline, 5, taken)
	return taken()
}

// rest waits until nothing has been running at so many looks in a row, or until done.
func (c *command) rest(deadline time.Time, looks int, done func() bool) bool {
	for still, pause := 0, restEvery; still < looks && !done(); {
		if time.Now().After(deadline) || c.hasExited() {
			return false
		}
		time.Sleep(pause)
		began := time.Now()
		still++
		if _, busy := tasks(); busy {
			still = 0
		}
		pause = pauseAfter(began, restEvery)
	}
	return true
}

func (c *command) hasExited() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

// unread is how many bytes are in a pipe.
func unread(pipe *os.File) int {
	n, err := unix.IoctlGetUint32(int(pipe.Fd()), unix.TIOCINQ)
	if err != nil {
		return 1 // which fails the probe
	}
	return int(n)
}

// watchOpens returns a function that reports whether the folder has been opened since.
func watchOpens(dir string) func() bool {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err == nil {
		_, err = unix.InotifyAddWatch(fd, dir, unix.IN_OPEN)
	}
	return func() bool {
		n, _ := unix.Read(fd, make([]byte, 512))
		return err != nil || n > 0
	}
}
