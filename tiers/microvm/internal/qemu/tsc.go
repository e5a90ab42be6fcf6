//go:build linux

package qemu

import (
	"math"
	"time"
)

// counterKHz measures the host's time-stamp counter. An emulated guest reads that very counter, and can hang trying to measure it.
func counterKHz() int64 {
	// Of many readings, the quickest was not interrupted.
	read := func() (count int64, at time.Time) {
		for best, try := int64(math.MaxInt64), 0; try < 100; try++ {
			before, now, after := ticks(), time.Now(), ticks()
			if took := after - before; took >= 0 && took < best {
				best, count, at = took, before+took/2, now
			}
		}
		return count, at
	}
	first, start := read()
	time.Sleep(20 * time.Millisecond)
	last, end := read()
	return int64(float64(last-first) / end.Sub(start).Seconds() / 1000)
}
