//go:build cgo

package wasm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/imports"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/wasm/internal/engine"
	"github.com/toolhost/toolhost/tiers/wasm/internal/program"
)

func TestLoadRefusesByName(t *testing.T) {
	const start = `(func (export "_start"))`
	text := func(s string) []byte { return assemble(t, "(module "+s+")") }
	cases := []struct {
		module []byte
		want   string
	}{
		{text(`(import "env" "system" (func))` + start), `imports "env.system"`},
		{text(`(import "env" "memory" (memory 1))` + start), `imports "env.memory"`},
		{text(`(import "toolhost_v1" "fail" (global i32))` + start), "toolhost_v1.fail as a global"},
		{text(`(import "wasi_snapshot_preview1" "fd_write" (func))` + start), "fd_write as (), but it is (i32, i32, i32, i32) -> i32"},
		{assemble(t, "(component)"), "component-model"},
		{[]byte("(module)"), "not a WebAssembly binary"},
		{text(start)[:20], "not a valid WebAssembly 2.0 module"},
		{text(`(func (export "main"))`), "neither toolhost_call nor _start"},
		{text(`(func (export "toolhost_call"))`), "toolhost_call must be a function of type (i32)"},
		{text(`(func (export "_start") (export "toolhost:restore"))`), `"toolhost:restore"`},
		{text(`(memory 2000)` + start), "needs 125 MiB of memory to start, and has 64 MiB"},
		{text(`(memory 1) (memory 1)` + start), "more than one memory"},
		{text(`(memory 1 1 shared)` + start), "shared"},
		{text(`(memory i64 1)` + start), "64-bit"},
		{text(`(table 250001 funcref)` + start), "ceiling is 250000"},
		{text(strings.Repeat(`(table 1 funcref)`, 5) + start), "5 tables"},
		{text(`(func $f (export "_start") (return_call $f))`), "tail calls"},
		{text(`(func (export "_start") (drop (i32.add)))`), "not a valid"},
		{text(`(memory 1) (data (i32.const 70000) "x")` + start), "out of bounds"},
		// These are valid only once the host has added its own globals, locals and functions.
		{text(`(func (export "_start") (global.set 0 (i32.const 0)))`), "not a valid"},
		{text(`(func (export "_start") (global.set 3 (i64.const 1000)))`), "not a valid"},
		{text(`(func (export "_start") (local.set 0 (i64.const 1000)))`), "not a valid"},
		{text(`(func (export "_start") (drop (call 1 (i32.const 0))))`), "not a valid"},
		{module(t, `(func (export "_initialize") unreachable) (func (export "toolhost_call") (param i32))`), "while starting"},
	}
	eachEngine(t, func(t *testing.T, tier *Tier) {
		for _, c := range cases {
			if _, err := tier.Load(t.Context(), newTool(c.module)); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want an error with %q", err, c.want)
			}
		}
	})
}

func TestEndlessStartupEndsWithItsContext(t *testing.T) {
	sleeper := module(t, `(func (export "_initialize") `+hourSleep+`) (func (export "toolhost_call") (param i32))`)
	eachEngine(t, func(t *testing.T, tier *Tier) {
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		promptly(t, "start-up", tiers.Timeout, func() (tiers.Result, error) {
			_, err := tier.Load(ctx, newTool(sleeper))
			return tiers.Result{}, tiers.AsError(err)
		})
	})
}

func TestAModuleNeedsNoMemory(t *testing.T) {
	eachMethod(t, func(t *testing.T, tier *Tier) {
		r := load(t, tier, assemble(t, `(module (func (export "_start")))`))
		if got := output(t, r, "") + output(t, r, ""); got != "" {
			t.Errorf("got %q", got)
		}
	})
}

// This goes to the engines directly, past the check in Load.
func TestEnginesLinkTheTableAndNothingElse(t *testing.T) {
	outside := []imports.Func{}
	for _, f := range imports.Table() {
		for _, other := range []string{"wasi_unstable", "env"} {
			renamed := f
			renamed.Module = other
			outside = append(outside, renamed)
		}
		f.Name += "2"
		outside = append(outside, f)
	}
	for _, e := range engines {
		links := func(binary []byte) error {
			dir := t.TempDir()
			rewritten, err := program.Rewrite(binary)
			if err == nil {
				err = e.Compile(rewritten, dir)
			}
			if err != nil {
				t.Fatal(err)
			}
			compiled, err := e.Open(dir)
			if err != nil {
				t.Fatal(err)
			}
			defer compiled.Close()
			in, err := compiled.Instantiate(engine.Config{Call: &engine.Call{}, MemoryLimit: 1 << 20})
			if err == nil {
				in.Close()
			}
			return err
		}
		if err := links(module(t, "")); err != nil {
			t.Errorf("%s, with the whole table: %v", e.Name(), err)
		}
		for _, f := range outside {
			if links(assemble(t, "(module "+importOf(f)+")")) == nil {
				t.Errorf("%s links %s.%s", e.Name(), f.Module, f.Name)
			}
		}
	}
}

// An engine's own WASI would not notice the deadline, as every entry of the table does.
func TestEveryImportIsAnsweredByTheTable(t *testing.T) {
	var exports strings.Builder
	for _, f := range imports.Table() {
		params, _ := engine.Types(f)
		fmt.Fprintf(&exports, `(func (export %q)`, f.Name)
		for _, p := range params {
			exports.WriteString(map[byte]string{engine.I32: "(i32.const 0)", engine.I64: "(i64.const 0)"}[p])
		}
		fmt.Fprintf(&exports, "(call $%s) unreachable)", f.Name)
	}
	eachEngine(t, func(t *testing.T, tier *Tier) {
		in := load(t, tier, module(t, exports.String()+`(func (export "_start"))`)).pool.take()
		defer in.Close()
		for _, f := range imports.Table() {
			asked := &expiredTimer{}
			in.call.Timer = asked
			if _, err := in.Func(f.Name)(in.stack, unmetered); err == nil || errors.As(err, new(*engine.Trap)) || asked.times != 1 {
				t.Errorf("%s: %v, after asking the timer %d times", f.Name, err, asked.times)
			}
		}
	})
}

type expiredTimer struct{ times int }

func (e *expiredTimer) Expired() bool          { e.times++; return true }
func (*expiredTimer) Sleep(time.Duration) bool { return false }

// No test can try every name, so this one shows that there is no other place to define one.
func TestEachEngineDefinesImportsInOnePlace(t *testing.T) {
	defines := regexp.MustCompile(`\.(Define\w*|FuncWrap|FuncNew|SetWasi|NewFunctionBuilder|NewFunctionExporter|shim_define)\(|preview1\.(Must)?Instantiate|return wasmtime_linker_\w+`)
	var found []string
	err := filepath.WalkDir(".", func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		found = append(found, defines.FindAllString(string(source), -1)...)
		return err
	})
	if got, want := strings.Join(found, " "), ".shim_define( return wasmtime_linker_define_func_unchecked .NewFunctionBuilder("; err != nil || got != want {
		t.Errorf("imports are defined by %q, want %q (%v)", got, want, err)
	}
}
