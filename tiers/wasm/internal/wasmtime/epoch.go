//go:build cgo

package wasmtime

import (
	"sync/atomic"
	"time"
)

// tick is how long a guest can run past its deadline or its cancellation.
const tick = 10 * time.Millisecond

// epochs makes every running guest ask, each tick, whether it has expired.
// So a call needs no timer of its own, and an idle process has none at all.
var epochs epochClock

type epochClock struct {
	running atomic.Int64
	ticking atomic.Bool
}

func (c *epochClock) enter() {
	c.running.Add(1)
	if !c.ticking.Load() && c.ticking.CompareAndSwap(false, true) {
		go c.run()
	}
}

func (c *epochClock) leave() { c.running.Add(-1) }

func (c *epochClock) run() {
	for {
		time.Sleep(tick)
		shared().IncrementEpoch()
		// In this order: a guest that enters now either is counted or sees that it must start the clock.
		c.ticking.Store(false)
		if c.running.Load() == 0 || !c.ticking.CompareAndSwap(false, true) {
			return
		}
	}
}
