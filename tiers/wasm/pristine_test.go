//go:build cgo

package wasm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/wasm/internal/program"
)

// The operations of the vandal, which reads them from its input as (operation, a, b).
const (
	opStore = iota
	opFill
	opScatter
	opImportWrites
	opGlobals
	opTable
	opGrow
	opTrap
	opExit
	opSpin
	opSleep
	opRecurse
	operations
)

// vandal first reports its table and a passive segment, then damages all the
// state that it can. Its start-up leaves some too.
func vandal(t *testing.T, entry, tableChange string) []byte {
	steps := map[int]string{
		opStore: `(i64.store (local.get $a) (i64.const -1))`,
		opFill:  `(memory.fill (local.get $a) (local.get $b) (local.get $b))`,
		opScatter: `(loop (i32.store8 (local.get $a) (i32.const 7))
			(br_if 0 (i32.lt_u (local.tee $a (i32.add (local.get $a) (i32.const 8192))) (i32.const 0x400000))))`,
		opImportWrites: `(drop (call $random_get (local.get $a) (local.get $b)))`,
		opGlobals: `(global.set $i32 (local.get $a)) (global.set $i64 (i64.extend_i32_u (local.get $b)))
			(global.set $f32 (f32.const 1)) (global.set $f64 (f64.const 2))`,
		opTable:   tableChange,
		opGrow:    `(drop (memory.grow (i32.and (local.get $b) (i32.const 31))))`,
		opTrap:    `unreachable`,
		opExit:    `(call $proc_exit (i32.and (local.get $b) (i32.const 1)))`,
		opSpin:    `(loop (br 0))`,
		opSleep:   hourSleep,
		opRecurse: `(call $recurse)`,
	}
	var dispatch strings.Builder
	for op := range operations {
		fmt.Fprintf(&dispatch, "(if (i32.eq (local.get $op) (i32.const %d)) (then %s))\n", op, steps[op])
	}
	return module(t, `(table 2 funcref) (elem (i32.const 0) $one $two) (elem $spare func $two)
		(data (i32.const 5000) "initial") (data $passive "passive")
		(global $i32 (mut i32) (i32.const -1)) (global $i64 (mut i64) (i64.const -2)) (global i32 (i32.const 3))
		(global $f32 (mut f32) (f32.const nan:0x1)) (global $f64 (mut f64) (f64.const -nan:0x2))
		(func $one (result i32) (i32.const 1)) (func $two (result i32) (i32.const 2))
		(func $recurse (global.set $i32 (i32.const 9)) (call $recurse))
		(func $begin (drop (memory.grow (i32.const 62))) (memory.fill (i32.const 70000) (i32.const 5) (i32.const 200000))
			(global.set $i64 (i64.const 77)))
		(func $work (local $op i32) (local $a i32) (local $b i32)
			(i32.store8 (i32.const 40) (call_indirect (result i32) (i32.const 0)))
			(i32.store8 (i32.const 41) (table.size))
			(memory.init $passive (i32.const 42) (i32.const 0) (i32.const 7))
			(call $output_write (i32.const 40) (i32.const 9))
			(loop $next (if (call $input_read (i32.const 16) (i32.const 12)) (then
				(local.set $op (i32.load (i32.const 16))) (local.set $a (i32.load (i32.const 20))) (local.set $b (i32.load (i32.const 24)))
				`+dispatch.String()+`(br $next)))))`+entry)
}

const (
	sdkEntry     = `(export "_initialize" (func $begin)) (func (export "toolhost_call") (param i32) (call $work))`
	commandEntry = `(start $begin) (export "_start" (func $work))`
	cleanReport  = "\x01\x02passive"
)

// randomDamage writes in a few ways, and ends with the given operation.
func randomDamage(random *rand.Rand, last int) (input []byte) {
	for left := random.IntN(6); left >= 0; left-- {
		op := last
		if left > 0 {
			op = random.IntN(opGrow)
		}
		for _, v := range []int{op, random.IntN(4 << 20), random.IntN(1 << random.IntN(23))} {
			input = binary.LittleEndian.AppendUint32(input, uint32(v))
		}
	}
	return input
}

func stateOf(t *testing.T, r *runner, in *instance) (memory []byte, globals []uint64) {
	t.Helper()
	if save := in.Func(program.Save); save != nil {
		globals = make([]uint64, r.program.Globals)
		if _, err := save(globals, unmetered); err != nil {
			t.Fatal(err)
		}
		for _, narrow := range []int{0, 2, 4, 5} { // the upper half of a 32-bit value is undefined
			globals[narrow] = uint64(uint32(globals[narrow]))
		}
	}
	return in.Memory(), globals
}

func TestAnyMixOfCallsLeavesANewInstance(t *testing.T) {
	for name, c := range map[string]struct {
		module   []byte
		restored bool
	}{
		"SDK":       {vandal(t, sdkEntry, ""), true},
		"command":   {vandal(t, `(export "_start" (func $work))`, `(call $begin)`), true},
		"start":     {vandal(t, commandEntry, ""), true},
		"table.set": {vandal(t, sdkEntry, `(table.set (i32.const 0) (ref.func $two))`), false},
		"data.drop": {vandal(t, commandEntry, `(data.drop $passive)`), false},
	} {
		t.Run(name, func(t *testing.T) {
			eachMethod(t, func(t *testing.T, tier *Tier) {
				r := load(t, tier, c.module, func(m *manifests.Manifest) { m.Limits.Memory, m.Limits.Fuel = 5<<20, 2e7 })
				if restored := r.snapshot != nil; restored != c.restored {
					t.Fatalf("has a snapshot: %v", restored)
				}
				// The reference comes from the module, not from the snapshot.
				reference, _, err := r.initialise(t.Context(), time.Now().Add(time.Minute))
				if err != nil {
					t.Fatal(err)
				}
				defer reference.Close()
				wantMemory, wantGlobals := stateOf(t, r, reference)
				first, _ := r.Run(t.Context(), tiers.Call{})

				random := rand.New(rand.NewPCG(2026, uint64(len(name))))
				endings, reused := map[tiers.Code]bool{}, 0
				for round := range 48 {
					var code tiers.Code
					_, err := r.Run(t.Context(), tiers.Call{Input: randomDamage(random, random.IntN(operations)), Deadline: time.Now().Add(50 * time.Millisecond)})
					errors.As(err, &code)
					endings[code] = true

					if in := r.pool.take(); in != nil {
						reused++
						if memory, globals := stateOf(t, r, in); !bytes.Equal(memory, wantMemory) || !slices.Equal(globals, wantGlobals) {
							t.Fatalf("round %d: globals %x, want %x; memory equal: %v", round, globals, wantGlobals, bytes.Equal(memory, wantMemory))
						}
						r.pool.put(in)
					}
					if next, err := r.Run(t.Context(), tiers.Call{}); err != nil || string(next.Output) != cleanReport || next.Fuel != first.Fuel {
						t.Fatalf("round %d: the next call saw %q for %d fuel, not %d: %v", round, next.Output, next.Fuel, first.Fuel, err)
					}
				}
				if !endings[tiers.Crashed] || !endings[tiers.Timeout] || endings[tiers.Internal] || name == "SDK" && reused < 24 {
					t.Errorf("the mix was too narrow: %v, with %d instances kept", endings, reused)
				}
			})
		})
	}
}

func TestStateOutsideTheSnapshotMeansNewInstances(t *testing.T) {
	changes := []string{
		`(table.fill (i32.const 0) (ref.func $two) (i32.const 1))`,
		`(table.copy (i32.const 0) (i32.const 1) (i32.const 1))`,
		`(table.init $spare (i32.const 0) (i32.const 0) (i32.const 1))`,
		`(drop (table.grow (ref.func $two) (i32.const 1)))`,
		`(elem.drop $spare)`,
	}
	modules := [][]byte{
		vandal(t, sdkEntry+`(global (mut v128) (v128.const i64x2 0 0))`, ""),
		vandal(t, sdkEntry+`(global (mut funcref) (ref.null func))`, ""),
		vandal(t, sdkEntry+strings.Repeat(`(global (mut i32) (i32.const 0))`, 251), ""),
		vandal(t, sdkEntry+`(func (export "toolhost_warm") (param i64 i32 i32) (result i32) (i32.const 1))`, ""),
	}
	for _, change := range changes {
		modules = append(modules, vandal(t, sdkEntry, change))
	}
	eachEngine(t, func(t *testing.T, tier *Tier) {
		for i, binary := range modules {
			r := load(t, tier, binary)
			damage := string([]byte{opTable, 11: 0})
			if got := output(t, r, damage) + output(t, r, damage); got != cleanReport+cleanReport || r.snapshot != nil || r.pool.take() != nil {
				t.Errorf("module %d: saw %q; has a snapshot: %v", i, got, r.snapshot != nil)
			}
		}
		if r := load(t, tier, vandal(t, sdkEntry+strings.Repeat(`(global (mut i32) (i32.const 0))`, 250), "")); r.snapshot == nil || output(t, r, "") != cleanReport {
			t.Error("a module with as many globals as can be saved has no snapshot")
		}
	})
}

func TestStartupRunsOnceAndTellsWarmWhatItRead(t *testing.T) {
	guest := module(t, `(global $calls (mut i32) (i32.const 48))
		(func (export "_initialize")
			(drop (call $random_get (i32.const 113) (i32.const 16))) (drop (call $random_get (i32.const 0) (i32.const 1)))
			(drop (call $clock_time_get (i32.const 0) (i64.const 0) (i32.const 0))) (drop (call $clock_time_get (i32.const 1) (i64.const 0) (i32.const 0))))
		(func (export "toolhost_warm") (param i64 i32 i32) (result i32)
			(i64.store (i32.const 101) (local.get 0)) (i32.store16 (i32.const 109) (local.get 1)) (i32.store16 (i32.const 111) (local.get 2)) (i32.const 0))
		(func (export "toolhost_call") (param i32)
			(global.set $calls (i32.add (global.get $calls) (i32.const 1)))
			(i32.store8 (i32.const 100) (global.get $calls))
			(call $output_write (i32.const 100) (i32.const 29)))`)
	eachEngine(t, func(t *testing.T, tier *Tier) {
		r := load(t, tier, guest, func(m *manifests.Manifest) { m.Limits.Fuel = 20 }) // less than start-up takes
		first := output(t, r, "")
		if want := "1\x00\x00\x00\x04\x00\x00\x00\x00\x01\x00\x02\x00"; !strings.HasPrefix(first, want) {
			t.Errorf("got %q, want it to start with %q", first, want)
		}
		r.pool.take().Close() // so that one call is on a second instance
		for range 2 {
			if got := output(t, r, ""); got != first {
				t.Errorf("got %q after %q", got, first)
			}
		}
	})
}
