//go:build cgo

package wasm

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// endless returns guests that would each run for minutes or for ever.
func endless(t *testing.T) map[string][]byte {
	var fanOut strings.Builder
	for i := range 60 {
		fmt.Fprintf(&fanOut, "(func $f%d (call $f%d) (call $f%[2]d))", i, i+1)
	}
	const grow = `(drop (memory.grow (i32.const 1000)))`
	return map[string][]byte{
		"loop":           command(t, `(loop (br 0))`),
		"sleep":          command(t, hourSleep),
		"start function": module(t, `(func $s (loop (br 0))) (start $s) (func (export "_start"))`),
		"calls, no loop": module(t, fanOut.String()+`(func $f60) (export "_start" (func $f0))`),
		"fib(60)": module(t, `(func (export "_start") (drop (call $fib (i64.const 60))))
			(func $fib (param i64) (result i64) (if (result i64) (i64.lt_u (local.get 0) (i64.const 2)) (then (local.get 0))
				(else (i64.add (call $fib (i64.sub (local.get 0) (i64.const 1))) (call $fib (i64.sub (local.get 0) (i64.const 2)))))))`),
		"bulk, no loop":    command(t, grow+strings.Repeat(`(memory.copy (i32.const 1) (i32.const 0) (i32.const 60000000))`, 3000)),
		"imports, no loop": command(t, grow+strings.Repeat(`(drop (call $random_get (i32.const 0) (i32.const 30000000)))`, 3000)),
	}
}

// promptly fails, rather than hangs, if the work does not stop. The bound is loose: it is no measurement.
func promptly(t *testing.T, name string, want tiers.Code, run func() (tiers.Result, error)) {
	t.Helper()
	done := make(chan error, 1)
	go func() {
		_, err := run()
		done <- err
	}()
	select {
	case err := <-done:
		if !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %s", name, err, want)
		}
	case <-time.After(5 * time.Second):
		panic(name + " is still running") // cleaning up would free its memory under it
	}
}

func TestLimitsStopTheWork(t *testing.T) {
	eachEngine(t, func(t *testing.T, tier *Tier) {
		for name, guest := range endless(t) {
			r := load(t, tier, guest, endlessFuel, func(m *manifests.Manifest) { m.Limits.Timeout = 30 * time.Millisecond })
			for _, procs := range []int{1, runtime.GOMAXPROCS(0)} {
				before := runtime.GOMAXPROCS(procs)
				promptly(t, name, tiers.Timeout, func() (tiers.Result, error) { return r.Run(t.Context(), tiers.Call{}) })
				runtime.GOMAXPROCS(before)
			}

			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(20*time.Millisecond, cancel)
			promptly(t, name, tiers.Cancelled, func() (tiers.Result, error) { return r.Run(ctx, tiers.Call{Deadline: time.Now().Add(time.Hour)}) })

			if name != "sleep" && name != "imports, no loop" {
				r = load(t, tier, guest, func(m *manifests.Manifest) { m.Limits.Fuel, m.Limits.Timeout = 1e7, time.Hour })
				promptly(t, name, tiers.FuelExhausted, func() (tiers.Result, error) { return r.Run(t.Context(), tiers.Call{}) })
			}
		}
	})
}

func TestASpinningGuestLetsTheCollectorRun(t *testing.T) {
	eachEngine(t, func(t *testing.T, tier *Tier) {
		r := load(t, tier, command(t, `(loop (br 0))`), endlessFuel)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(20*time.Millisecond, func() {
			runtime.GC()
			cancel()
		})
		promptly(t, "loop", tiers.Cancelled, func() (tiers.Result, error) { return r.Run(ctx, tiers.Call{}) })
	})
}

func TestOneCallsDeadlineNeverEndsAnother(t *testing.T) {
	// With input it loops. Without, it does enough work to be asked whether it has expired.
	guest := module(t, `(func (export "toolhost_call") (param $spin i32) (local $i i32)
		(loop (br_if 0 (i32.or (local.get $spin) (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.const 1000000))))))`)
	eachEngine(t, func(t *testing.T, tier *Tier) {
		r := load(t, tier, guest, endlessFuel)
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() {
				for range 50 {
					ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
					if _, err := r.Run(ctx, tiers.Call{Input: []byte("x"), Deadline: time.Now().Add(time.Millisecond)}); !errors.Is(err, tiers.Timeout) {
						t.Errorf("looping call: %v", err)
					}
					cancel()
					if _, err := r.Run(t.Context(), tiers.Call{}); err != nil {
						t.Errorf("quick call: %v", err)
					}
				}
			})
		}
		wg.Wait()
	})
}
