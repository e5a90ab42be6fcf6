package process

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/outcome"
	"github.com/toolhost/toolhost/tiers/internal/workdir"
)

// A runner keeps one tool's processes. Each serves one call at a time, so that a
// crash or a missed deadline ends no other call, and a log is that of one call.
type runner struct {
	config   Config
	manifest *manifests.Manifest
	dir      *workdir.Dir
	checksum []byte
	settings atomic.Pointer[map[string]string] // as last read
	// slots holds a token for each process that is starting or serving.
	slots chan struct{}

	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup

	mu   sync.Mutex
	idle []*instance // the one used last is last
}

func newRunner(config Config, m *manifests.Manifest, dir *workdir.Dir, processes int) *runner {
	config.Logger = config.Logger.With("tool", m.Name)
	r := &runner{config: config, manifest: m, dir: dir, slots: make(chan struct{}, processes)}
	r.life, r.end = context.WithCancel(context.Background())
	return r
}

func (r *runner) folder() string { return filepath.Join(r.dir.Path, "tool") }

// Run executes one call in a process that is serving no other.
func (r *runner) Run(ctx context.Context, call tiers.Call) (tiers.Result, error) {
	m := r.manifest
	if len(call.Files) > 0 {
		return tiers.Result{}, tiers.Errorf(tiers.InvalidInput, "tool %q takes no files", m.Name)
	}
	if ctx.Err() != nil || !call.Deadline.IsZero() && time.Until(call.Deadline) <= 0 {
		return tiers.Result{}, outcome.Interrupted(ctx, m)
	}
	in, warm, err := r.take(ctx, call.Deadline)
	if err != nil {
		return tiers.Result{}, err
	}
	defer r.release(in)
	if call.Deadline.IsZero() {
		call.Deadline = time.Now().Add(m.Limits.Timeout)
	}
	result, err := in.call(ctx, call)
	result.Warm = warm
	return result, err
}

func (r *runner) take(ctx context.Context, deadline time.Time) (in *instance, warm bool, err error) {
	if deadline.IsZero() {
		deadline = time.Now().Add(r.config.Startup + r.manifest.Limits.Timeout)
	}
	waiting, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	select {
	case r.slots <- struct{}{}:
		if in = r.popIdle(); in != nil {
			return in, true, nil
		}
		if in, err = r.start(waiting); err == nil {
			return in, false, nil
		}
		if <-r.slots; waiting.Err() == nil {
			return nil, false, err
		}
	case <-waiting.Done():
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil, false, outcome.Interrupted(ctx, r.manifest)
	}
	late := tiers.Errorf(tiers.Timeout, "the call to %q ran out of time while it waited for a process, so the tool did not run; try again, or allow more time", r.manifest.Name)
	late.Retryable = true
	return nil, false, late
}

func (r *runner) popIdle() *instance {
	r.retire(func(in *instance, _ bool) bool { return !in.alive() })
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.idle) == 0 {
		return nil
	}
	in := r.idle[len(r.idle)-1]
	r.idle = r.idle[:len(r.idle)-1]
	return in
}

// release gives up a slot, and keeps its process for the next call.
func (r *runner) release(in *instance) {
	defer func() { <-r.slots }()
	if !in.alive() || r.outdated(in) {
		r.background.Go(in.close)
		return
	}
	in.idleSince = time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.idle = append(r.idle, in)
}

// retire ends the idle processes that match.
func (r *runner) retire(match func(in *instance, last bool) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.idle) == 0 {
		return
	}
	last := r.idle[len(r.idle)-1]
	r.idle = slices.DeleteFunc(r.idle, func(in *instance) bool {
		if !match(in, in == last) {
			return false
		}
		if !in.alive() {
			r.config.Logger.Warn("a plugin ended between calls", "cause", in.Fate().String())
		}
		r.background.Go(in.close)
		return true
	})
}

// tend ends the processes that are not needed or are out of date, and sees that one is ready.
func (r *runner) tend() {
	for pause := r.config.Refresh; ; {
		select {
		case <-r.life.Done():
			return
		case <-time.After(pause):
		}
		if options, err := r.config.Options(r.manifest.Name); err == nil {
			r.settings.Store(&options.Settings)
		}
		r.retire(func(in *instance, last bool) bool {
			return !in.alive() || r.outdated(in) || !last && time.Since(in.idleSince) > r.config.Linger
		})
		if err := r.keepOne(); err == nil {
			pause = r.config.Refresh
		} else if pause = min(2*pause, 30*r.config.Refresh); r.life.Err() == nil {
			r.config.Logger.Warn("a plugin could not be started again", "error", tiers.AsError(err).Message)
		}
	}
}

// outdated reports whether the settings have changed since a process was given them.
func (r *runner) outdated(in *instance) bool {
	return !maps.Equal(*r.settings.Load(), in.options.Settings)
}

func (r *runner) keepOne() error {
	select {
	case r.slots <- struct{}{}:
	default:
		return nil
	}
	if len(r.slots) > 1 || r.Warm() > 0 {
		<-r.slots
		return nil
	}
	in, err := r.start(r.life)
	if err != nil {
		<-r.slots
		return err
	}
	r.release(in)
	return nil
}

// Warm is how many processes are ready for a call.
func (r *runner) Warm() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.idle)
}

// Close waits until the tool's processes are gone.
func (r *runner) Close() error {
	r.end()
	r.background.Wait()
	r.retire(func(*instance, bool) bool { return true })
	r.background.Wait()
	return r.dir.Remove()
}
