package metrics

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/host/audit"
)

// ContentType is that of what [Collector.Write] writes.
const ContentType = "text/plain; version=0.0.4; charset=utf-8"

// State is what a worker is doing now.
type State struct {
	Version string
	Started time.Time
	Ready   bool
	Tiers   []host.TierStatus
	// Published is how many published tools are loaded, and PublishedBytes what they are counted at.
	Published      int
	PublishedBytes int64
	// Audit is nil if there is no trail.
	Audit *audit.Stats
}

// Write writes every figure in Prometheus's text format.
func (c *Collector) Write(w io.Writer, state State) error {
	e := &exposition{out: bufio.NewWriter(w)}
	all := c.snapshot()
	e.calls(all)
	e.runs(slices.DeleteFunc(all, func(s *series) bool { return s.latency.Count() == 0 }))
	e.tiers(state.Tiers)
	e.single("toolhost_published_loaded", "Published tools that are loaded.", float64(state.Published))
	e.single("toolhost_published_loaded_bytes", "What they count against the budget for them.", float64(state.PublishedBytes))
	if state.Audit != nil {
		e.audit(state.Audit)
	}
	e.process(state)
	return e.out.Flush()
}

func (e *exposition) calls(all []*series) {
	e.bySeries(all, "toolhost_calls_total", "Calls that have ended, refused ones too.", func(s *series) float64 { return float64(s.calls) })
	e.bySeries(all, "toolhost_queue_wait_seconds_total", "Time that calls waited for a slot.", func(s *series) float64 { return s.queued.Seconds() })
	e.family("toolhost_errors_total", "Calls that failed, by their error's code.")
	for _, s := range all {
		for _, code := range slices.Sorted(maps.Keys(s.errors)) {
			e.sample("", float64(s.errors[code]), s.labels("code", string(code))...)
		}
	}
}

func (e *exposition) runs(all []*series) {
	e.bySeries(all, "toolhost_fuel_total", "Fuel that Wasm tools consumed.", func(s *series) float64 { return float64(s.fuel) })
	e.bySeries(all, "toolhost_call_memory_max_bytes", "The most memory that one call has held.", func(s *series) float64 { return float64(s.memory) })
	e.bySeries(all, "toolhost_pool_hits_total", "Calls that found an instance or a sandbox ready.", func(s *series) float64 { return float64(s.warm) })
	e.bySeries(all, "toolhost_pool_misses_total", "Calls that waited for one to start.", func(s *series) float64 { return float64(s.latency.Count() - s.warm) })
	e.family("toolhost_egress_requests_total", "Requests that tools made, by the broker's decision.")
	for _, s := range all {
		if s.allowed+s.denied > 0 {
			e.sample("", float64(s.allowed), s.labels("decision", "allowed")...)
			e.sample("", float64(s.denied), s.labels("decision", "denied")...)
		}
	}
	e.begin("toolhost_call_duration_seconds", "histogram", "Time in the worker of the calls that ran, waits included.")
	for _, s := range all {
		var count uint64
		for i, n := range s.latency {
			bound := "+Inf"
			if i < len(Bounds) {
				bound = strconv.FormatFloat(Bounds[i].Seconds(), 'g', -1, 64)
			}
			count += n
			e.sample("_bucket", float64(count), s.labels("le", bound)...)
		}
		e.sample("_sum", s.took.Seconds(), s.labels()...)
		e.sample("_count", float64(count), s.labels()...)
	}
}

func (e *exposition) tiers(all []host.TierStatus) {
	byTier := func(name, help string, value func(host.TierStatus) int) {
		e.family(name, help)
		for _, t := range all {
			e.sample("", float64(value(t)), "tier", t.Tier.String())
		}
	}
	byTier("toolhost_running_calls", "Calls that hold a slot.", func(t host.TierStatus) int { return t.Running })
	byTier("toolhost_running_calls_limit", "Slots.", func(t host.TierStatus) int { return t.Slots })
	byTier("toolhost_queued_calls", "Calls that wait for a slot.", func(t host.TierStatus) int { return t.Queued })
	byTier("toolhost_queued_calls_limit", "Calls that may wait.", func(t host.TierStatus) int { return t.QueueSize })
	e.family("toolhost_pool_ready", "Instances or sandboxes that are ready for a call.")
	for _, t := range all {
		for _, pool := range t.Pools {
			e.sample("", float64(pool.Ready), "tool", pool.Tool, "tier", t.Tier.String())
		}
	}
}

func (e *exposition) audit(stats *audit.Stats) {
	e.single("toolhost_audit_records_total", "Audit records that the stream or the spool took.", float64(stats.Saved))
	e.single("toolhost_audit_lost_records_total", "Audit records that neither took.", float64(stats.Lost))
	e.single("toolhost_audit_stream_up", "Whether the audit stream takes records.", boolean(!stats.Away))
	e.single("toolhost_audit_spool_bytes", "Bytes in the audit spool.", float64(stats.Spooled))
	e.single("toolhost_audit_spool_limit_bytes", "Bytes that fill it.", float64(stats.SpoolSize))
}

func (e *exposition) process(state State) {
	e.single("toolhost_ready", "Whether the worker takes calls, as /readyz says.", boolean(state.Ready))
	e.family("toolhost_build_info", "The worker's version.")
	e.sample("", 1, "version", state.Version)
	e.single("go_goroutines", "Number of goroutines that currently exist.", float64(runtime.NumGoroutine()))
	e.single("process_start_time_seconds", "Start time of the process since unix epoch in seconds.", float64(state.Started.Unix()))
	var size, resident int
	if statm, err := os.ReadFile("/proc/self/statm"); err == nil {
		if _, err := fmt.Sscan(string(statm), &size, &resident); err == nil {
			e.single("process_resident_memory_bytes", "Resident memory size in bytes.", float64(resident)*float64(os.Getpagesize()))
		}
	}
}

func boolean(flag bool) float64 {
	if flag {
		return 1
	}
	return 0
}

func (s *series) labels(more ...string) []string {
	return append([]string{"tool", s.tool, "tier", s.tier.String()}, more...)
}

// An exposition writes one family of samples after another.
type exposition struct {
	out  *bufio.Writer
	name string
}

func (e *exposition) begin(name, kind, help string) {
	e.name = name
	fmt.Fprintf(e.out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kind)
}

// family begins a counter if the name ends as a counter's must, and otherwise a gauge.
func (e *exposition) family(name, help string) {
	if strings.HasSuffix(name, "_total") {
		e.begin(name, "counter", help)
	} else {
		e.begin(name, "gauge", help)
	}
}

func (e *exposition) single(name, help string, value float64) {
	e.family(name, help)
	e.sample("", value)
}

func (e *exposition) bySeries(all []*series, name, help string, value func(*series) float64) {
	e.family(name, help)
	for _, s := range all {
		e.sample("", value(s), s.labels()...)
	}
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// sample takes labels as names and values in turn.
func (e *exposition) sample(suffix string, value float64, labels ...string) {
	var pairs []string
	for label := range slices.Chunk(labels, 2) {
		pairs = append(pairs, label[0]+`="`+labelEscaper.Replace(label[1])+`"`)
	}
	if len(pairs) > 0 {
		suffix += "{" + strings.Join(pairs, ",") + "}"
	}
	fmt.Fprintln(e.out, e.name+suffix, strconv.FormatFloat(value, 'f', -1, 64))
}
