//go:build cgo

package wasm

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/wasm/internal/meter"
	"github.com/toolhost/toolhost/tiers/wasm/internal/program"
	"github.com/toolhost/toolhost/tiers/wasm/internal/wasmtime"
)

var programs = flag.Int("programs", 40, "generated modules in TestEnginesAgree")

// A generator writes valid functions that use every kind of control flow and operand encoding.
type generator struct{ *rand.Rand }

const generatedFuncs = 6

// expand replaces each E in a template with an expression and each S with statements.
func (g generator) expand(depth int, templates ...string) string {
	var out strings.Builder
	for _, r := range templates[g.IntN(len(templates))] {
		switch r {
		case 'E':
			out.WriteString(g.expression(depth - 1))
		case 'S':
			for range g.IntN(3) {
				out.WriteString(g.statement(depth - 1))
			}
		case 'A': // an address that is nearly always in bounds
			fmt.Fprintf(&out, "(i32.rem_u %s (i32.const 131100))", g.expression(depth-1))
		case 'F':
			fmt.Fprint(&out, g.IntN(generatedFuncs))
		case 'N':
			fmt.Fprint(&out, int32(g.Uint32())>>g.IntN(32))
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}

func (g generator) expression(depth int) string {
	if depth <= 0 {
		return g.expand(0, "(i32.const N)", "(local.get 0)", "(local.get 1)", "(global.get $g)", "(memory.size)")
	}
	return g.expand(depth, "E", "E", "(i32.add E E)", "(i32.mul E E)", "(i32.xor E E)", "(i32.rotl E E)", "(i32.lt_s E E)",
		"(i32.div_s E (i32.or E (i32.const 1)))", "(i32.extend8_s E)", "(select E E E)", "(select (result i32) E E E)",
		"(i32.load offset=3 A)", "(i32.load16_s A)", "(local.tee 1 E)",
		"(i32.wrap_i64 (i64.shr_u (i64.mul (i64.extend_i32_s E) (i64.const -0x0b0b0b0b0b0b0b)) (i64.const 9)))",
		"(i32.trunc_sat_f64_s (f64.mul (f64.convert_i32_s E) (f64.const 0.011)))",
		"(i32.trunc_sat_f32_u (f32.add (f32.convert_i32_u E) (f32.const 11)))",
		"(i32x4.extract_lane 3 (i32x4.add (i32x4.splat E) (v128.const i8x16 11 2 3 4 16 64 38 11 11 11 0 0 0 15 1 1)))",
		"(i8x16.extract_lane_u 11 (i8x16.shuffle 11 3 4 16 17 0 1 2 11 11 11 15 14 13 12 5 (v128.load A) (v128.load8_lane 11 A (v128.load32_zero A))))",
		"(if (result i32) E (then S E) (else S E))", "(block (result i32) S (drop (br_if 0 E E)) E)",
		"(i32.sub E E (block (param i32 i32) (result i32 i32) S))", "(ref.is_null (table.get (i32.and E (i32.const 7))))",
		"(if (result i32) (call $budget) (then (i32.add (call $fF E))) (else E))",
		"(if (result i32) (call $budget) (then (i32.xor (call_indirect (type $t) E (i32.rem_u E (i32.const 6))))) (else E))")
}

func (g generator) statement(depth int) string {
	if depth <= 0 {
		return g.expand(0, "nop", "(local.set 0 E)", "(global.set $g E)") + " "
	}
	return g.expand(depth, "(i32.store A E)", "(i32.store8 (i32.and E (i32.const 255)) E)", "(local.set 1 E)", "(global.set $g E)",
		"(if E (then S))", "(if E (then S) (else S))", "(block S (br_if 0 E) S)", "(block S (br 0) S)",
		"(block (block (block (br_table 0 1 2 0 (i32.and E (i32.const 7)))) S) S)",
		"(loop S S (br_if 0 (call $budget)))", "(if (i32.eqz (i32.and E (i32.const 3))) (then (return E E) S))",
		"(memory.fill A E (i32.and E (i32.const 1023)))", "(memory.copy A A (i32.and E (i32.const 255)))",
		"(memory.init $d A (i32.const 1) (i32.and E (i32.const 3)))", "(drop (memory.grow (i32.and E (i32.const 1))))",
		"(if (i32.eqz (i32.rem_u E (i32.const 41))) (then unreachable S))", "(if (i32.eq E (i32.const 2)) (then (loop S (br 0))))")
}

func generate(t testing.TB, seed int) []byte {
	g := generator{rand.New(rand.NewPCG(uint64(seed), 4))}
	text := `(type $t (func (param i32) (result i32 i32))) (table 8 funcref) (elem (i32.const 0) $f0 $f1 $f2 $f3 $f4 $f5) (data $d "data")
		(global $g (mut i32) (i32.const 1)) (global $left (mut i32) (i32.add (i32.const 489) (i32.const 11)))
		(func $budget (result i32) (global.set $left (i32.sub (global.get $left) (i32.const 1))) (i32.gt_s (global.get $left) (i32.const 0)))
		(func (export "toolhost_call") (param i32)
			(i32.store (i32.const 16) (i32.add (call $f0 (local.get 0)))) (i32.store (i32.const 20) (global.get $g))
			(call $output_write (i32.const 0) (i32.const 0x20000)))`
	for i := range generatedFuncs {
		text += fmt.Sprintf("(func $f%d (type $t) (local i32) %s)", i, g.expand(5, "S S E E", "S S (br 0 E E)", "(loop S (br_if 0 (call $budget))) E E"))
	}
	return module(t, text)
}

func TestEnginesAgree(t *testing.T) {
	limits := func(m *manifests.Manifest) { m.Limits.Fuel, m.Limits.Memory = 3_000_000, 1<<20 }
	wasmtime, wazero := newTier(t, Config{Engine: "wasmtime"}), newTier(t, Config{Engine: "wazero"})
	endings := map[tiers.Code]int{}
	for seed := range *programs {
		binary := generate(t, seed)
		a, b := load(t, wasmtime, binary, limits), load(t, wazero, binary, limits)
		for length := range 6 {
			call := tiers.Call{Input: make([]byte, length)}
			want, wantErr := a.Run(t.Context(), call)
			got, gotErr := b.Run(t.Context(), call)
			if fmt.Sprint(gotErr) != fmt.Sprint(wantErr) || !bytes.Equal(got.Output, want.Output) {
				t.Fatalf("seed %d, input %d: Wasmtime gave %v and wazero %v; same output: %v", seed, length, wantErr, gotErr, bytes.Equal(got.Output, want.Output))
			}
			var code tiers.Code
			errors.As(wantErr, &code)
			endings[code]++
			// Neither engine knows a function's latest count when a fault ends it.
			if faulted := wantErr != nil && code != tiers.FuelExhausted; !faulted && got.Fuel != want.Fuel {
				t.Errorf("seed %d, input %d: Wasmtime used %d fuel and wazero %d", seed, length, want.Fuel, got.Fuel)
			}
		}
	}
	if endings[""] < *programs || endings[tiers.Crashed] == 0 || endings[tiers.FuelExhausted] == 0 {
		t.Errorf("the programs were too alike: %v", endings)
	}
}

// FuzzRewriters checks that no input makes them panic, and that a valid module stays valid.
func FuzzRewriters(f *testing.F) {
	for seed := range 8 {
		f.Add(generate(f, seed))
	}
	f.Add(assemble(f, `(module (table 1 funcref) (func $s (drop (table.grow (ref.null func) (i32.const 1)))) (start $s) (export "_start" (func $s)))`))
	f.Fuzz(func(t *testing.T, binary []byte) {
		if _, err := program.Inspect(binary); err != nil {
			return
		}
		rewritten, err := program.Rewrite(binary)
		if err == nil {
			rewritten, err = meter.Instrument(rewritten)
		}
		if (wasmtime.Engine{}).Validate(binary) != nil || err != nil && strings.Contains(err.Error(), " locals") {
			return
		}
		if err == nil {
			err = wasmtime.Engine{}.Validate(rewritten)
		}
		if err != nil {
			t.Error(err)
		}
	})
}
