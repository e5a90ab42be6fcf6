package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/outcome"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

// A session is the host's side of one sandbox, from its start to its one call.
// Every wait for the agent ends when the sandbox is killed, and [session.within] sees to that.
type session struct {
	box      Box
	conn     *wire.Conn
	killed   chan struct{}
	manifest *manifests.Manifest
	compile  bool
	log      *slog.Logger
	// readyAt is when it had started or, if it was warmed, when that ended.
	readyAt time.Time
	// proxy is nil unless the tool is a command with egress.
	proxy *sandboxProxy

	dead   atomic.Bool
	onDead func()
	kill   func() Death
}

// A Measured is a [Box] that knows its cost.
type Measured interface {
	// PeakMemory is the most bytes that the sandbox has taken from the host, or zero. It may follow Kill.
	PeakMemory() int64
}

// startSession returns a sandbox whose agent has found the tool's program or loaded its module.
func (t *Tier) startSession(ctx context.Context, template Template, setup wire.Setup, timeout time.Duration, onDead func()) (*session, error) {
	m := &setup.Manifest
	log := t.config.Logger.With("tool", m.Name)
	box, err := template.Start(ctx)
	if err != nil {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		log.Error("a sandbox did not start", "error", err)
		return nil, tiers.Errorf(tiers.TierUnavailable, "a %s sandbox for tool %q did not start: %.1000s; `toolhost doctor` checks this machine", t.driver.Level(), m.Name, err.Error())
	}
	s := &session{box: box, manifest: m, compile: setup.Compile, log: log, onDead: onDead, killed: make(chan struct{})}
	s.kill = sync.OnceValue(func() Death {
		s.dead.Store(true)
		defer close(s.killed)
		return box.Kill()
	})
	if err := s.greet(ctx, setup, timeout); err != nil {
		s.Kill()
		s.Destroy()
		return nil, err
	}
	s.readyAt = time.Now()
	return s, nil
}

func (s *session) greet(ctx context.Context, setup wire.Setup, timeout time.Duration) error {
	if err := s.offerProxy(&setup); err != nil {
		return err
	}
	var ready wire.Ready
	stopped, err := s.within(ctx, time.Now().Add(timeout), func() (err error) {
		if s.conn, err = wire.Dial(watched{s}, s.killed); err != nil {
			return err
		}
		return s.exchange(setup, &ready)
	})
	name := s.manifest.Name
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case stopped:
		s.report("a sandbox was not ready in time", err)
		return tiers.Errorf(tiers.TierUnavailable, "the sandbox for tool %q was not ready within %s", name, timeout)
	case err != nil && s.kill().OutOfMemory:
		return outcome.OutOfMemory(s.manifest)
	case err != nil:
		return tiers.Errorf(tiers.TierUnavailable, "the sandbox for tool %q ended as it started: %s; `toolhost doctor` checks this machine", name, s.report("a sandbox ended as it started", err))
	case ready.Version != wire.Version:
		return tiers.Errorf(tiers.TierUnavailable, "the sandbox's agent speaks version %d and this program %d; run `toolhost setup`", ready.Version, wire.Version)
	case ready.Error != nil:
		return believe(ready.Error)
	}
	return nil
}

// warm starts the command, and reports whether it is waiting for its input.
func (s *session) warm(ctx context.Context, warm wire.Warm) (bool, error) {
	var warmed wire.Warmed
	_, err := s.within(ctx, time.Now().Add(warm.Budget+5*time.Second), func() error {
		return s.exchange(wire.Request{Warm: &warm}, &warmed)
	})
	if err != nil && ctx.Err() == nil {
		s.report("a sandbox ended while its tool started", err)
	}
	return err == nil && warmed.Waiting, err
}

func (s *session) exchange(request, answer any) error {
	if err := s.conn.Send(request); err != nil {
		return err
	}
	return s.conn.Receive(answer)
}

// within runs talk, and kills the sandbox if ctx ends or the deadline passes first.
func (s *session) within(ctx context.Context, deadline time.Time, talk func() error) (stopped bool, err error) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	spare := context.AfterFunc(ctx, s.Kill)
	err = talk()
	if spare() {
		return false, err
	}
	s.Kill() // returns once the work has been stopped
	return true, ctx.Err()
}

// report gives the operator the console of a sandbox that failed, and returns the cause for the caller.
func (s *session) report(event string, err error) (cause string) {
	death := s.kill()
	cause = cmp.Or(death.Cause, "its kernel or its agent ended")
	if errors.Is(err, wire.ErrProtocol) {
		cause = fmt.Sprintf("its agent %v", err)
	}
	s.log.Warn(event, "cause", cause, "error", err, "console", death.Console)
	return cause
}

// Alive reports that the sandbox has been neither killed nor seen to die, and can still take a call.
func (s *session) Alive() bool { return !s.dead.Load() && !s.proxy.stale() }

// Kill stops the sandbox, and with it every wait for the agent.
func (s *session) Kill() { s.kill() }

// Destroy removes the sandbox. Nobody waits for it, so a failure goes to the log.
func (s *session) Destroy() {
	if s.proxy != nil {
		s.proxy.expiry.Stop()
	}
	if err := s.box.Destroy(); err != nil {
		s.log.Error("a sandbox was not fully removed", "error", err)
	}
}

// watched is the stream to the agent. It notices the death of a sandbox that nobody is talking to.
type watched struct{ *session }

func (w watched) Write(p []byte) (int, error) { return w.box.Write(p) }

func (w watched) Read(p []byte) (int, error) {
	n, err := w.box.Read(p)
	if err != nil && !w.dead.Swap(true) {
		w.onDead()
	}
	return n, err
}
