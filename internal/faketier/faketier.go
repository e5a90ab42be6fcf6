// Package faketier lets tests of what lies above the tiers hold, count and fail calls at will.
package faketier

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// A Tier runs Go functions in place of tools. The zero value is a Wasm tier whose tools echo their input.
type Tier struct {
	At     manifests.Tier
	OnLoad func(context.Context, *manifests.Tool) error
	OnRun  func(context.Context, *manifests.Tool, tiers.Call) (tiers.Result, error)

	// Loads counts calls of Load, and Open the runners that are not yet closed.
	Loads, Open atomic.Int64
}

// Level implements [tiers.Tier].
func (t *Tier) Level() manifests.Tier {
	if t.At == 0 {
		return manifests.Wasm
	}
	return t.At
}

// Load implements [tiers.Tier].
func (t *Tier) Load(ctx context.Context, tool *manifests.Tool) (tiers.Runner, error) {
	t.Loads.Add(1)
	if t.OnLoad != nil {
		if err := t.OnLoad(ctx, tool); err != nil {
			return nil, err
		}
	}
	t.Open.Add(1)
	return &runner{tier: t, tool: tool}, nil
}

// Close implements [tiers.Tier].
func (t *Tier) Close() error { return nil }

type runner struct {
	tier   *Tier
	tool   *manifests.Tool
	closed atomic.Bool
}

func (r *runner) Run(ctx context.Context, call tiers.Call) (result tiers.Result, err error) {
	if r.tier.OnRun == nil {
		result = tiers.Result{Output: call.Input, Fuel: 1234}
	} else {
		result, err = r.tier.OnRun(ctx, r.tool, call)
	}
	if r.closed.Load() {
		return tiers.Result{}, tiers.Errorf(tiers.Internal, "the runner was closed before its call ended")
	}
	return result, err
}

func (r *runner) Close() error {
	r.closed.Store(true)
	r.tier.Open.Add(-1)
	return nil
}

// WriteTool makes dir/folder a tool with an empty module. The manifest is all but its run key, unless it has one.
func WriteTool(t testing.TB, dir, folder, manifest string) {
	t.Helper()
	folder = filepath.Join(dir, folder)
	if err := os.MkdirAll(folder, 0o755); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(manifest, "\nrun:") {
		manifest += "\nrun: {wasm: tool.wasm}\n"
	}
	for name, data := range map[string]string{"tool.yaml": manifest, "tool.wasm": "\x00asm\x01\x00\x00\x00"} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(data), 0o755); err != nil {
			t.Fatal(err)
		}
	}
}

// A Hold keeps calls running until it is released.
type Hold struct {
	// Started gets one value for each call that is held.
	Started chan struct{}
	// Release ends one call for each value sent, or all of them when closed.
	Release chan struct{}
}

// NewHold returns a Hold.
func NewHold() *Hold {
	return &Hold{Started: make(chan struct{}, 1<<16), Release: make(chan struct{})}
}

// Run is an OnRun that holds the calls of the tool named "slow", and echoes every call's input.
func (h *Hold) Run(ctx context.Context, tool *manifests.Tool, call tiers.Call) (tiers.Result, error) {
	if tool.Name == "slow" {
		h.Started <- struct{}{}
		select {
		case <-h.Release:
		case <-ctx.Done():
			return tiers.Result{}, tiers.AsError(ctx.Err())
		}
	}
	return tiers.Result{Output: call.Input}, nil
}
