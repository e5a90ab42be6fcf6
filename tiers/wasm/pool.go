package wasm

import (
	"slices"
	"sync"
	"time"
)

// idleTime is how long a spare instance is kept, at least. A new one costs a fraction of a millisecond.
const idleTime = time.Second

// A pool holds idle instances. It grows with concurrency, and shrinks to one that holds little memory.
type pool struct {
	mu      sync.Mutex
	idle    []*instance // a stack, so that the warmest is taken first
	unused  int         // how many at the bottom have not been taken since the last sweep
	sweeper *time.Timer // nil when there is nothing to sweep
}

// take returns an instance, or nil.
func (p *pool) take() *instance {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := len(p.idle) - 1
	if n < 0 {
		return nil
	}
	in := p.idle[n]
	p.idle[n] = nil
	p.idle, p.unused = p.idle[:n], min(p.unused, n)
	return in
}

func (p *pool) put(in *instance) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, in)
	if p.sweeper == nil {
		p.sweeper = time.AfterFunc(idleTime, p.sweep)
	}
}

// sweep holds the lock throughout, so that close waits for it.
func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	quiet := p.unused == len(p.idle)
	p.discard(min(p.unused, len(p.idle)-1))
	if quiet && len(p.idle) == 1 && p.idle[0].attachment != nil && p.idle[0].attachment.Trim() != nil {
		p.discard(1)
	}
	p.unused, p.sweeper = len(p.idle), nil
	if !quiet {
		p.sweeper = time.AfterFunc(idleTime, p.sweep)
	}
}

// discard closes the n instances that have been idle longest.
func (p *pool) discard(n int) {
	n = max(n, 0)
	for _, in := range p.idle[:n] {
		in.Close()
	}
	p.idle = slices.Delete(p.idle, 0, n)
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sweeper != nil {
		p.sweeper.Stop()
	}
	p.discard(len(p.idle))
	p.unused = 0
}
