//go:build cgo

package wasm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

func TestEveryEndingHasItsError(t *testing.T) {
	const words = `(data (i32.const 100) "no \ff luck") (table 1 funcref)`
	const complain = `(call $print (i32.const 2) (i32.const 100) (i32.const 9))`
	cases := []struct {
		name, body string
		code       tiers.Code
		message    string
	}{
		{"return", ``, "", ""},
		{"exit 0", `(call $proc_exit (i32.const 0)) unreachable`, "", ""},
		{"bad stderr", complain, "", ""},
		{"exit 33", complain + `(call $proc_exit (i32.const 33))`, tiers.ToolError, "exited with status 33: no \uFFFD luck"},
		{"exit 200", `(call $proc_exit (i32.const 200))`, tiers.ToolError, "exited with status 200"},
		{"fail", `(call $fail (i32.const 0) (i32.const 100) (i32.const 9))`, tiers.ToolError, "no \uFFFD luck"},
		{"refuse input", `(call $fail (i32.const 1) (i32.const 100) (i32.const 2))`, tiers.InvalidInput, "no"},
		{"unreachable", complain + `unreachable`, tiers.Crashed, "(unreachable instruction): no"},
		{"bad address", `(i32.store (i32.const -8) (i32.const 1))`, tiers.Crashed, "memory access out of bounds"},
		{"bad pointer", `(call $output_write (i32.const -1) (i32.const 2))`, tiers.Crashed, "outside its memory"},
		{"null call", `(call_indirect (i32.const 0))`, tiers.Crashed, "table entry"},
		{"call past table", `(call_indirect (i32.const 9))`, tiers.Crashed, "table entry"},
		{"wrong type", `(table.set (i32.const 0) (ref.func $main)) (call_indirect (param i32) (i32.const 0) (i32.const 0))`, tiers.Crashed, "wrong type"},
		{"divide", `(drop (i32.div_u (i32.const 1) (i32.load (i32.const 0))))`, tiers.Crashed, "divided by zero"},
		{"overflow", `(drop (i32.div_s (i32.const 0x80000000) (i32.const -1)))`, tiers.Crashed, "integer overflow"},
		{"NaN", `(drop (i32.trunc_f32_s (f32.const nan)))`, tiers.Crashed, "NaN"},
		{"recursion", `(call $main)`, tiers.Crashed, "stack overflow"},
		{"loop", `(loop (br 0))`, tiers.FuelExhausted, "all its 10000000 units of fuel"},
		{"endless output", `(loop (call $print (i32.const 1) (i32.const 0) (i32.const 4096)) (br 0))`, tiers.OutputLimit, "1 MiB of output"},
		{"growth refused", `(loop (br_if 0 (i32.ne (memory.grow (i32.const 1)) (i32.const -1)))) unreachable`, tiers.MemoryLimit, "4 MiB of memory"},
		{"growth refused, exit", `(drop (memory.grow (i32.const 63))) (call $proc_exit (i32.const 1))`, tiers.MemoryLimit, "limits.memory"},
		{"growth to the limit", `(drop (memory.grow (i32.const 62))) (i32.store8 (i32.const 0x3fffff) (i32.const 1))`, "", ""},
		{"refusal survived", `(drop (memory.grow (i32.const 63)))`, "", ""},
		{"table growth", `(drop (table.grow (ref.null func) (i32.const 250000))) unreachable`, tiers.MemoryLimit, "250000 elements"},
	}
	messages := map[string]string{}
	eachEngine(t, func(t *testing.T, tier *Tier) {
		for _, c := range cases {
			r := load(t, tier, module(t, words+`(func $main (export "_start") `+c.body+`)`), func(m *manifests.Manifest) {
				m.Limits.Fuel, m.Limits.Output, m.Limits.Memory = 10_000_000, 1<<20, 4<<20
			})
			for range 2 { // the second call is on whatever the first left
				result, err := r.Run(t.Context(), tiers.Call{})
				if c.code == "" {
					if err != nil {
						t.Errorf("%s: %v", c.name, err)
					}
					continue
				}
				if !errors.Is(err, c.code) || !strings.Contains(err.Error(), c.message) || result.Output != nil {
					t.Fatalf("%s: got %v, want %s with %q", c.name, err, c.code, c.message)
				}
				if other, ok := messages[c.name]; ok && other != err.Error() {
					t.Errorf("%s: got %q, and earlier %q", c.name, err, other)
				}
				messages[c.name] = err.Error()
			}
		}
	})
}

func TestFuelIsExactAtTheLimit(t *testing.T) {
	counting := command(t, `(local $i i32) (loop (br_if 0 (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.const 1000000))))`)
	eachEngine(t, func(t *testing.T, tier *Tier) {
		const cost = 1 + 7*1_000_000
		result, err := load(t, tier, counting, func(m *manifests.Manifest) { m.Limits.Fuel = cost }).Run(t.Context(), tiers.Call{})
		if err != nil || result.Fuel != cost {
			t.Errorf("with enough fuel: used %d, %v", result.Fuel, err)
		}
		result, err = load(t, tier, counting, func(m *manifests.Manifest) { m.Limits.Fuel = cost - 7 }).Run(t.Context(), tiers.Call{})
		if !errors.Is(err, tiers.FuelExhausted) || result.Fuel != cost-7 {
			t.Errorf("one turn short: used %d, %v", result.Fuel, err)
		}
	})
}

func TestOutputPassesByteForByte(t *testing.T) {
	const echo = `(call $print (i32.const 1) (i32.const 100) (call $input_read (i32.const 100) (i32.const 1000)))`
	eachEngine(t, func(t *testing.T, tier *Tier) {
		r := load(t, tier, command(t, echo), func(m *manifests.Manifest) { m.Limits.Output = 4 })
		if got := output(t, r, "\xff\xfe\x00A"); got != "\xff\xfe\x00A" {
			t.Errorf("got %q", got)
		}
		if _, err := r.Run(t.Context(), tiers.Call{Input: []byte("12345")}); !errors.Is(err, tiers.OutputLimit) {
			t.Errorf("one byte over: %v", err)
		}
	})
}

func TestLogKeepsItsEnds(t *testing.T) {
	chatty := module(t, `(data (i32.const 100) "firstlast") (func (export "toolhost_call") (param $i i32)
		(call $print (i32.const 1) (i32.const 100) (i32.const 5))
		(loop (call $print (i32.const 2) (i32.const 1000) (i32.const 100000))
			(br_if 0 (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.const 100))))
		(call $print (i32.const 2) (i32.const 105) (i32.const 4)))`)
	eachEngine(t, func(t *testing.T, tier *Tier) {
		result, err := load(t, tier, chatty).Run(t.Context(), tiers.Call{LogLimit: 10})
		if want := "first\n[9999999 bytes cut]\n\x00last"; err != nil || string(result.Log) != want || result.Output != nil {
			t.Errorf("log %q, output %q, %v", result.Log, result.Output, err)
		}
	})
}

func TestCrashLogNamesFrames(t *testing.T) {
	eachEngine(t, func(t *testing.T, tier *Tier) {
		result, _ := load(t, tier, module(t, `(func $culprit unreachable) (func (export "_start") (call $culprit))`)).Run(t.Context(), tiers.Call{})
		if !bytes.Contains(result.Log, []byte("culprit")) {
			t.Errorf("log: %s", result.Log)
		}
	})
}

func TestClockAndRandomness(t *testing.T) {
	peek := module(t, `(func (export "_initialize") (drop (call $random_get (i32.const 200) (i32.const 8))))
		(func (export "toolhost_call") (param i32)
			(drop (call $clock_time_get (i32.const 0) (i64.const 0) (i32.const 100)))
			(drop (call $random_get (i32.const 108) (i32.const 16)))
			(call $output_write (i32.const 100) (i32.const 24)))`)
	frozen, random := map[string]bool{}, map[string]bool{}
	eachEngine(t, func(t *testing.T, tier *Tier) {
		fixed, live := load(t, tier, peek, func(m *manifests.Manifest) { m.Deterministic = true }), load(t, tier, peek)
		for range 2 {
			frozen[output(t, fixed, "a")] = true
			got := output(t, live, "a")
			random[got[8:]] = true
			if now := time.Unix(0, int64(binary.LittleEndian.Uint64([]byte(got)))); time.Since(now).Abs() > 2*time.Second {
				t.Errorf("the clock says %v", now)
			}
		}
		if frozen[output(t, fixed, "b")] {
			t.Error("another input drew the same random bytes")
		}
	})
	if len(frozen) != 1 || len(random) != 2*len(engines) {
		t.Errorf("%d deterministic answers, %d random ones", len(frozen), len(random))
	}
}

func TestFilesNeedTheGrantAndASandbox(t *testing.T) {
	// Prints path_open's error number and then, if it is zero, the file.
	cat := module(t, `(data (i32.const 100) "f") (func (export "_start")
		(i32.store8 (i32.const 200) (call $path_open (i32.const 3) (i32.const 0) (i32.const 100) (i32.const 1)
			(i32.const 0) (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 20)))
		(if (i32.eqz (i32.load8_u (i32.const 200))) (then
			(i64.store (i32.const 0) (i64.const 0x40_0000_00c9))
			(drop (call $fd_read (i32.load (i32.const 20)) (i32.const 0) (i32.const 1) (i32.const 24)))))
		(call $print (i32.const 1) (i32.const 200) (i32.add (i32.load (i32.const 24)) (i32.const 1))))`)
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "f"), []byte("canary"), 0o600); err != nil {
		t.Fatal(err)
	}
	grant := func(m *manifests.Manifest) { m.Grants.Filesystem = manifests.ReadOnly }
	const badFile = "\x08"

	sandboxed := newTier(t, Config{Engine: "wazero", SandboxDirs: []string{dir}})
	granted := load(t, sandboxed, cat, grant)
	for range 2 {
		if got := output(t, granted, ""); got != "\x00canary" {
			t.Errorf("with the grant: %q", got)
		}
	}
	if got := output(t, load(t, sandboxed, cat), ""); got != badFile {
		t.Errorf("without the grant: %q", got)
	}
	eachEngine(t, func(t *testing.T, tier *Tier) {
		if _, err := tier.Load(t.Context(), newTool(cat, grant)); !errors.Is(err, tiers.TierUnavailable) {
			t.Errorf("with the grant, outside a sandbox: %v", err)
		}
		if got := output(t, load(t, tier, cat), ""); got != badFile {
			t.Errorf("outside a sandbox: %q", got)
		}
	})
}
