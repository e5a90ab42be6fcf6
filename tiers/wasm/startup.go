package wasm

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/wasmfile"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/wasm/internal/engine"
	"github.com/toolhost/toolhost/tiers/wasm/internal/pages"
	"github.com/toolhost/toolhost/tiers/wasm/internal/program"
)

// goHeadroom is memory that a Go module gets before it starts, within its
// limit. Growth cannot be undone, and Go's heap grows in steps at any time;
// it uses whatever is there at the start, as other languages' heaps do not.
const goHeadroom = 4 << 20

// A snapshot is the whole state of an instance that is ready for a call.
type snapshot struct {
	memory  pages.Snapshot
	size    int
	globals []uint64
	slept   time.Duration
}

// startupLimits are the tool's own, or the defaults if those are higher:
// start-up is not charged to a call, so a call's fuel is the same however it is served.
func (r *runner) startupLimits() (fuel uint64, timeout time.Duration) {
	defaults, own := manifests.DefaultLimits(), r.manifest.Limits
	return max(defaults.Fuel, own.Fuel), max(defaults.Timeout, own.Timeout)
}

// prepare initialises a first instance and, if it can be restored, takes the snapshot.
func (r *runner) prepare(ctx context.Context, method pages.Method) error {
	_, timeout := r.startupLimits()
	in, refusal, err := r.initialise(ctx, time.Now().Add(timeout))
	if err != nil {
		return err
	}
	save := in.Func(program.Save)
	switch {
	case r.sandboxed: // a sandbox serves one call, and open files are outside any snapshot
		r.pool.put(in)
		return nil
	case save == nil:
		refusal = "it can change its tables or segments, or has globals that cannot be saved"
	}
	defer in.Close()
	if refusal != "" {
		r.logger.Warn("each call of this tool starts a new instance, which is slow", "tool", r.manifest.Name, "cause", refusal)
		return nil
	}

	s := &snapshot{size: len(in.Memory()), globals: make([]uint64, r.program.Globals), slept: in.slept}
	if _, err := save(s.globals, unmetered); err != nil {
		return fmt.Errorf("saving globals: %w", err)
	}
	if s.memory, err = pages.Take(in.Memory(), method); err != nil {
		return err
	}
	r.snapshot = s
	first, err := r.clone()
	if err != nil {
		return err
	}
	r.pool.put(first)
	return nil
}

func (r *runner) newInstance(ctx context.Context, deadline time.Time) (*instance, error) {
	if r.snapshot != nil {
		return r.clone()
	}
	in, _, err := r.initialise(ctx, deadline)
	return in, err
}

// clone makes an instance from the snapshot, running none of the guest's code.
func (r *runner) clone() (*instance, error) {
	in, err := r.instantiate(int64(r.snapshot.size))
	if err != nil {
		return nil, err
	}
	in.slept, in.setGlobals = r.snapshot.slept, in.Func(program.Restore)
	if in.attachment, err = r.snapshot.memory.Attach(in.Memory()); err == nil {
		err = in.restoreGlobals(r.snapshot)
	}
	if err != nil {
		in.Close()
		return nil, err
	}
	return in, nil
}

// initialise makes an instance from the module. If the guest asks that no
// snapshot be taken of it, refusal says why.
func (r *runner) initialise(ctx context.Context, deadline time.Time) (in *instance, refusal string, err error) {
	size := r.program.MinMemory
	if r.program.Go {
		size = min(size+goHeadroom, r.manifest.Limits.Memory, r.program.MaxMemory)
	}
	if in, err = r.instantiate(size); err != nil || !r.program.SDK {
		return in, "", err
	}

	fuel, _ := r.startupLimits()
	in.begin(ctx, deadline, tiers.Call{})
	_, err = callAll(fuel, in.stack, in.Func(program.Start), in.Func(program.Initialize))
	refused := false
	if warm := in.Func(program.Warm); err == nil && warm != nil {
		in.stack[0], in.stack[1], in.stack[2] = uint64(r.manifest.Limits.Memory), uint64(in.call.WallClockReads), uint64(in.call.RandomReads)
		_, err = warm(in.stack, fuel)
		refused = uint32(in.stack[0]) != 0
	}
	if err != nil {
		failure := r.explain(ctx, in, err)
		in.Close()
		return nil, "", tiers.Errorf(failure.Code, "while starting: %s", failure.Message)
	}
	in.slept = in.call.Slept
	if log := in.end(); refused {
		refusal = strings.TrimSpace("it asked for no snapshot. " + string(log))
	}
	return in, refusal, nil
}

// instantiate returns an instance with that much memory, in whole pages.
func (r *runner) instantiate(memory int64) (*instance, error) {
	in := &instance{stack: make([]uint64, max(r.program.Globals, 3))}
	in.call.OutputLimit, in.call.Deterministic, in.call.StdoutIsLog = r.manifest.Limits.Output, r.manifest.Deterministic, r.program.SDK
	in.call.Log, in.call.Timer = &in.log, &in.call
	in.call.HTTP = in.http
	var err error
	in.Instance, err = r.module.Instantiate(engine.Config{Call: &in.call, MemoryLimit: r.manifest.Limits.Memory, Dirs: r.dirs})
	if err != nil {
		return nil, fmt.Errorf("making an instance of tool %q: %w", r.manifest.Name, err)
	}
	if r.program.SDK {
		in.main = in.Func(program.SDKMain)
	} else {
		in.start, in.main = in.Func(program.Start), in.Func(program.CommandMain)
	}
	if in.stack[0] = uint64(memory-r.program.MinMemory) / wasmfile.PageSize; in.stack[0] > 0 {
		if _, err := in.Func(program.Grow)(in.stack, unmetered); err != nil || int32(in.stack[0]) < 0 {
			in.Close()
			return nil, fmt.Errorf("the system has no memory for an instance of tool %q", r.manifest.Name)
		}
	}
	return in, nil
}
