//go:build linux

package microvm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/tiers/internal/cgroup"
	"github.com/toolhost/toolhost/tiers/microvm/internal/vmm"
	"github.com/toolhost/toolhost/tiers/microvm/internal/wake"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

const (
	// restoreTimeout drops a clone that stays silent.
	restoreTimeout = time.Minute
	// lastWords is how long a VMM whose stream has ended gets to finish its console.
	lastWords = 500 * time.Millisecond
)

// A box is one clone.
type box struct {
	template    *template
	cell        *vmm.Cell
	stream      io.ReadWriter
	streamEnded atomic.Bool
}

func (t *template) Start(ctx context.Context) (sandbox.Box, error) {
	if t.base == nil {
		guest := t.guest
		guest.Blank = t.folders()
		return t.start(ctx, bootTimeout, func(ctx context.Context, cell *vmm.Cell) (vmm.VM, error) {
			return t.driver.monitor.Boot(ctx, cell, guest)
		})
	}
	snapshot := t.base.current.Load()
	b, err := t.restore(ctx, snapshot)
	// Its checksum cannot show that a snapshot no longer suits the host.
	if err != nil && ctx.Err() == nil && !snapshot.trusted.Load() {
		if err = t.base.open(ctx, t, snapshot); err == nil {
			return t.restore(ctx, t.base.current.Load())
		}
	}
	return b, err
}

func (t *template) restore(ctx context.Context, snapshot *opened) (sandbox.Box, error) {
	b, err := t.start(ctx, restoreTimeout, func(ctx context.Context, cell *vmm.Cell) (vmm.VM, error) {
		return snapshot.Restore(ctx, cell, t.guest, t.folders())
	})
	if err == nil {
		snapshot.trusted.Store(true)
	}
	return b, err
}

// start wakes the guest that run makes.
func (t *template) start(ctx context.Context, timeout time.Duration, run func(context.Context, *vmm.Cell) (vmm.VM, error)) (sandbox.Box, error) {
	d := t.driver
	cell, err := d.newCell(d.monitor, t.memory, d.startCPU(t.spec.CPU))
	if err != nil {
		return nil, err
	}
	b := &box{template: t, cell: cell}
	err = d.within(ctx, cell, timeout, func(ctx context.Context) error {
		vm, err := run(ctx, cell)
		if err != nil {
			return err
		}
		if b.stream, err = vm.Dial(ctx); err != nil {
			return err
		}
		return wake.Ask(b.stream, t.request)
	})
	if err != nil {
		return nil, errors.Join(err, cell.Destroy())
	}
	return b, nil
}

// within does some work on a cell, which it kills if ctx ends or the time runs out. That ends every wait for it.
// After a failure the operator gets the console, and the error has its last lines.
func (d *driver) within(ctx context.Context, cell *vmm.Cell, timeout time.Duration, work func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	spare := context.AfterFunc(bounded, cell.Kill)
	err := work(bounded)
	switch spared := spare(); {
	case ctx.Err() != nil:
		return ctx.Err()
	case !spared:
		err = fmt.Errorf("it gave no answer in %s", timeout)
	case err == nil:
		return nil
	case cell.PID() != 0:
		if cause := autopsy(cell).Cause; cause != "" {
			err = errors.New(cause)
		} else if errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET) {
			err = vmm.ErrEnded
		}
	}
	console := cell.Console()
	d.log.Warn("a microVM did not start", "error", err, "console", console)
	if lines := strings.Split(console, "\n"); console != "" {
		if _, panicked, found := strings.Cut(console, kernelPanic); found {
			lines = strings.SplitN(kernelPanic+panicked, "\n", 2)[:1]
		}
		err = fmt.Errorf("%w: %.600s", err, strings.Join(lines[max(0, len(lines)-3):], " / "))
	}
	return err
}

const kernelPanic = "Kernel panic"

// autopsy says how a cell that seems to have ended by itself did so.
func autopsy(cell *vmm.Cell) (death sandbox.Death) {
	select {
	case <-cell.Ended():
	case <-time.After(lastWords):
	}
	console := cell.Console()
	death.OutOfMemory = strings.Contains(console, wake.OutOfMemory)
	switch signal, signalled := cell.Signal(); {
	case signalled && signal == unix.SIGKILL:
		death.Cause = "its VMM was killed"
	case signalled:
		death.Cause = "its VMM was ended by " + unix.SignalName(signal)
	case strings.Contains(console, kernelPanic):
		death.Cause = "its kernel panicked"
	}
	return death
}

func (b *box) Write(p []byte) (int, error) {
	n, err := b.stream.Write(p)
	if err != nil {
		b.streamEnded.Store(true)
	}
	return n, err
}

func (b *box) Read(p []byte) (int, error) {
	n, err := b.stream.Read(p)
	if err != nil {
		b.streamEnded.Store(true)
	}
	return n, err
}

// Park freezes the VMM's process. Pausing the guest would leave some releases of Firecracker with a dead vsock.
func (b *box) Park() error { return b.cell.Group.Freeze(true) }

func (b *box) Bind(bytes int64) error {
	t, group := b.template, b.cell.Group
	if cgroup.Exiting(b.cell.PID()) {
		return errors.New("it was killed while it waited")
	}
	if bytes > 0 {
		if err := group.SetMemory(hostMemory(t.driver.monitor, t.memory+bytes)); err != nil {
			return err
		}
	}
	return errors.Join(group.SetCPU(t.spec.CPU), group.Freeze(false))
}

func (b *box) Kill() (death sandbox.Death) {
	group := b.cell.Group
	if b.streamEnded.Load() {
		death = autopsy(b.cell)
	}
	death.OutOfMemory = death.OutOfMemory || group.OutOfMemory()
	b.cell.Kill()
	_ = group.SetCPU(b.template.driver.startCPU(b.template.spec.CPU)) // dying takes CPU too
	death.Console = b.cell.Console()
	return death
}

func (b *box) Destroy() error { return b.cell.Destroy() }

// PeakMemory implements [sandbox.Measured].
func (b *box) PeakMemory() int64 { return b.cell.Group.PeakMemory() }
