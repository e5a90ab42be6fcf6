package conformance

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/testtools"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

const notText = "\xff\xfe\x00A"

func TestModuleBytesAreExact(t *testing.T) {
	each(t, modules, func(t *testing.T, tr *tier) {
		r := tr.load(t, probe(t))
		for _, body := range []string{"", notText + `{"n":1152921504606846977,"x":NaN}`, pattern(3 << 20)} {
			r.want("echo\n"+body, body)
		}
		if log := r.want("log\n"+notText, "done").Log; string(log) != notText {
			t.Errorf("the log is %q", log)
		}
	})
}

func TestModuleStartsClean(t *testing.T) {
	each(t, modules, func(t *testing.T, tr *tier) {
		for _, tool := range []*manifests.Tool{probe(t), padded(probe(t))} {
			r := tr.load(t, tool)
			r.want("count", "1")
			r.wantError("trap", tiers.Crashed, "out of bounds")
			r.want("count", "1")
		}
	})
}

// padded adds a custom section of 1 MiB, as a tier may prepare a large module in a way of its own.
func padded(tool *manifests.Tool) *manifests.Tool {
	const size = 1 << 20
	tool.Module = slices.Concat(tool.Module, binary.AppendUvarint([]byte{0}, size), make([]byte, size))
	return tool
}

func TestModuleSeesTheClockAndNoEnvironment(t *testing.T) {
	each(t, modules, func(t *testing.T, tr *tier) {
		r := tr.load(t, probe(t))
		seen := map[string]bool{}
		for range 2 {
			r.awaitWarm()
			var clock, variables int64
			var random string
			before := time.Now().Unix()
			result, err := r.call("world")
			_, _ = fmt.Sscan(string(result.Output), &clock, &random, &variables)
			if err != nil || clock < before-1 || clock > time.Now().Unix()+1 || seen[random] || variables != 0 {
				t.Errorf("at %d: %q, %v", before, result.Output, err)
			}
			seen[random] = true
		}
	})
}

func TestModuleStopsAtItsDeadline(t *testing.T) {
	each(t, modules, func(t *testing.T, tr *tier) {
		r := tr.load(t, probe(t, func(tool *manifests.Tool) { tool.Limits.Fuel, tool.Limits.Timeout = 1<<60, 500*time.Millisecond }))
		promptly(t, func() {
			r.wantError("spin", tiers.Timeout, "limits.timeout is 500ms")
			r.wantError("sleep", tiers.Timeout, "limits.timeout is 500ms")
		})
	})
}

func TestCallerStopsAModule(t *testing.T) {
	each(t, modules, func(t *testing.T, tr *tier) { checkCallerStops(t, tr.load(t, probe(t)), "sleep") })
}

// checkCallerStops gives a tool an input that it never finishes with.
func checkCallerStops(t *testing.T, r *runner, input string) {
	r.awaitWarm()
	promptly(t, func() {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(300*time.Millisecond, cancel)
		_, err := r.Run(ctx, tiers.Call{Input: []byte(input)})
		checkError(t, "cancelled", err, tiers.Cancelled, "probe")
		_, err = r.Run(ctx, tiers.Call{Input: []byte(input)})
		checkError(t, "cancelled beforehand", err, tiers.Cancelled, "probe")
		_, err = r.Run(t.Context(), tiers.Call{Input: []byte(input), Deadline: time.Now().Add(300 * time.Millisecond)})
		checkError(t, "the caller's deadline", err, tiers.Timeout, "ran out of time")
	})
}

// TestEscalatingChangesNoOutcome holds every tier to the first one's very output, error, log and fuel.
func TestEscalatingChangesNoOutcome(t *testing.T) {
	limited := probe(t, func(tool *manifests.Tool) {
		tool.Deterministic = true
		tool.Limits.Fuel, tool.Limits.Memory, tool.Limits.Output = 200_000_000, 32<<20, 1<<20
	})
	example, good, bad, field := "subnet", `{"cidr":"192.0.2.77/26"}`, `{"cidr":"192.0.2.0/33"}`, "from 0 to 32"
	if *soak { // an emulator takes minutes to compile Go
		example, good, bad, field = "wordcount", `{"text":"`+strings.Repeat("a b ", 5000)+`"}`, `{"text":1}`, "text"
	}
	sdk, err := manifests.ReadTool(testtools.Example(t, example))
	if err != nil {
		t.Fatal(err)
	}
	cases := []struct {
		tool  *manifests.Tool
		input string
		code  tiers.Code
		words string
	}{
		{limited, "world", "", ""},
		{limited, "hold 16", "", ""},
		{limited, "exit 0", "", ""},
		{limited, "log\n" + pattern(1<<20), "", ""},
		{limited, "exit 33\nwhy", tiers.ToolError, "status 33: why"},
		{limited, "exit 137", tiers.ToolError, "status 137"},
		{limited, "spin", tiers.FuelExhausted, "limits.fuel"},
		{limited, "hold 64", tiers.MemoryLimit, "limits.memory"},
		{limited, "flood", tiers.OutputLimit, "limits.output"},
		{limited, "read /etc/passwd", tiers.ToolError, "status 1"},
		{sdk, good, "", ""},
		{sdk, bad, tiers.InvalidInput, field},
	}
	type outcome struct {
		text string
		fuel float64
	}
	first := map[int]outcome{}
	each(t, modules, func(t *testing.T, tr *tier) {
		runners := map[*manifests.Tool]*runner{limited: tr.load(t, limited), sdk: tr.load(t, sdk)}
		for i, c := range cases {
			result, err := runners[c.tool].call(c.input)
			if c.code != "" {
				checkError(t, c.input, err, c.code, c.words)
			} else if err != nil {
				t.Errorf("%.40q: %v", c.input, err)
			}
			got := outcome{fmt.Sprintf("%q %v %q", result.Output, err, result.Log), float64(result.Fuel)}
			if _, known := first[i]; !known {
				first[i] = got
			}
			if want := first[i]; got.text != want.text || got.fuel == 0 || math.Abs(got.fuel-want.fuel) > want.fuel/20 {
				t.Errorf("%.40q: got %.400s with fuel %.0f, and elsewhere %.400s with %.0f", c.input, got.text, got.fuel, want.text, want.fuel)
			}
			if len(result.Log) > tiers.DefaultLogLimit+100 {
				t.Errorf("%.40q: the log has %d bytes", c.input, len(result.Log))
			}
		}
	})
}

func TestConcurrentCallsGetTheirOwnAnswers(t *testing.T) {
	each(t, modules, func(t *testing.T, tr *tier) {
		r := tr.load(t, probe(t))
		var calls sync.WaitGroup
		for i := range rounds(6, 50) {
			calls.Go(func() {
				result, err := r.Run(t.Context(), tiers.Call{Input: fmt.Append(nil, "echo\n", i)})
				if string(result.Output) != fmt.Sprint(i) {
					t.Errorf("call %d: %q, %v", i, result.Output, err)
				}
			})
		}
		calls.Wait()
	})
}

func TestBadModuleIsRefusedAtLoad(t *testing.T) {
	const header = "\x00asm\x01\x00\x00\x00"
	each(t, modules, func(t *testing.T, tr *tier) {
		for module, words := range map[string]string{
			"#!/bin/sh\n": "WebAssembly",
			header + "\x01\x04\x01\x60\x00\x00" + "\x02\x0e\x01\x03env\x06system\x00\x00": "system",
		} {
			tool := newTool(manifests.Run{Wasm: "bad.wasm"}, nil)
			tool.Module = []byte(module)
			if _, err := tr.Load(t.Context(), tool); err == nil || !strings.Contains(err.Error(), words) {
				t.Errorf("%q: got %v, want an error with %q", module, err, words)
			}
		}
	})
}

func TestTierRefusesWhatItDoesNotDeclare(t *testing.T) {
	each(t, modules, func(t *testing.T, tr *tier) {
		for needs, tool := range map[ability]*manifests.Tool{commands: shell("true"), files: probe(t, readOnly)} {
			if tr.can&needs == 0 {
				_, err := tr.Load(t.Context(), tool)
				checkError(t, "Load", err, tiers.TierUnavailable, "probe")
			}
		}
		if _, err := tr.Load(t.Context(), newTool(manifests.Run{Plugin: "plugin"}, nil)); err == nil {
			t.Error("a plugin was loaded")
		}
	})
}
