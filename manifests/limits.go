package manifests

import (
	"time"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/wasmfile"
	"github.com/toolhost/toolhost/internal/yamlfile"
)

// These keep a limit far from overflow when a tier adds its overhead. The operator's policy sets real ceilings.
const (
	maxSize      = 1 << 40
	maxTimeout   = 7 * 24 * time.Hour
	maxProcesses = 1 << 20
)

func parseLimits(v yamlfile.Value) Limits {
	f := v.Fields("fuel", "memory", "timeout", "output", "cpu", "processes", "scratch")
	d := DefaultLimits()
	l := Limits{
		Fuel:      uint64(f["fuel"].Count(int64(d.Fuel))),
		Memory:    parseSize(f["memory"], d.Memory, wasmfile.PageSize),
		Timeout:   f["timeout"].Duration(d.Timeout),
		Output:    parseSize(f["output"], d.Output, 1),
		CPU:       yamlfile.As(f["cpu"], units.ParseCores, d.CPU),
		Processes: int(min(f["processes"].Count(int64(d.Processes)), maxProcesses+1)),
		Scratch:   parseSize(f["scratch"], d.Scratch, 4<<10),
	}
	if l.Timeout < time.Millisecond || l.Timeout > maxTimeout {
		f["timeout"].Failf("must be from 1ms to 7 days")
	}
	if l.Processes > maxProcesses {
		f["processes"].Failf("must be at most %d", maxProcesses)
	}
	return l
}

func parseSize(v yamlfile.Value, fallback, least int64) int64 {
	size := v.Size(fallback)
	if size < least || size > maxSize {
		v.Failf("%s is not from %s to %s; give a size with its unit, such as 64MiB", units.Size(size), units.Size(least), units.Size(maxSize))
	}
	return size
}
