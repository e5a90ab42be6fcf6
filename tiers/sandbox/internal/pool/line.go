package pool

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// headStart delays the refill behind a call, so that a short call has the CPU to itself.
	headStart = 50 * time.Millisecond
	// After a failed start, refills pause for a time that doubles between these.
	minPause, maxPause = 250 * time.Millisecond, 30 * time.Second
)

// A Source makes the sandboxes of one line. Its context ends when the line closes.
type Source[S Sandbox] struct {
	// Memory is what each sandbox counts against the budget. It must fit there.
	Memory int64
	// Min is how many to keep ready, whatever the demand.
	Min int
	// Start returns a sandbox that can take a call.
	Start func(context.Context) (S, error)
	// Warm readies a sandbox that no call is waiting for. False means that the
	// sandbox was spent, and an error that it broke.
	Warm func(context.Context, S) (bool, error)
}

// A Line is the sandboxes of one tool.
type Line[S Sandbox] struct {
	pool   *Pool[S]
	source Source[S]
	ctx    context.Context
	cancel context.CancelFunc
	living sync.WaitGroup

	ready    []S
	waiters  []*waiter[S]
	starting int
	warming  int
	justLeft int // taken less than headStart ago

	target int // how many to keep ready
	unused int // the fewest that a call left ready since shrink was set
	shrink *time.Timer
	pause  time.Duration
	retry  *time.Timer
}

type waiter[S Sandbox] struct {
	ticket  uint64
	done    chan struct{}
	sandbox S
	err     error
}

// Open adds a line. It starts one sandbox, so that a tool that cannot start is known at once.
func (p *Pool[S]) Open(ctx context.Context, source Source[S]) (*Line[S], error) {
	l := &Line[S]{pool: p, source: source}
	l.ctx, l.cancel = context.WithCancel(context.WithoutCancel(ctx))
	w := &waiter[S]{done: make(chan struct{})}
	p.change(func() {
		p.lines = append(p.lines, l)
		l.enqueue(w)
	})
	first, err := l.await(ctx, w)
	if err != nil {
		l.Close()
		return nil, err
	}
	p.change(func() {
		l.target = source.Min
		l.place(first, l.target == 0)
	})
	return l, nil
}

// Take returns a sandbox that no call has used, and the function that disposes of it.
func (l *Line[S]) Take(ctx context.Context) (sandbox S, release func(), err error) {
	var w *waiter[S]
	l.pool.change(func() {
		l.dropDead()
		l.justLeft++
		if len(l.ready) > 0 {
			sandbox = l.pop()
			return
		}
		w = &waiter[S]{done: make(chan struct{})}
		l.enqueue(w)
		l.target = min(l.target+1, l.pool.config.Max)
		l.watchSize()
		l.unused = 0
	})
	refill := time.AfterFunc(headStart, func() { l.pool.change(func() { l.justLeft-- }) })
	if w != nil {
		if sandbox, err = l.await(ctx, w); err != nil {
			return sandbox, nil, err
		}
	}
	return sandbox, func() {
		l.pool.change(func() { l.doom(sandbox) })
		if refill.Stop() {
			refill.Reset(0)
		}
	}, nil
}

// Check replaces ready sandboxes that have died.
func (l *Line[S]) Check() { l.pool.change(l.dropDead) }

// Ready is how many sandboxes are waiting for a call.
func (l *Line[S]) Ready() int {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	return len(l.ready)
}

// Close destroys the line's sandboxes and waits until they are gone. All that were taken must have been released.
func (l *Line[S]) Close() {
	l.cancel()
	l.pool.change(func() {
		l.pool.lines = slices.DeleteFunc(l.pool.lines, func(other *Line[S]) bool { return other == l })
		for len(l.ready) > 0 {
			l.doom(l.pop())
		}
		for _, timer := range []*time.Timer{l.shrink, l.retry} {
			if timer != nil {
				timer.Stop()
			}
		}
	})
	l.living.Wait()
}

func (l *Line[S]) await(ctx context.Context, w *waiter[S]) (none S, _ error) {
	select {
	case <-w.done:
		return w.sandbox, w.err
	case <-ctx.Done():
	}
	l.pool.change(func() {
		if i := slices.Index(l.waiters, w); i >= 0 {
			l.waiters = slices.Delete(l.waiters, i, i+1)
		} else if w.err == nil {
			l.doom(w.sandbox)
		}
	})
	return none, ctx.Err()
}

// The methods below need the pool's lock.

// stock is how many sandboxes the line has, or soon will, beyond those that calls wait for.
func (l *Line[S]) stock() int {
	return len(l.ready) + l.warming + l.justLeft + max(0, l.starting-len(l.waiters))
}

func (l *Line[S]) enqueue(w *waiter[S]) {
	l.pool.tickets++
	w.ticket = l.pool.tickets
	l.waiters = append(l.waiters, w)
}

func (l *Line[S]) answer(sandbox S, err error) {
	w := l.waiters[0]
	l.waiters = slices.Delete(l.waiters, 0, 1)
	w.sandbox, w.err = sandbox, err
	close(w.done)
}

func (l *Line[S]) pop() S {
	sandbox := l.ready[0]
	l.ready = slices.Delete(l.ready, 0, 1)
	l.unused = min(l.unused, len(l.ready))
	return sandbox
}

func (l *Line[S]) start() {
	p := l.pool
	p.memory += l.source.Memory
	l.living.Add(1)
	p.starting++
	l.starting++
	go func() {
		sandbox, err := l.source.Start(l.ctx)
		p.change(func() {
			p.starting--
			l.starting--
			if err == nil {
				l.place(sandbox, false)
				return
			}
			l.forget()
			l.backOff()
			if len(l.waiters) > 0 {
				l.answer(sandbox, err)
			}
		})
	}()
}

// place finds the use of a sandbox that has just been started, or warmed.
func (l *Line[S]) place(sandbox S, warm bool) {
	switch {
	case l.ctx.Err() != nil:
		l.doom(sandbox)
	case len(l.waiters) > 0:
		l.answer(sandbox, nil)
	case len(l.ready)+l.warming >= max(1, l.pool.config.Max):
		l.doom(sandbox)
	case warm:
		l.ready = append(l.ready, sandbox)
		l.watchSize()
	default:
		l.warm(sandbox)
	}
}

func (l *Line[S]) warm(sandbox S) {
	p := l.pool
	p.warming++
	l.warming++
	go func() {
		kept, err := l.source.Warm(l.ctx, sandbox)
		p.change(func() {
			p.warming--
			l.warming--
			switch {
			case err != nil:
				l.backOff()
				l.doom(sandbox)
			case !kept:
				l.doom(sandbox)
			default:
				l.pause = 0
				l.place(sandbox, true)
			}
		})
	}()
}

func (l *Line[S]) dropDead() {
	l.ready = slices.DeleteFunc(l.ready, func(sandbox S) bool {
		if sandbox.Alive() {
			return false
		}
		l.doom(sandbox)
		return true
	})
}

// doom kills a sandbox now, however long the queue for teardown is.
func (l *Line[S]) doom(sandbox S) {
	p := l.pool
	p.leaving += l.source.Memory
	go func() {
		sandbox.Kill()
		p.change(func() { p.doomed = append(p.doomed, doomed[S]{l, sandbox}) })
	}()
}

func (l *Line[S]) forget() {
	l.pool.memory -= l.source.Memory
	l.living.Done()
}

func (l *Line[S]) backOff() {
	if l.retry == nil && l.ctx.Err() == nil {
		l.pause = min(max(2*l.pause, minPause), maxPause)
		l.retry = time.AfterFunc(l.pause, func() { l.pool.change(func() { l.retry = nil }) })
	}
}

// watchSize gives up, after each Linger, half of the sandboxes that no call needed in that time.
func (l *Line[S]) watchSize() {
	if l.shrink != nil || l.ctx.Err() != nil || max(l.target, len(l.ready)) <= l.source.Min {
		return
	}
	l.unused = max(l.target, len(l.ready))
	l.shrink = time.AfterFunc(l.pool.config.Linger, func() {
		l.pool.change(func() {
			l.shrink = nil
			l.target = max(l.source.Min, l.target-(l.unused+1)/2)
			for len(l.ready) > l.target {
				l.doom(l.pop())
			}
			l.watchSize()
		})
	})
}
