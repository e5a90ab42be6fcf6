// Package pool keeps single-use sandboxes ready for calls. It starts and
// destroys them off the calls' path, a bounded number at a time, within one
// budget of memory. While nothing happens it runs no goroutine and no timer.
package pool

import (
	"slices"
	"sync"
	"time"
)

// A Sandbox is what a pool holds. The pool calls no method with its lock held, except Alive.
type Sandbox interface {
	comparable
	// Alive reports, without blocking, that the sandbox has not died.
	Alive() bool
	// Kill stops its work at once.
	Kill()
	// Destroy follows Kill and frees its memory.
	Destroy()
}

// Config bounds a pool.
type Config struct {
	// Max bounds how many sandboxes each line keeps ready.
	Max int
	// Memory is what all sandboxes may take together, in use, ready or on their way in or out.
	Memory int64
	// Workers is how many sandboxes are started at once for waiting calls, and how many destroyed.
	Workers int
	// Refills is how many are readied at once for calls yet to come.
	Refills int
	// Linger is how long ready sandboxes go unused before the pool shrinks.
	Linger time.Duration
}

// A Pool shares its bounds among lines, one for each tool.
type Pool[S Sandbox] struct {
	config Config

	mu         sync.Mutex // guards the pool and all its lines
	lines      []*Line[S]
	memory     int64 // held by all sandboxes
	leaving    int64 // the part of it that teardown is about to free
	starting   int
	warming    int
	destroying int
	doomed     []doomed[S]
	tickets    uint64
}

type doomed[S Sandbox] struct {
	line    *Line[S]
	sandbox S
}

// New returns an empty pool.
func New[S Sandbox](config Config) *Pool[S] { return &Pool[S]{config: config} }

// schedule starts whatever work the bounds allow. Every change of state ends with it.
func (p *Pool[S]) schedule() {
	for p.destroying < p.config.Workers && len(p.doomed) > 0 {
		p.destroying++
		go p.destroy(p.doomed[0])
		p.doomed = slices.Delete(p.doomed, 0, 1)
	}
	// Starts wait for a backlog of teardowns, or it could grow for ever.
	for p.starting < p.config.Workers && len(p.doomed) < p.config.Workers {
		line := p.longestWaiting()
		if line == nil {
			break
		}
		if !p.fits(line) {
			p.evictFor(line)
			return // and no refill takes the memory that this call waits for
		}
		line.start()
	}
	for p.starting+p.warming < p.config.Refills && len(p.doomed) == 0 {
		line := p.emptiest()
		if line == nil {
			break
		}
		line.start()
	}
}

func (p *Pool[S]) fits(l *Line[S]) bool { return p.memory+l.source.Memory <= p.config.Memory }

// longestWaiting returns the line of the oldest call that no sandbox is being started for.
func (p *Pool[S]) longestWaiting() (oldest *Line[S]) {
	for _, l := range p.lines {
		if len(l.waiters) > l.starting && (oldest == nil || l.waiters[l.starting].ticket < oldest.waiters[oldest.starting].ticket) {
			oldest = l
		}
	}
	return oldest
}

// emptiest returns the line with the fewest sandboxes, of those that want another and can have it.
func (p *Pool[S]) emptiest() (emptiest *Line[S]) {
	for _, l := range p.lines {
		if l.stock() < l.target && l.retry == nil && p.fits(l) && (emptiest == nil || l.stock() < emptiest.stock()) {
			emptiest = l
		}
	}
	return emptiest
}

// evictFor gives up ready sandboxes of other lines until a call on l will have room.
func (p *Pool[S]) evictFor(l *Line[S]) {
	for p.memory-p.leaving+l.source.Memory > p.config.Memory {
		fullest := slices.MaxFunc(p.lines, func(a, b *Line[S]) int { return len(a.ready) - len(b.ready) })
		if len(fullest.ready) == 0 {
			return
		}
		fullest.doom(fullest.pop())
	}
}

func (p *Pool[S]) destroy(d doomed[S]) {
	d.sandbox.Destroy()
	p.change(func() {
		p.destroying--
		p.leaving -= d.line.source.Memory
		d.line.forget()
	})
}

// change runs f under the lock, and then the work that it made possible.
func (p *Pool[S]) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.schedule()
}
