// Package inflight lets callers reach the calls that a worker is running: it
// finds them to cancel, and paces their events.
package inflight

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// A cancellation can overtake its call, which may be unread or on its way from another worker.
	rememberFor  = time.Minute
	rememberMost = 4096
)

// ErrCancelled is the cause of a context that its caller cancelled.
var ErrCancelled = errors.New("cancelled by its caller")

// A Key names a call. Callers choose ids, so each has its own.
type Key struct{ Caller, ID string }

// Calls is the calls that can be cancelled. The zero value is ready.
type Calls struct {
	mu      sync.Mutex
	running map[Key][]*context.CancelCauseFunc
	// When recent is full it becomes older, which bounds both.
	recent, older map[Key]time.Time
}

// Track returns a context that [Calls.Cancel] ends, or has just ended. The caller must call done.
func (c *Calls) Track(ctx context.Context, key Key) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cancelled := range [...]map[Key]time.Time{c.recent, c.older} {
		if at, ok := cancelled[key]; ok && time.Since(at) < rememberFor {
			cancel(ErrCancelled)
		}
	}
	if c.running == nil {
		c.running = map[Key][]*context.CancelCauseFunc{}
	}
	c.running[key] = append(c.running[key], &cancel)
	return ctx, func() {
		cancel(nil)
		c.mu.Lock()
		defer c.mu.Unlock()
		if rest := slices.DeleteFunc(c.running[key], func(f *context.CancelCauseFunc) bool { return f == &cancel }); len(rest) > 0 {
			c.running[key] = rest
		} else {
			delete(c.running, key)
		}
	}
}

// Cancel ends the calls with that key, and those that arrive shortly.
func (c *Calls) Cancel(key Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cancel := range c.running[key] {
		(*cancel)(ErrCancelled)
	}
	if c.recent == nil || len(c.recent) >= rememberMost {
		c.recent, c.older = map[Key]time.Time{}, c.recent
	}
	c.recent[key] = time.Now()
}
