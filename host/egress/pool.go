package egress

import (
	"slices"
	"sync"
	"time"
)

const (
	maxIdle       = 512
	maxIdlePerKey = 32
	idleFor       = 30 * time.Second
)

// A poolKey keeps tools apart, as a server may remember who spoke on a connection.
type poolKey struct {
	tool string
	origin
}

// A pool holds connections between requests. The zero value is ready.
type pool struct {
	mu     sync.Mutex
	idle   map[poolKey][]*conn
	count  int
	closed bool
}

// take returns the connection that was used last and is still good, or nil.
func (p *pool) take(key poolKey) *conn {
	for {
		var c *conn
		p.mu.Lock()
		if kept := p.idle[key]; len(kept) > 0 {
			c = kept[len(kept)-1]
			p.remove(key, c)
		}
		p.mu.Unlock()
		if c == nil || c.quiet() {
			return c
		}
		c.close()
	}
}

func (p *pool) put(key poolKey, c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.count >= maxIdle || len(p.idle[key]) >= maxIdlePerKey {
		c.close()
		return
	}
	if p.idle == nil {
		p.idle = map[poolKey][]*conn{}
	}
	p.idle[key] = append(p.idle[key], c)
	p.count++
	if c.expiry != nil {
		c.expiry.Reset(idleFor)
		return
	}
	c.expiry = time.AfterFunc(idleFor, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.remove(key, c) {
			c.close()
		}
	})
}

// remove reports whether c was idle. It needs p.mu.
func (p *pool) remove(key poolKey, c *conn) bool {
	i := slices.Index(p.idle[key], c)
	if i < 0 {
		return false
	}
	p.idle[key] = slices.Delete(p.idle[key], i, i+1)
	p.count--
	return true
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, kept := range p.idle {
		for _, c := range kept {
			c.expiry.Stop()
			c.close()
		}
	}
	p.idle, p.count, p.closed = nil, 0, true
}
