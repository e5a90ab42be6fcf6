package wasm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/toolhost/toolhost/internal/guest"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/outcome"
	"github.com/toolhost/toolhost/tiers/wasm/internal/engine"
	"github.com/toolhost/toolhost/tiers/wasm/internal/program"
)

// A runner runs one tool. Every instance in its pool is pristine.
type runner struct {
	manifest *manifests.Manifest
	program  program.Program
	module   engine.Module
	dirs     []string
	logger   *slog.Logger

	sandboxed bool

	// snapshot is nil if each call needs a newly initialised instance.
	snapshot *snapshot
	pool     pool
}

func (r *runner) Run(ctx context.Context, call tiers.Call) (tiers.Result, error) {
	deadline := call.Deadline
	if deadline.IsZero() {
		deadline = time.Now().Add(r.manifest.Limits.Timeout)
	}
	if ctx.Err() != nil {
		return tiers.Result{}, outcome.Interrupted(ctx, r.manifest)
	}
	in := r.pool.take()
	warm := in != nil
	if !warm {
		var err error
		if in, err = r.newInstance(ctx, deadline); err != nil {
			return tiers.Result{}, tiers.AsError(err)
		}
	}

	in.begin(ctx, deadline, call)
	fuel, err := in.run(r.manifest.Limits.Fuel)
	if err == nil && in.call.Expired() {
		err = guest.ErrExpired // the outcome must not depend on when the engine last looked
	}
	result := tiers.Result{Output: in.call.Output, Fuel: fuel, Memory: int64(len(in.Memory())), Warm: warm}
	if err != nil {
		result.Output, err = nil, r.explain(ctx, in, err)
	}
	result.Log = in.end()

	if r.snapshot != nil && in.restore(r.snapshot) {
		r.pool.put(in)
	} else {
		in.Close()
	}
	return result, err
}

// explain turns the way that a guest ended into the caller's error.
func (r *runner) explain(ctx context.Context, in *instance, err error) *tiers.Error {
	m := r.manifest
	switch {
	case errors.Is(err, guest.ErrExpired):
		return outcome.Interrupted(ctx, m)
	case errors.Is(err, engine.ErrOutOfFuel):
		return outcome.OutOfFuel(m)
	case errors.Is(err, guest.ErrOutputLimit):
		return outcome.TooMuchOutput(m)
	}

	// A guest that is refused memory dies in a way of its own. The limit is the cause.
	switch memory, table := in.refused(); {
	case memory && r.program.MaxMemory < m.Limits.Memory:
		return tiers.Errorf(tiers.MemoryLimit, "tool %q needed more than the %s of memory that its module allows itself; link it with a higher maximum",
			m.Name, units.Size(r.program.MaxMemory))
	case memory:
		return outcome.OutOfMemory(m)
	case table:
		return tiers.Errorf(tiers.MemoryLimit, "tool %q grew a table past its maximum (the ceiling is %d elements)", m.Name, program.MaxTableElements)
	}

	if status, ok := errors.AsType[guest.Exit](err); ok {
		if r.program.SDK { // it has fail for errors; this is how Go's panics end
			return outcome.Crash(m, fmt.Sprintf("exit status %d", status), in.log.Bytes())
		}
		return outcome.Exited(m, int(status), in.log.Bytes())
	}
	if failure, ok := errors.AsType[guest.Failure](err); ok {
		if failure.InvalidInput {
			return tiers.Errorf(tiers.InvalidInput, "%s", failure.Message)
		}
		return tiers.Errorf(tiers.ToolError, "%s", failure.Message)
	}
	if trap, ok := errors.AsType[*engine.Trap](err); ok {
		crash := outcome.Crash(m, trap.Cause, in.log.Bytes())
		_, _ = in.log.Write([]byte(trap.Frames + "\n"))
		return crash
	}
	if errors.Is(err, guest.ErrBadPointer) {
		return outcome.Crash(m, err.Error(), in.log.Bytes())
	}
	return tiers.Errorf(tiers.Internal, "running tool %q: %v", m.Name, err)
}

// Warm implements [tiers.Pooled].
func (r *runner) Warm() int {
	r.pool.mu.Lock()
	defer r.pool.mu.Unlock()
	return len(r.pool.idle)
}

func (r *runner) Close() error {
	r.pool.close()
	if r.snapshot != nil {
		r.snapshot.memory.Close()
	}
	r.module.Close()
	return nil
}
