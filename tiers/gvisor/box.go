//go:build linux

package gvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	runtimeoptions "github.com/containerd/containerd/api/types/runtimeoptions/v1"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"

	"github.com/toolhost/toolhost/tiers/internal/cgroup"
	"github.com/toolhost/toolhost/tiers/internal/rundir"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

const (
	runtimeName = "io.containerd.runsc.v1"
	// operationTimeout bounds a start or a teardown.
	operationTimeout = time.Minute
)

// A box is one runsc sandbox, with the agent on its standard input and output.
type box struct {
	template *template
	id       string
	dir      string
	fifos    *cio.DirectIO
	console  console
	group    cgroup.Group // nil until the sandbox is known to be in a cgroup of its own
	kernel   int
	shim     int
	// shimSocket outlives a shim that is killed.
	shimSocket string

	started     bool
	streamEnded atomic.Bool
	consoleDone chan struct{}
}

func (t *template) Start(ctx context.Context) (sandbox.Box, error) {
	in := t.driver.instance
	serial := strconv.FormatUint(t.driver.serial.Add(1), 36)
	b := &box{template: t, id: in.ID + "-" + serial, dir: in.Path("sandbox-" + serial)}
	if err := b.start(ctx); err != nil {
		if console := b.Kill().Console; console != "" {
			err = fmt.Errorf("%w: %s", err, console)
		}
		return nil, errors.Join(err, b.Destroy())
	}
	return b, nil
}

func (b *box) start(caller context.Context) error {
	// containerd leaks what a cancelled request was making, so each step runs to its end.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(caller), operationTimeout)
	defer cancel()
	t, d := b.template, b.template.driver
	spec, err := t.ociSpec(b.id, b.dir)
	if err != nil {
		return err
	}
	if err := errors.Join(t.makeMountPoints(b.dir), caller.Err()); err != nil {
		return err
	}
	options := &runtimeoptions.Options{TypeUrl: runtimeName + ".options", ConfigPath: d.instance.Path(shimConfigFile)}
	container, err := d.client.NewContainer(ctx, b.id, containerd.WithSpec(spec), containerd.WithRuntime(runtimeName, options))
	if err != nil {
		return err
	}
	task, err := container.NewTask(ctx, b.openFIFOs, containerd.WithRuntimePath(d.programs.Shim))
	if err != nil {
		return err
	}
	if err := b.confine(int(task.Pid())); err != nil {
		return fmt.Errorf("its limits could not be enforced: %w", err)
	}
	if err := caller.Err(); err != nil {
		return err
	}
	if err := task.Start(ctx); err != nil {
		return err
	}
	b.started = true
	return os.Chmod(filepath.Join(b.dir, doorPath), 0o700) // the agent is through
}

func (b *box) openFIFOs(string) (_ cio.IO, err error) {
	config := cio.Config{Stdin: filepath.Join(b.dir, "stdin"), Stdout: filepath.Join(b.dir, "stdout"), Stderr: filepath.Join(b.dir, "stderr")}
	fifos, err := cio.NewDirectIO(context.Background(), cio.NewFIFOSet(config, nil))
	if err != nil {
		fifos.Cancel()
		return nil, err
	}
	b.fifos, b.consoleDone = fifos, make(chan struct{})
	go func() {
		defer close(b.consoleDone)
		_, _ = io.Copy(&b.console, fifos.Stderr)
	}()
	return fifos, nil
}

// confine does not take runsc's word that it has applied the limits: it finds the
// cgroup that the sandbox is really in, and sets them there before anything runs.
func (b *box) confine(pid int) error {
	t := b.template
	group, err := t.driver.mounts.Of(pid)
	if err != nil {
		return err
	}
	if !group.Named(rundir.CgroupName(b.id)) {
		return errors.New("runsc did not give it a cgroup of its own")
	}
	b.group, b.kernel, b.shim = group, pid, cgroup.ParentOf(pid)
	b.shimSocket = shimSocket(fmt.Sprintf("/proc/%d/cwd", b.shim))
	return errors.Join(group.SetMemory(t.Memory()), group.SetCPU(t.startCPU()), group.SetThreads(t.hostThreads()))
}

func (b *box) Write(p []byte) (int, error) { return b.fifos.Stdin.Write(p) }

func (b *box) Read(p []byte) (int, error) {
	n, err := b.fifos.Stdout.Read(p)
	if err != nil {
		b.streamEnded.Store(true)
	}
	return n, err
}

func (b *box) Park() error { return b.group.Freeze(true) }

func (b *box) Bind(bytes int64) error {
	t := b.template
	if cgroup.Exiting(b.kernel) || cgroup.Exiting(b.shim) {
		return errors.New("it was killed while it waited")
	}
	if bytes > 0 {
		if err := b.group.SetMemory(t.Memory() + bytes); err != nil {
			return err
		}
	}
	return errors.Join(b.group.SetCPU(t.spec.CPU), b.group.Freeze(false))
}

// Kill goes round containerd and runsc, which are slower and wait for ever on a stopped sandbox.
func (b *box) Kill() (death sandbox.Death) {
	death.OutOfMemory = b.group.OutOfMemory()
	if b.shim != 0 && cgroup.Exiting(b.shim) {
		death.Cause = "its containerd shim was killed"
	}
	b.group.Kill()
	_ = b.group.SetCPU(b.template.startCPU()) // dying takes CPU too
	if b.streamEnded.Load() {                 // it died by itself, and its last words are on their way
		select {
		case <-b.consoleDone:
		case <-time.After(200 * time.Millisecond):
		}
	}
	death.Console = b.console.String()
	return death
}

func (b *box) Destroy() error {
	ctx, cancel := context.WithTimeout(context.Background(), operationTimeout)
	defer cancel()
	if b.fifos != nil {
		defer b.fifos.Close()
		defer b.fifos.Cancel()
		go io.Copy(io.Discard, b.fifos.Stdout) //nolint:errcheck // the shim deletes nothing until all output has been taken
	}
	err := removeContainer(ctx, b.template.driver.client, b.id, b.started)
	removeSocket(b.shimSocket)
	return errors.Join(err, b.group.Remove(), os.RemoveAll(b.dir))
}
