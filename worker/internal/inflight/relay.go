package inflight

import (
	"sync"
	"time"

	"github.com/toolhost/toolhost/tiers"
)

// pace is the least time between two batches of events.
const pace = 50 * time.Millisecond

// A Relay takes a call's events without ever making the tool wait, and passes them on
// in order. Of reports of progress that wait together only the last is passed on, and
// the tiers bound the lines of a log, so what it holds is bounded.
type Relay struct {
	mu      sync.Mutex
	waiting []tiers.Event

	wake, closing, closed chan struct{}
}

// NewRelay returns a Relay that calls send on a goroutine of its own.
func NewRelay(send func(tiers.Event)) *Relay {
	r := &Relay{wake: make(chan struct{}, 1), closing: make(chan struct{}), closed: make(chan struct{})}
	go func() {
		defer close(r.closed)
		defer r.flush(send)
		for await(r.wake, r.closing) {
			r.flush(send)
			if !await(time.After(pace), r.closing) {
				return
			}
		}
	}()
	return r
}

func await[T any](ready <-chan T, closing <-chan struct{}) bool {
	select {
	case <-ready:
		return true
	case <-closing:
		return false
	}
}

// Watch is for [tiers.Call.Watch].
func (r *Relay) Watch(e tiers.Event) {
	r.mu.Lock()
	if n := len(r.waiting); n > 0 && e.Progress != nil && r.waiting[n-1].Progress != nil {
		r.waiting = r.waiting[:n-1]
	}
	r.waiting = append(r.waiting, e)
	r.mu.Unlock()
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *Relay) flush(send func(tiers.Event)) {
	r.mu.Lock()
	batch := r.waiting
	r.waiting = nil
	r.mu.Unlock()
	for _, e := range batch {
		send(e)
	}
}

// Close returns once every event has been passed on.
func (r *Relay) Close() {
	close(r.closing)
	<-r.closed
}
