//go:build linux

package microvm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/internal/vmimage"
	"github.com/toolhost/toolhost/tiers/microvm/internal/snapshot"
	"github.com/toolhost/toolhost/tiers/microvm/internal/vmm"
	"github.com/toolhost/toolhost/tiers/microvm/internal/wake"
)

const (
	// bootTimeout allows for an emulator on a busy host.
	bootTimeout = 3 * time.Minute
	// linger is how long a snapshot stays open with no tool that uses it, as between two versions of one.
	linger = 30 * time.Second
)

// bases are the snapshots that a driver has open.
type bases struct {
	mu  sync.Mutex
	all map[snapshot.Key]*base
}

// A base is the snapshot of one guest, which templates share.
type base struct {
	key snapshot.Key

	// These need the lock on bases.
	users int
	idle  *time.Timer

	busy    chan struct{} // held to open or replace current
	current atomic.Pointer[opened]
	// replaced is one that could not be restored. Starts may still be trying it.
	replaced *opened
}

type opened struct {
	vmm.Snapshot
	dir string
	// trusted means that this process made it, or has restored it.
	trusted atomic.Bool
}

// key lists all that the snapshot of a guest depends on. The paths of its files hold their digests.
func (d *driver) key(guest vmm.Guest) snapshot.Key {
	var system unix.Utsname
	_ = unix.Uname(&system) // it fails only for a bad pointer
	guest.Blank = ""
	return snapshot.Key(fmt.Sprintf("%+v\n%s\nLinux %s\n%s", guest, d.monitor.Identity(), unix.ByteSliceToString(system.Release[:]), processor(thisHost.cpuinfo)))
}

func (bs *bases) acquire(ctx context.Context, t *template) (*base, error) {
	key := t.key
	bs.mu.Lock()
	b := bs.all[key]
	if b == nil {
		if b = (&base{key: key, busy: make(chan struct{}, 1)}); bs.all == nil {
			bs.all = map[snapshot.Key]*base{}
		}
		bs.all[key] = b
	}
	if b.users++; b.idle != nil {
		b.idle.Stop()
	}
	bs.mu.Unlock()
	if err := b.open(ctx, t, nil); err != nil {
		bs.release(b)
		return nil, err
	}
	return b, nil
}

func (bs *bases) release(b *base) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	if b.users--; b.users > 0 {
		return
	}
	b.idle = time.AfterFunc(linger, func() {
		bs.mu.Lock()
		defer bs.mu.Unlock()
		if b.users == 0 && bs.all[b.key] == b {
			_ = bs.remove(b) // what is left goes with the driver's folder
		}
	})
}

func (bs *bases) remove(b *base) (err error) {
	delete(bs.all, b.key)
	if b.idle != nil {
		b.idle.Stop()
	}
	for _, o := range []*opened{b.current.Load(), b.replaced} {
		if o != nil {
			err = errors.Join(err, o.Close(), os.RemoveAll(o.dir))
		}
	}
	return err
}

func (bs *bases) close() (err error) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	for _, b := range bs.all {
		err = errors.Join(err, bs.remove(b))
	}
	return err
}

// open sees to it that the base has a snapshot other than the broken one.
func (b *base) open(ctx context.Context, t *template, broken *opened) error {
	d := t.driver
	select {
	case b.busy <- struct{}{}:
		defer func() { <-b.busy }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if b.current.Load() != broken {
		return nil
	}
	store := snapshot.Store{Dir: d.dir, Logger: d.log}
	if broken != nil {
		d.log.Warn("a snapshot cannot be restored; making it again")
		if err := store.Discard(ctx, b.key); err != nil {
			return err
		}
	}
	state, memory, made, err := store.Get(ctx, b.key, func(save func(state, memory *os.File) error) error { return t.boot(ctx, save) })
	if err != nil {
		return err
	}
	o := new(opened)
	if o.dir, err = os.MkdirTemp(d.instance.Dir, "snapshot-"); err != nil {
		return err
	}
	if o.Snapshot, err = d.monitor.Open(state, memory, o.dir); err != nil {
		return errors.Join(err, os.RemoveAll(o.dir))
	}
	o.trusted.Store(made || broken != nil)
	b.replaced = b.current.Swap(o)
	return nil
}

// boot saves a guest once its init answers. No code of any tool has run in it.
func (t *template) boot(ctx context.Context, save func(state, memory *os.File) error) error {
	d, guest := t.driver, t.guest
	d.log.Info("booting a microVM to take its snapshot", "mib", guest.Memory>>20, "cpus", guest.CPUs)
	// A monitor may write out all of the memory, which counts once more.
	cell, err := d.newCell(d.monitor, 2*guest.Memory, d.startCPU(0))
	if err != nil {
		return err
	}
	var state, memory *os.File
	err = d.within(ctx, cell, bootTimeout, func(ctx context.Context) error {
		if t.module != nil {
			guest.Blank = filepath.Join(cell.Dir, "module.img")
			if err := errors.Join(vmimage.WriteDisk(ctx, guest.Blank, t.module...), os.Truncate(guest.Blank, blankSize)); err != nil {
				return err
			}
		}
		vm, err := d.monitor.Boot(ctx, cell, guest)
		if err != nil {
			return err
		}
		stream, err := vm.Dial(ctx)
		if err != nil {
			return err
		}
		if err := wake.Ask(stream, wake.Request{Ping: true}); err != nil {
			return err
		}
		state, memory, err = vm.Save(ctx)
		return err
	})
	if err != nil {
		return errors.Join(fmt.Errorf("its guest did not boot: %w", err), cell.Destroy())
	}
	cell.Kill()
	return errors.Join(save(state, memory), cell.Destroy())
}
