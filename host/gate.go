package host

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// A gate admits a bounded number of calls and queues a bounded number more, in
// order of arrival. While a slot is free, passing it takes no lock.
type gate struct {
	capacity Capacity

	// demand counts running and waiting calls. Above capacity.Running it changes only under mu.
	demand atomic.Int64

	mu          sync.Mutex
	queue       list.List // of *waiter
	queuedBytes int64
}

type waiter struct {
	bytes    int64
	place    *list.Element // nil once out of the queue
	admitted chan struct{}
}

var (
	errQueueFull = errors.New("queue full")
	errWaitOver  = errors.New("waited too long")
)

func (g *gate) free() int64 { return int64(g.capacity.Running) - g.demand.Load() }

// tryEnter takes a slot if one is free.
func (g *gate) tryEnter() bool {
	for {
		n := g.demand.Load()
		if n >= int64(g.capacity.Running) {
			return false
		}
		if g.demand.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// enter waits for a slot, at most for patience. If ctx ends first it returns the cause.
func (g *gate) enter(ctx context.Context, bytes int64, patience time.Duration) error {
	w, err := g.join(bytes)
	if w == nil {
		return err
	}
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case <-w.admitted:
		return nil
	case <-timer.C:
		err = errWaitOver
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if !g.withdraw(w) {
		g.leave() // admitted in the same instant: pass the slot on
	}
	return err
}

// join queues a waiter. It returns none if it took a slot instead, or failed.
func (g *gate) join(bytes int64) (*waiter, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.demand.Add(1) <= int64(g.capacity.Running) {
		return nil, nil
	}
	if g.queue.Len() >= g.capacity.Queued || g.queuedBytes+bytes > g.capacity.QueuedBytes {
		g.demand.Add(-1)
		return nil, errQueueFull
	}
	w := &waiter{bytes: bytes, admitted: make(chan struct{})}
	w.place = g.queue.PushBack(w)
	g.queuedBytes += bytes
	return w, nil
}

// withdraw reports false if w was admitted first.
func (g *gate) withdraw(w *waiter) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if w.place == nil {
		return false
	}
	g.dequeue(w)
	g.demand.Add(-1)
	return true
}

func (g *gate) dequeue(w *waiter) {
	g.queue.Remove(w.place)
	g.queuedBytes -= w.bytes
	w.place = nil
}

// leave frees a slot, or hands it to the longest waiter.
func (g *gate) leave() {
	for n := g.demand.Load(); n <= int64(g.capacity.Running); n = g.demand.Load() {
		if g.demand.CompareAndSwap(n, n-1) {
			return
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.demand.Add(-1)
	if first := g.queue.Front(); first != nil {
		w := first.Value.(*waiter)
		g.dequeue(w)
		close(w.admitted)
	}
}
