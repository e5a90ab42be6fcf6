//go:build cgo

package wasm

import (
	"fmt"
	"strings"
	"testing"

	wt "github.com/bytecodealliance/wasmtime-go/v48"

	"github.com/toolhost/toolhost/imports"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/wasm/internal/pages"
)

func eachEngine(t *testing.T, test func(*testing.T, *Tier)) {
	t.Helper()
	for _, e := range engines {
		t.Run(e.Name(), func(t *testing.T) { test(t, newTier(t, Config{Engine: e.Name()})) })
	}
}

// eachMethod also runs the fallbacks of older kernels and other systems.
func eachMethod(t *testing.T, test func(*testing.T, *Tier)) {
	t.Helper()
	eachEngine(t, func(t *testing.T, tier *Tier) {
		for method := range pages.Best() + 1 {
			tier.restore = method
			t.Run(method.String(), func(t *testing.T) { test(t, tier) })
		}
	})
}

func newTier(t testing.TB, config Config) *Tier {
	t.Helper()
	if config.CacheDir == "" {
		config.CacheDir = t.TempDir()
	}
	tier, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tier.Close() })
	return tier
}

func assemble(t testing.TB, text string) []byte {
	t.Helper()
	binary, err := wt.Wat2Wasm(text)
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

func importOf(f imports.Func) string {
	params, result, _ := strings.Cut(strings.NewReplacer("(", "", ")", "", ",", "").Replace(f.Signature()), " -> ")
	return fmt.Sprintf("(import %q %q (func $%s (param %s) (result %s)))\n", f.Module, f.Name, f.Name, params, result)
}

// module wraps text with every import, two pages of memory, and $print, which
// writes to a descriptor and uses the first 12 bytes.
func module(t testing.TB, text string) []byte {
	t.Helper()
	var header strings.Builder
	for _, f := range imports.Table() {
		header.WriteString(importOf(f))
	}
	return assemble(t, `(module `+header.String()+`(memory 2)
		(func $print (param $fd i32) (param $at i32) (param $size i32)
			(i32.store (i32.const 0) (local.get $at))
			(i32.store (i32.const 4) (local.get $size))
			(drop (call $fd_write (local.get $fd) (i32.const 0) (i32.const 1) (i32.const 8))))
		`+text+`)`)
}

func command(t testing.TB, body string) []byte {
	t.Helper()
	return module(t, `(func $main (export "_start") `+body+`)`)
}

func newTool(binary []byte, changes ...func(*manifests.Manifest)) *manifests.Tool {
	tool := &manifests.Tool{Manifest: manifests.Manifest{Name: "t", Limits: manifests.DefaultLimits()}, Module: binary}
	for _, change := range changes {
		change(&tool.Manifest)
	}
	return tool
}

func load(t testing.TB, tier *Tier, binary []byte, changes ...func(*manifests.Manifest)) *runner {
	t.Helper()
	r, err := tier.Load(t.Context(), newTool(binary, changes...))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close() })
	return r.(*runner)
}

func output(t testing.TB, r tiers.Runner, input string) string {
	t.Helper()
	result, err := r.Run(t.Context(), tiers.Call{Input: []byte(input)})
	if err != nil {
		t.Fatalf("%v\n%s", err, result.Log)
	}
	return string(result.Output)
}

func endlessFuel(m *manifests.Manifest) { m.Limits.Fuel = 1<<64 - 1 }

// hourSleep is the instructions for one.
const hourSleep = `(i64.store (i32.const 124) (i64.const 3600_000_000_000))
	(drop (call $poll_oneoff (i32.const 100) (i32.const 200) (i32.const 1) (i32.const 300)))`
