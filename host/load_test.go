package host_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// fussy returns a tier whose tools answer with their version, and that fails to load those described as bad.
func fussy() *faketier.Tier {
	return &faketier.Tier{
		OnLoad: func(_ context.Context, tool *manifests.Tool) error {
			switch tool.Description {
			case "refused":
				return errors.New("imports env.system")
			case "panics":
				panic("engine bug")
			}
			return nil
		},
		OnRun: func(_ context.Context, tool *manifests.Tool, _ tiers.Call) (tiers.Result, error) {
			return tiers.Result{Output: []byte(strconv.Quote(tool.Version))}, nil
		},
	}
}

func wantVersion(t *testing.T, h *host.Host, name, version string) {
	t.Helper()
	if result, err := h.Call(t.Context(), host.Request{Tool: name}); err != nil || string(result.Output) != strconv.Quote(version) {
		t.Errorf("%s: got %s, %v; want version %s", name, result.Output, err, version)
	}
}

var breakages = map[string]struct{ manifest, why string }{
	"misspelt": {"limts: {}", `did you mean "limits"`},
	"unbuilt":  {"run: {wasm: gone.wasm}", "gone.wasm"},
	"schema":   {"input_schema: {$ref: '#/$defs/gone'}", "input_schema"},
	"refused":  {"description: refused", "env.system"},
	"panics":   {"description: panics", "toolhost failed"},
}

func TestBrokenToolsSpareTheRest(t *testing.T) {
	dir := t.TempDir()
	faketier.WriteTool(t, dir, "good", "name: good\nversion: 1.0.0")
	faketier.WriteTool(t, dir, "twin1", "name: twin")
	faketier.WriteTool(t, dir, "twin2", "name: twin")
	for name, b := range breakages {
		faketier.WriteTool(t, dir, name, "name: "+name+"\n"+b.manifest)
	}
	h := newHost(t, on(fussy()))
	loadErr := h.Load(t.Context(), dir)

	wantVersion(t, h, "good", "1.0.0")
	if list := h.List(); len(list) != 1 || list[0].Name != "good" || list[0].Tier != manifests.Wasm {
		t.Errorf("listed %+v", list)
	}
	for name, b := range breakages {
		_, err := h.Call(t.Context(), host.Request{Tool: name})
		wantError(t, err, tiers.Internal, "is broken", b.why)
		if !strings.Contains(fmt.Sprint(loadErr), filepath.Join(name, "tool.yaml")) {
			t.Errorf("Load's error does not name %s: %v", name, loadErr)
		}
	}
	_, err := h.Call(t.Context(), host.Request{Tool: "twin"})
	wantError(t, err, tiers.Internal, filepath.Join("twin1", "tool.yaml"), filepath.Join("twin2", "tool.yaml"))
}

func TestReload(t *testing.T) {
	dir, tier := t.TempDir(), fussy()
	h := newHost(t, on(tier))
	reload := func(wantErr bool) {
		t.Helper()
		if err := h.Load(t.Context(), dir); (err != nil) != wantErr {
			t.Fatalf("Load: %v", err)
		}
	}
	faketier.WriteTool(t, dir, "one", "name: a\nversion: 1.0.0")
	faketier.WriteTool(t, dir, "two", "name: b\nversion: 1.0.0")
	reload(false)

	faketier.WriteTool(t, dir, "one", "name: a\nversion: 2.0.0")
	reload(false)
	wantVersion(t, h, "a", "2.0.0")
	if n := tier.Loads.Load(); n != 3 {
		t.Errorf("%d loads, want 3: b had not changed", n)
	}

	for _, b := range breakages {
		faketier.WriteTool(t, dir, "one", "name: a\nversion: 3.0.0\n"+b.manifest)
		reload(true)
		wantVersion(t, h, "a", "2.0.0")
	}

	// A newcomer cannot take a name that is in use.
	faketier.WriteTool(t, dir, "one", "name: a\nversion: 4.0.0")
	faketier.WriteTool(t, dir, "copy", "name: b\nversion: 9.0.0")
	reload(true)
	wantVersion(t, h, "a", "4.0.0")
	wantVersion(t, h, "b", "1.0.0")

	// A version that needs a stronger tier is not broken: the old one must stop.
	faketier.WriteTool(t, dir, "one", "name: a\ntrust: {data: high-stakes}")
	reload(true)
	_, err := h.Call(t.Context(), host.Request{Tool: "a"})
	wantError(t, err, tiers.TierUnavailable, "gvisor")

	if err := h.Load(t.Context(), filepath.Join(dir, "missing")); err == nil {
		t.Error("loaded a missing folder")
	}
	wantVersion(t, h, "b", "1.0.0")

	for _, folder := range []string{"one", "two", "copy"} {
		if err := os.RemoveAll(filepath.Join(dir, folder)); err != nil {
			t.Fatal(err)
		}
	}
	reload(true)
	_, err = h.Call(t.Context(), host.Request{Tool: "b"})
	wantError(t, err, tiers.UnknownTool)
	if h.Close(); tier.Open.Load() != 0 {
		t.Errorf("%d runners left open", tier.Open.Load())
	}
}

func TestOldRunnerClosesAfterItsCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, hold := t.TempDir(), faketier.NewHold()
		tier := &faketier.Tier{OnRun: hold.Run}
		h := newHost(t, on(tier))
		var calls []<-chan error
		for _, version := range []string{"1.0.0", "2.0.0"} {
			faketier.WriteTool(t, dir, "slow", "name: slow\nversion: "+version)
			if err := h.Load(t.Context(), dir); err != nil {
				t.Fatal(err)
			}
			calls = append(calls, start(t.Context(), h, host.Request{Tool: "slow"}))
		}
		close(hold.Release)
		if err := errors.Join(<-calls[0], <-calls[1]); err != nil {
			t.Error(err)
		}
		if synctest.Wait(); tier.Open.Load() != 1 {
			t.Errorf("%d runners open, want 1", tier.Open.Load())
		}
	})
}

func TestReloadFailsNoCall(t *testing.T) {
	dir := t.TempDir()
	h := newHost(t, on(fussy()))
	ctx, stop := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for i := range 20 {
		faketier.WriteTool(t, dir, "t", fmt.Sprintf("name: t\nversion: 1.0.%d", i))
		if err := h.Load(t.Context(), dir); err != nil {
			t.Error(err)
		}
		if i < 2 {
			callers.Go(func() {
				for ctx.Err() == nil && !t.Failed() {
					if _, err := h.Call(t.Context(), host.Request{Tool: "t"}); err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
	stop()
	callers.Wait()
}

func TestCancelledLoadChangesNothing(t *testing.T) {
	dir := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	tier := &faketier.Tier{OnLoad: func(ctx context.Context, tool *manifests.Tool) error {
		if tool.Name == "quick" {
			return nil
		}
		cancel()
		<-ctx.Done()
		return ctx.Err()
	}}
	faketier.WriteTool(t, dir, "quick", "name: quick")
	faketier.WriteTool(t, dir, "slow", "name: slow")
	h := newHost(t, on(tier))
	if err := h.Load(ctx, dir); !errors.Is(err, context.Canceled) || len(h.List()) != 0 {
		t.Errorf("got %v, and %d tools", err, len(h.List()))
	}
	if h.Close(); tier.Open.Load() != 0 {
		t.Errorf("%d runners left open", tier.Open.Load())
	}
}
