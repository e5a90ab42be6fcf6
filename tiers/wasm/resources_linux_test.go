//go:build cgo

package wasm

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

var churn = flag.Int("churn", 200, "calls in TestNativeMemoryIsFreedWithoutTheCollector")

type usage struct{ residentMiB, virtualMiB, mappings, descriptors int }

func measure() (u usage) {
	statm, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(statm), &u.virtualMiB, &u.residentMiB)
	maps, _ := os.ReadFile("/proc/self/maps")
	fds, _ := os.ReadDir("/proc/self/fd")
	return usage{u.residentMiB * os.Getpagesize() >> 20, u.virtualMiB * os.Getpagesize() >> 20, bytes.Count(maps, []byte("\n")), len(fds)}
}

func TestNativeMemoryIsFreedWithoutTheCollector(t *testing.T) {
	// It touches 8 MiB, and then by its input's length returns, traps or sleeps.
	guest := module(t, `(func (export "toolhost_call") (param $n i32)
		(drop (memory.grow (i32.const 128))) (memory.fill (i32.const 1000) (i32.const 1) (i32.const 0x800000))
		(if (i32.eq (local.get $n) (i32.const 1)) (then unreachable))
		(if (i32.eq (local.get $n) (i32.const 2)) (then `+hourSleep+`)))`)
	eachEngine(t, func(t *testing.T, tier *Tier) {
		r := load(t, tier, guest)
		var before usage
		for i := range *churn + 16 {
			if i == 16 {
				before = measure()
			}
			call, want := tiers.Call{Input: make([]byte, i%8)}, map[int]error{1: tiers.Crashed, 2: tiers.Timeout}[i%8]
			if i%8 == 2 {
				call.Deadline = time.Now().Add(10 * time.Millisecond)
			}
			if _, err := r.Run(t.Context(), call); !errors.Is(err, want) {
				t.Fatalf("call %d: %v", i, err)
			}
		}
		after := measure()
		t.Logf("%+v, then %+v", before, after)
		if after.residentMiB > before.residentMiB+100 || after.mappings > before.mappings+100 || after.descriptors > before.descriptors {
			t.Error("they grew")
		}
	})
}

func TestClosingARunnerFreesItsSnapshot(t *testing.T) {
	eachEngine(t, func(t *testing.T, tier *Tier) {
		tool := newTool(command(t, sayHi))
		var before usage
		for i := range 200 {
			r, err := tier.Load(t.Context(), tool)
			if err != nil || output(t, r, "") != "hi" || r.Close() != nil {
				t.Fatal(err)
			}
			if i == 0 {
				before = measure()
			}
		}
		maps, _ := os.ReadFile("/proc/self/maps")
		if after := measure(); after.descriptors > before.descriptors || bytes.Contains(maps, []byte("toolhost-snapshot")) {
			t.Errorf("%+v, then %+v", before, after)
		}
	})
}

func TestManyCallsAtOnceThenThePoolShrinksAndIdles(t *testing.T) {
	const nap = `(i64.store (i32.const 124) (i64.const 500_000_000))
		(drop (call $poll_oneoff (i32.const 100) (i32.const 200) (i32.const 1) (i32.const 300)))`
	eachEngine(t, func(t *testing.T, tier *Tier) {
		r := load(t, tier, command(t, nap+sayHi), func(m *manifests.Manifest) { m.Limits.Timeout = time.Minute })
		var wg sync.WaitGroup
		for range 256 {
			wg.Go(func() {
				if result, err := r.Run(t.Context(), tiers.Call{}); err != nil || string(result.Output) != "hi" {
					t.Errorf("%q, %v", result.Output, err)
				}
			})
		}
		wg.Wait()
		state := func() (idle int, sweeping bool) {
			r.pool.mu.Lock()
			defer r.pool.mu.Unlock()
			return len(r.pool.idle), r.pool.sweeper != nil
		}
		if idle, _ := state(); idle < 2 {
			t.Fatalf("the calls shared %d instances", idle)
		}
		for deadline := time.Now().Add(20 * idleTime); ; time.Sleep(50 * time.Millisecond) {
			if idle, sweeping := state(); idle == 1 && !sweeping {
				break
			} else if time.Now().After(deadline) {
				t.Fatalf("%d instances are still kept", idle)
			}
		}
	})
}

func TestLittleAddressSpaceIsAClearError(t *testing.T) {
	const marker = "TOOLHOST_TEST_LIMIT_ADDRESS_SPACE"
	if os.Getenv(marker) == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
		cmd.Env = append(os.Environ(), marker+"=1")
		if out, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS")) {
			t.Errorf("%v\n%s", err, out)
		}
		return
	}
	hi := command(t, sayHi)
	wasmtime, wazero := newTier(t, Config{Engine: "wasmtime"}), newTier(t, Config{Engine: "wazero"})
	load(t, wasmtime, hi) // compiles now: a child would inherit the limit
	load(t, wazero, hi)
	limit := uint64(measure().virtualMiB+2048) << 20
	if err := syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: limit, Max: limit}); err != nil {
		t.Fatal(err)
	}
	if _, err := wasmtime.Load(t.Context(), newTool(hi)); err == nil || !strings.Contains(err.Error(), "ulimit -v") {
		t.Errorf("got %v", err)
	}
	if got := output(t, load(t, wazero, hi), ""); got != "hi" {
		t.Errorf("wazero, which the error recommends, gave %q", got)
	}
}
