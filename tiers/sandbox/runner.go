package sandbox

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/outcome"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/pool"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

// startTimeout bounds the wait for an agent, on a loaded host, and for a sandbox when a call has no deadline.
const startTimeout = time.Minute

// A runner runs one tool's calls.
type runner struct {
	tier     *Tier
	setup    wire.Setup
	root     string
	folder   string
	code     *flock.Flock // the folder of a module's compiled code
	template Template
	line     atomic.Pointer[pool.Line[*session]]

	probe sync.Mutex
	// probed is set once a sandbox has been spent on learning early: that the command
	// does nothing one can see until it has input, and so can start before its call.
	probed bool
	early  atomic.Bool
}

func newRunner(t *Tier, m *manifests.Manifest, imageEnv []string) *runner {
	return &runner{tier: t, setup: newSetup(m, environment(imageEnv))}
}

// newSetup tells the agent no more of a manifest than it needs.
func newSetup(m *manifests.Manifest, env []string) wire.Setup {
	return wire.Setup{Version: wire.Version, Env: env, Proxy: wantsProxy(m), Manifest: manifests.Manifest{
		Name: m.Name, Run: m.Run, Deterministic: m.Deterministic, Files: m.Files, Limits: m.Limits,
		Grants: manifests.Grants{Filesystem: m.Grants.Filesystem, Mounts: m.Grants.Mounts},
	}}
}

func (r *runner) start(ctx context.Context) (*session, error) {
	return r.tier.startSession(ctx, r.template, r.setup, startTimeout+r.tier.config.Pool.Startup, func() {
		if line := r.line.Load(); line != nil {
			line.Check()
		}
	})
}

// warm starts a command ahead of its call if that changes no outcome, and parks the sandbox.
func (r *runner) warm(ctx context.Context, s *session) (kept bool, err error) {
	if len(r.setup.Manifest.Run.Command) > 0 && r.tier.config.Pool.Max > 0 {
		if spent, err := r.probeOnce(ctx, s); spent {
			return false, err
		}
	}
	if r.early.Load() {
		waiting, err := s.warm(ctx, wire.Warm{Budget: r.tier.config.Pool.Startup})
		if err != nil {
			return false, err
		}
		if !waiting {
			r.early.Store(false)
			return false, nil
		}
	}
	err = s.box.Park()
	s.readyAt = time.Now()
	return true, err
}

func (r *runner) probeOnce(ctx context.Context, s *session) (spent bool, err error) {
	r.probe.Lock()
	defer r.probe.Unlock()
	if r.probed {
		return false, nil
	}
	// A command that takes its sandbox down is not started early either.
	waiting, err := s.warm(ctx, wire.Warm{Budget: r.tier.config.Pool.Startup, Probe: true})
	r.probed = true
	r.early.Store(waiting)
	if !waiting && ctx.Err() == nil {
		r.tier.config.Logger.Info("a tool will start only when it is called; it would answer sooner if it first read its input", "tool", r.setup.Manifest.Name)
	}
	return true, err
}

// Run executes one call in a sandbox of its own, which is destroyed afterwards, off the call's path.
func (r *runner) Run(ctx context.Context, call tiers.Call) (tiers.Result, error) {
	m := &r.setup.Manifest
	maxFileBytes := r.tier.config.MaxFileBytes
	if err := checkInputFiles(m, call.Files, maxFileBytes); err != nil {
		return tiers.Result{}, err
	}
	if ctx.Err() != nil || !call.Deadline.IsZero() && time.Until(call.Deadline) <= 0 {
		return tiers.Result{}, outcome.Interrupted(ctx, m)
	}
	// Sandboxes that have died in the pool unnoticed are passed over, as many as it can hold.
	came := time.Now()
	for spare := r.tier.config.Pool.Max + 1; ; spare-- {
		result, unbound, err := r.runOnce(ctx, call, came)
		if !unbound || spare == 0 {
			return result, err
		}
	}
}

func (r *runner) runOnce(ctx context.Context, call tiers.Call, came time.Time) (_ tiers.Result, unbound bool, _ error) {
	m := &r.setup.Manifest
	s, release, err := r.take(ctx, call.Deadline)
	if err != nil {
		return tiers.Result{}, false, err
	}
	defer release()
	if err := s.bind(call); err != nil {
		return tiers.Result{}, true, err
	}
	if call.Deadline.IsZero() {
		call.Deadline = time.Now().Add(m.Limits.Timeout)
	}
	result, err := s.call(ctx, call, r.tier.config.MaxFileBytes)
	if s.unbound(err) {
		return tiers.Result{}, true, tiers.Errorf(tiers.TierUnavailable, "the sandbox for tool %q could not take the call: %s", m.Name, cmp.Or(s.kill().Cause, "it had died"))
	}
	result.Warm, result.Emulated = s.readyAt.Before(came), r.Emulated()
	if box, ok := s.box.(Measured); ok {
		result.Memory = box.PeakMemory()
	}
	return result, false, err
}

func (r *runner) take(ctx context.Context, deadline time.Time) (*session, func(), error) {
	if deadline.IsZero() {
		deadline = time.Now().Add(startTimeout)
	}
	waiting, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	s, release, err := r.line.Load().Take(waiting)
	switch m := &r.setup.Manifest; {
	case err == nil:
		return s, release, nil
	case errors.Is(ctx.Err(), context.Canceled):
		return nil, nil, outcome.Interrupted(ctx, m)
	case waiting.Err() != nil:
		late := tiers.Errorf(tiers.Timeout, "the call to %q ran out of time while it waited for a sandbox, so the tool did not run; try again, or allow more time", m.Name)
		late.Retryable = true
		return nil, nil, late
	default:
		return nil, nil, tiers.AsError(err)
	}
}

// Emulated implements [tiers.Emulator].
func (r *runner) Emulated() bool { return r.tier.Emulated() }

// Warm is how many sandboxes are ready for a call.
func (r *runner) Warm() int { return r.line.Load().Ready() }

// Close waits until the tool's sandboxes are gone.
func (r *runner) Close() (err error) {
	if line := r.line.Load(); line != nil {
		line.Close()
	}
	if r.template != nil {
		err = r.template.Close()
	}
	if r.code != nil {
		err = errors.Join(err, r.code.Close())
	}
	return errors.Join(err, os.RemoveAll(r.folder))
}
