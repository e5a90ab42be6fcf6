package main

import (
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// rounds is how often the contenders take turns, so that a noisy spell falls on all of them.
const rounds = 10

type bench struct {
	time   time.Duration
	calls  int
	missed int
}

// A contender is one way to do a job. It checks its own answer.
type contender struct {
	name string
	// callers is how many call at once. Zero means one.
	callers int
	call    func() error
}

// A measurement holds the medians, over the rounds, of each round's figures.
type measurement struct {
	median, p99 time.Duration
	perSecond   float64
}

// compare measures the contenders in turns, and prints a line for each.
func (b *bench) compare(contenders ...contender) ([]measurement, error) {
	type samples struct {
		medians, p99s []time.Duration
		rates         []float64
	}
	all := make([]samples, len(contenders))
	for round := range rounds + 1 {
		for i, c := range contenders {
			runtime.GC() // no contender pays for another's garbage
			times, rate, err := c.runFor(b.time / rounds)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			if s := &all[i]; round > 0 { // the first warms up
				s.medians, s.p99s, s.rates = append(s.medians, quantile(times, 0.5)), append(s.p99s, quantile(times, 0.99)), append(s.rates, rate)
			}
		}
	}
	results := make([]measurement, len(contenders))
	for i, s := range all {
		m := measurement{quantile(s.medians, 0.5), quantile(s.p99s, 0.5), quantile(s.rates, 0.5)}
		fmt.Printf("  %-52s median %9.1f us   p99 %9.1f us %9.0f calls/s\n", contenders[i].name, micros(m.median), micros(m.p99), m.perSecond)
		results[i] = m
	}
	return results, nil
}

func (c contender) runFor(d time.Duration) (times []time.Duration, perSecond float64, err error) {
	each := make([][]time.Duration, max(1, c.callers))
	var stop atomic.Bool
	defer time.AfterFunc(d, func() { stop.Store(true) }).Stop()
	var group errgroup.Group
	start := time.Now()
	for i := range each {
		group.Go(func() error {
			var mine []time.Duration
			for before := time.Since(start); len(mine) == 0 || !stop.Load(); {
				if err := c.call(); err != nil {
					return err
				}
				after := time.Since(start)
				mine, before = append(mine, after-before), after
			}
			each[i] = mine
			return nil
		})
	}
	err = group.Wait()
	elapsed := time.Since(start)
	times = slices.Concat(each...)
	return times, float64(len(times)) / elapsed.Seconds(), err
}

func quantile[T time.Duration | float64](values []T, q float64) T {
	slices.Sort(values)
	return values[int(q*float64(len(values)))]
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func ratio(a, b time.Duration) float64 { return float64(a) / float64(b) }

func (b *bench) atLeast(what string, got, target float64) {
	b.verdict(what, got, ">=", target, got >= target)
}
func (b *bench) atMost(what string, got, target float64) {
	b.verdict(what, got, "<=", target, got <= target)
}

func (b *bench) verdict(what string, got float64, relation string, target float64, met bool) {
	word := "met"
	if !met {
		word = "MISSED"
		b.missed++
	}
	fmt.Printf("  => %-66s %8.2f   (target %s %g: %s)\n", what, got, relation, target, word)
}
