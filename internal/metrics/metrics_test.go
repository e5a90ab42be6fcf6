package metrics_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/host/audit"
	"github.com/toolhost/toolhost/host/egress"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/metrics"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

var profile = &host.Profile{Manifest: manifests.Manifest{Name: "t"}, Selection: manifests.Selection{Tier: manifests.Wasm}}

func wantLines(t *testing.T, c *metrics.Collector, state metrics.State, lines string) string {
	t.Helper()
	var text strings.Builder
	if err := c.Write(&text, state); err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(lines) {
		if line = strings.TrimSpace(line); line != "" && !strings.Contains(text.String(), "\n"+line+"\n") {
			t.Errorf("there is no line %s in\n%s", line, &text)
		}
	}
	return text.String()
}

func TestFigures(t *testing.T) {
	var c metrics.Collector
	ran := host.Result{Profile: profile, Tier: manifests.Wasm, Fuel: 100, Memory: 5, Warm: true, Times: host.Times{Total: time.Millisecond}}
	c.Observe(host.Request{}, ran, nil)
	ran.Warm, ran.Memory, ran.Times = false, 3, host.Times{Total: time.Hour, Queued: time.Second / 2}
	ran.Egress = []egress.Decision{{Allowed: true}, {More: 2}}
	c.Observe(host.Request{}, ran, tiers.Errorf(tiers.Timeout, "late"))
	c.Observe(host.Request{MinTier: manifests.GVisor}, host.Result{Profile: profile}, tiers.Errorf(tiers.Busy, "full"))
	for i := range 1000 {
		c.Observe(host.Request{Tool: fmt.Sprint("made-up", i)}, host.Result{}, tiers.Errorf(tiers.UnknownTool, "no"))
	}

	text := wantLines(t, &c, metrics.State{Version: "a\"\\\nb", Ready: true, Audit: &audit.Stats{Lost: 2, Away: true}}, `
		toolhost_calls_total{tool="t",tier="wasm"} 2
		toolhost_calls_total{tool="",tier=""} 1000
		toolhost_errors_total{tool="t",tier="wasm",code="timeout"} 1
		toolhost_errors_total{tool="t",tier="gvisor",code="busy"} 1
		toolhost_queue_wait_seconds_total{tool="t",tier="wasm"} 0.5
		toolhost_fuel_total{tool="t",tier="wasm"} 200
		toolhost_call_memory_max_bytes{tool="t",tier="wasm"} 5
		toolhost_pool_hits_total{tool="t",tier="wasm"} 1
		toolhost_pool_misses_total{tool="t",tier="wasm"} 1
		toolhost_egress_requests_total{tool="t",tier="wasm",decision="denied"} 3
		# TYPE toolhost_call_duration_seconds histogram
		toolhost_call_duration_seconds_bucket{tool="t",tier="wasm",le="0.0005"} 0
		toolhost_call_duration_seconds_bucket{tool="t",tier="wasm",le="0.001"} 1
		toolhost_call_duration_seconds_bucket{tool="t",tier="wasm",le="60"} 1
		toolhost_call_duration_seconds_bucket{tool="t",tier="wasm",le="+Inf"} 2
		toolhost_call_duration_seconds_sum{tool="t",tier="wasm"} 3600.001
		toolhost_audit_lost_records_total 2
		toolhost_audit_stream_up 0
		toolhost_ready 1
		toolhost_build_info{version="a\"\\\nb"} 1`)
	if strings.Contains(text, "made-up") || strings.Contains(text, `_count{tool="t",tier="gvisor"}`) {
		t.Errorf("a made-up name has a series, or a refusal a latency:\n%s", text)
	}
	if recent := c.Recent(); len(recent) != 53 {
		t.Errorf("%d calls are remembered; a flood of refusals should leave the other three", len(recent))
	}
}

type pooledTier struct{ faketier.Tier }

type pooledRunner struct{ tiers.Runner }

func (pooledRunner) Warm() int { return 3 }

func (p *pooledTier) Load(ctx context.Context, tool *manifests.Tool) (tiers.Runner, error) {
	runner, err := p.Tier.Load(ctx, tool)
	return pooledRunner{runner}, err
}

func TestQueuesAndPoolsOfAHost(t *testing.T) {
	var c metrics.Collector
	hold, dir := faketier.NewHold(), t.TempDir()
	faketier.WriteTool(t, dir, "slow", "name: slow")
	h, err := host.New(host.Config{
		Tiers: []tiers.Tier{&pooledTier{faketier.Tier{OnRun: hold.Run}}}, TrustManifests: true,
		Capacity: host.Capacity{Running: 2, Queued: 5, Wait: time.Minute}, Observe: c.Observe,
	})
	if err != nil || h.Load(t.Context(), dir) != nil {
		t.Fatal(err)
	}
	defer h.Close()
	var callers sync.WaitGroup
	for range 3 {
		callers.Go(func() { _, _ = h.Call(t.Context(), host.Request{Tool: "slow"}) })
	}
	for deadline := time.Now().Add(time.Minute); h.Status()[0].Queued == 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	wantLines(t, &c, metrics.State{Tiers: h.Status()}, `
		toolhost_running_calls{tier="wasm"} 2
		toolhost_running_calls_limit{tier="wasm"} 2
		toolhost_queued_calls{tier="wasm"} 1
		toolhost_queued_calls_limit{tier="wasm"} 5
		toolhost_pool_ready{tool="slow",tier="wasm"} 3`)
	close(hold.Release)
	callers.Wait()
	wantLines(t, &c, metrics.State{Tiers: h.Status()}, `
		toolhost_running_calls{tier="wasm"} 0
		toolhost_calls_total{tool="slow",tier="wasm"} 3`)
}

func TestObservingAllocatesNothing(t *testing.T) {
	var c metrics.Collector
	result := host.Result{Profile: profile, Tier: manifests.Wasm}
	if allocations := testing.AllocsPerRun(100, func() { c.Observe(host.Request{Tool: "t"}, result, nil) }); allocations > 0 {
		t.Errorf("%v allocations a call", allocations)
	}
}
