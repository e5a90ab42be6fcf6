package host_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

func newHost(t testing.TB, config host.Config) *host.Host {
	t.Helper()
	config.TrustManifests = true
	h, err := host.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { h.Close() })
	return h
}

// serve returns a host with one tool for each manifest.
func serve(t testing.TB, config host.Config, tools ...string) *host.Host {
	t.Helper()
	dir := t.TempDir()
	for i, manifest := range tools {
		faketier.WriteTool(t, dir, string(rune('a'+i)), manifest)
	}
	h := newHost(t, config)
	if err := h.Load(t.Context(), dir); err != nil {
		t.Fatal(err)
	}
	return h
}

func on(all ...tiers.Tier) host.Config { return host.Config{Tiers: all} }

func wantError(t *testing.T, err error, code tiers.Code, parts ...string) {
	t.Helper()
	failure, ok := err.(*tiers.Error) //nolint:errorlint // it must not be wrapped
	if !ok || failure.Code != code {
		t.Errorf("got %v, want %s", err, code)
		return
	}
	for _, part := range parts {
		if !strings.Contains(failure.Message, part) {
			t.Errorf("%q does not say %q", failure.Message, part)
		}
	}
}

func TestCallChecksRequest(t *testing.T) {
	config := on(&faketier.Tier{})
	config.MaxInput = 1024
	h := serve(t, config, "name: echo\nversion: 1.2.0",
		"name: strict\ninput_schema: {properties: {items: {items: {maximum: 9007199254740992}}}}")
	exact := `"` + strings.Repeat("x", 1022) + `"`
	for name, c := range map[string]struct {
		req  host.Request
		code tiers.Code
		want string
	}{
		"empty input":       {req: host.Request{Tool: "echo"}, want: "{}"},
		"blank input":       {req: host.Request{Tool: "echo", Input: []byte(" \r\n")}, want: "{}"},
		"byte order mark":   {req: host.Request{Tool: "echo", Input: []byte("\ufeff[1]")}, want: "[1]"},
		"untouched":         {req: host.Request{Tool: "echo", Input: []byte(`{"n": 1152921504606846977,"s":"<"}`)}, want: `{"n": 1152921504606846977,"s":"<"}`},
		"at the ceiling":    {req: host.Request{Tool: "echo", Input: []byte(exact)}, want: exact},
		"past the ceiling":  {host.Request{Tool: "echo", Input: []byte(exact + " ")}, tiers.TooLarge, "1 KiB"},
		"too deep":          {host.Request{Tool: "echo", Input: []byte(strings.Repeat("[", 257) + strings.Repeat("]", 257))}, tiers.TooLarge, "256"},
		"not JSON":          {host.Request{Tool: "echo", Input: []byte("{text}")}, tiers.InvalidInput, "JSON"},
		"against schema":    {host.Request{Tool: "strict", Input: []byte(`{"items":[1,9007199254740993]}`)}, tiers.InvalidInput, "items"},
		"misspelt":          {host.Request{Tool: "ecko"}, tiers.UnknownTool, `did you mean "echo"?`},
		"unknown":           {host.Request{Tool: "translate"}, tiers.UnknownTool, "list the tools"},
		"version":           {req: host.Request{Tool: "echo", Version: "v1.2.0"}, want: "{}"},
		"another version":   {host.Request{Tool: "echo", Version: "1.2.1"}, tiers.UnknownTool, `"1.2.0"`},
		"deadline has gone": {host.Request{Tool: "echo", Deadline: time.Now()}, tiers.Timeout, "did not run"},
	} {
		t.Run(name, func(t *testing.T) {
			result, err := h.Call(t.Context(), c.req)
			if len(result.ID) != 32 {
				t.Errorf("id is %q", result.ID)
			}
			if c.code != "" {
				wantError(t, err, c.code, c.want)
				if result.Tier != 0 {
					t.Errorf("the tool ran, in %s", result.Tier)
				}
			} else if err != nil || string(result.Output) != c.want || result.Tier != manifests.Wasm || result.Fuel != 1234 {
				t.Errorf("got %+v, %v; want %s", result, err, c.want)
			}
		})
	}
}

func TestCallChecksOutput(t *testing.T) {
	const text = "run: {wasm: tool.wasm, output: text}"
	for name, c := range map[string]struct {
		manifest, output string
		code             tiers.Code
		want             string
	}{
		"NaN":            {"", `{"x":NaN}`, tiers.InvalidOutput, "run.output"},
		"two values":     {"", `1 2`, tiers.InvalidOutput, "one JSON value"},
		"not UTF-8":      {"", "\"\xff\xfe\"", tiers.InvalidOutput, "UTF-8"},
		"nothing":        {"", "", tiers.InvalidOutput, "wrote nothing"},
		"against schema": {"output_schema: {required: [total]}", `{}`, tiers.InvalidOutput, "total"},
		"text":           {text, "<a>\n", "", `{"text":"<a>\n"}`},
		"no text":        {text, "", "", `{"text":""}`},
		"bytes":          {text, "\xff\xfe\x00A", "", `{"base64":"//4AQQ=="}`},
	} {
		t.Run(name, func(t *testing.T) {
			tier := &faketier.Tier{OnRun: func(context.Context, *manifests.Tool, tiers.Call) (tiers.Result, error) {
				return tiers.Result{Output: []byte(c.output), Log: []byte("note")}, nil
			}}
			result, err := serve(t, on(tier), "name: t\n"+c.manifest).Call(t.Context(), host.Request{Tool: "t"})
			if string(result.Log) != "note" {
				t.Errorf("log is %q", result.Log)
			}
			if c.code != "" {
				wantError(t, err, c.code, c.want)
			} else if err != nil || string(result.Output) != c.want {
				t.Errorf("got %s, %v; want %s", result.Output, err, c.want)
			}
		})
	}
}

func TestOutputCeilingBindsTheTier(t *testing.T) {
	config := on(&faketier.Tier{OnRun: func(_ context.Context, tool *manifests.Tool, _ tiers.Call) (tiers.Result, error) {
		return tiers.Result{}, tiers.Errorf(tiers.OutputLimit, "the limit was %d", tool.Limits.Output)
	}})
	h := serve(t, config, "name: greedy\nlimits: {output: 64MiB}", "name: modest\nlimits: {output: 1KiB}")
	_, err := h.Call(t.Context(), host.Request{Tool: "greedy"})
	wantError(t, err, tiers.OutputLimit, "ceiling of 8 MiB")
	_, err = h.Call(t.Context(), host.Request{Tool: "modest"})
	wantError(t, err, tiers.OutputLimit, "the limit was 1024")
}

func TestCallerCanOnlyShortenTimeout(t *testing.T) {
	var got time.Time
	h := serve(t, on(&faketier.Tier{OnRun: func(_ context.Context, _ *manifests.Tool, call tiers.Call) (tiers.Result, error) {
		got = call.Deadline
		return tiers.Result{Output: call.Input}, nil
	}}), "name: t\nlimits: {timeout: 5m}")
	soon := time.Now().Add(time.Minute)
	for asked, want := range map[time.Time]time.Time{soon: soon, soon.Add(time.Hour): {}, {}: {}} {
		if _, err := h.Call(t.Context(), host.Request{Tool: "t", Deadline: asked}); err != nil || !got.Equal(want) {
			t.Errorf("asked for %v: the tier got %v, want %v (%v)", asked, got, want, err)
		}
	}
}

func TestNeverWeaker(t *testing.T) {
	const process, wasm, gvisor, microvm = manifests.Process, manifests.Wasm, manifests.GVisor, manifests.MicroVM
	const plugin = "run: {plugin: tool.wasm}"
	for name, c := range map[string]struct {
		present        []manifests.Tier
		manifest       string
		floor, minTier manifests.Tier
		want           manifests.Tier
		code           tiers.Code
	}{
		"cheapest":             {present: []manifests.Tier{microvm, wasm, process}, want: wasm},
		"caller raises":        {present: []manifests.Tier{wasm, gvisor, microvm}, minTier: gvisor, want: gvisor},
		"caller cannot lower":  {present: []manifests.Tier{wasm, gvisor}, manifest: "tier: gvisor", minTier: wasm, want: gvisor},
		"operator raises":      {present: []manifests.Tier{wasm, gvisor}, floor: gvisor, want: gvisor},
		"stronger serves":      {present: []manifests.Tier{wasm, microvm}, manifest: "tier: gvisor", want: microvm},
		"tool's tier absent":   {present: []manifests.Tier{wasm, gvisor}, manifest: "trust: {runs_untrusted_code: true}", code: tiers.TierUnavailable},
		"caller's tier absent": {present: []manifests.Tier{wasm}, minTier: gvisor, code: tiers.TierUnavailable},
		"egress":               {present: []manifests.Tier{wasm}, manifest: "grants: {egress: [{host: api.example.com}]}", want: wasm},
		"plugin":               {present: []manifests.Tier{process, wasm}, manifest: plugin, want: process},
		"plugin with no tier":  {present: []manifests.Tier{wasm, gvisor}, manifest: plugin, code: tiers.TierUnavailable},
		"plugin escalated":     {present: []manifests.Tier{process, wasm}, manifest: plugin, minTier: wasm, code: tiers.Denied},
	} {
		t.Run(name, func(t *testing.T) {
			config := host.Config{MinTier: c.floor, Policy: writePolicy(t, "allowed_tiers: [process, wasm, gvisor, microvm]")}
			for _, level := range c.present {
				config.Tiers = append(config.Tiers, &faketier.Tier{At: level, OnLoad: func(context.Context, *manifests.Tool) error {
					if level != c.want && c.minTier == 0 {
						t.Errorf("loaded in %s", level)
					}
					return nil
				}})
			}
			result, err := serve(t, config, "name: t\n"+c.manifest).Call(t.Context(), host.Request{Tool: "t", MinTier: c.minTier})
			if result.Tier != c.want || (err != nil) != (c.code != "") {
				t.Errorf("ran in %q with error %v, want %q", result.Tier, err, c.want)
			} else if err != nil {
				wantError(t, err, c.code)
			}
		})
	}
}

func TestStrongerTierServesWhenOneCannotStart(t *testing.T) {
	down := &faketier.Tier{At: manifests.GVisor, OnLoad: func(context.Context, *manifests.Tool) error {
		return tiers.Errorf(tiers.TierUnavailable, "run toolhost setup")
	}}
	result, err := serve(t, on(down, &faketier.Tier{At: manifests.MicroVM}), "name: t\ntier: gvisor").Call(t.Context(), host.Request{Tool: "t"})
	if err != nil || result.Tier != manifests.MicroVM {
		t.Errorf("got %s, %v", result.Tier, err)
	}
	_, err = serve(t, on(&faketier.Tier{}, down), "name: t\ntier: gvisor").Call(t.Context(), host.Request{Tool: "t"})
	wantError(t, err, tiers.TierUnavailable, "run toolhost setup")
}

func TestEscalationLoadsLazilyAndOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gvisor := &faketier.Tier{At: manifests.GVisor, OnLoad: func(ctx context.Context, _ *manifests.Tool) error {
			time.Sleep(time.Second)
			return ctx.Err()
		}}
		h := serve(t, on(&faketier.Tier{}, gvisor), "name: t")
		if n := gvisor.Loads.Load(); n != 0 {
			t.Fatalf("%d loads before any call", n)
		}
		// The call that starts the load gives up; the load goes on.
		_, err := h.Call(t.Context(), host.Request{Tool: "t", MinTier: manifests.GVisor, Deadline: time.Now().Add(time.Millisecond)})
		wantError(t, err, tiers.Timeout)
		var calls sync.WaitGroup
		for range 100 {
			calls.Go(func() {
				if _, err := h.Call(t.Context(), host.Request{Tool: "t", MinTier: manifests.GVisor}); err != nil {
					t.Error(err)
				}
			})
		}
		calls.Wait()
		if n := gvisor.Loads.Load(); n != 1 {
			t.Errorf("%d loads, want 1", n)
		}
	})
}

func TestFailedLoadIsRetriedLaterOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gvisor := &faketier.Tier{At: manifests.GVisor}
		gvisor.OnLoad = func(context.Context, *manifests.Tool) error {
			if gvisor.Loads.Load() == 1 {
				return errors.New("disk full")
			}
			return nil
		}
		h := serve(t, on(&faketier.Tier{}, gvisor), "name: t")
		req := host.Request{Tool: "t", MinTier: manifests.GVisor}
		for range 3 {
			_, err := h.Call(t.Context(), req)
			wantError(t, err, tiers.Internal, "disk full")
		}
		time.Sleep(time.Minute)
		if _, err := h.Call(t.Context(), req); err != nil {
			t.Error(err)
		}
	})
}

func TestPanicFailsOneCall(t *testing.T) {
	config := on(&faketier.Tier{OnRun: func(_ context.Context, _ *manifests.Tool, call tiers.Call) (tiers.Result, error) {
		if string(call.Input) == "1" {
			panic("engine bug")
		}
		return tiers.Result{Output: call.Input}, nil
	}})
	config.Capacity = host.Capacity{Running: 1, Queued: -1}
	var seen []*tiers.Error
	config.Observe = func(_ host.Request, _ host.Result, err *tiers.Error) { seen = append(seen, err) }
	h := serve(t, config, "name: t")
	_, err := h.Call(t.Context(), host.Request{Tool: "t", Input: []byte("1")})
	wantError(t, err, tiers.Internal)
	if _, err := h.Call(t.Context(), host.Request{Tool: "t"}); err != nil {
		t.Errorf("the next call: %v", err)
	}
	if len(seen) != 2 || seen[0] == nil || seen[1] != nil {
		t.Errorf("observed %v", seen)
	}
}

func BenchmarkCall(b *testing.B) {
	h := serve(b, on(&faketier.Tier{}), "name: t")
	req := host.Request{Tool: "t", Input: []byte(`{"text":"to be or not to be"}`)}
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if _, err := h.Call(context.Background(), req); err != nil {
				b.Error(err)
			}
		}
	})
}
