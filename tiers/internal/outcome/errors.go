// Package outcome words the ways a call ends and bounds its log, so that
// every tier reports the same failure in the same way.
package outcome

import (
	"bytes"
	"context"
	"errors"
	"strings"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// maxExcerpt bounds the part of a log that an error quotes.
const maxExcerpt = 2 << 10

// Interrupted is the error of a call stopped by ctx or, if ctx is live, by its deadline.
func Interrupted(ctx context.Context, m *manifests.Manifest) *tiers.Error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return tiers.Errorf(tiers.Cancelled, "the call to %q was cancelled", m.Name)
	}
	return tiers.Errorf(tiers.Timeout,
		"tool %q ran out of time (limits.timeout is %s, and a caller may ask for less); send less work, or allow more time",
		m.Name, m.Limits.Timeout)
}

// OutOfFuel is the error of a call that used all its fuel.
func OutOfFuel(m *manifests.Manifest) *tiers.Error {
	return tiers.Errorf(tiers.FuelExhausted,
		"tool %q used all its %d units of fuel; send less work, or raise limits.fuel", m.Name, m.Limits.Fuel)
}

// OutOfMemory is the error of a call that passed its memory limit.
func OutOfMemory(m *manifests.Manifest) *tiers.Error {
	return tiers.Errorf(tiers.MemoryLimit,
		"tool %q needed more than its %s of memory; send less work, or raise limits.memory", m.Name, units.Size(m.Limits.Memory))
}

// TooMuchOutput is the error of a call that passed its output limit.
func TooMuchOutput(m *manifests.Manifest) *tiers.Error {
	return tiers.Errorf(tiers.OutputLimit,
		"tool %q wrote more than its %s of output; ask for less, or raise limits.output", m.Name, units.Size(m.Limits.Output))
}

// TooManyProcesses is the error of a call that passed its limit on processes.
func TooManyProcesses(m *manifests.Manifest) *tiers.Error {
	return tiers.Errorf(tiers.ProcessLimit,
		"tool %q needed more than its %d processes and threads; start fewer, or raise limits.processes", m.Name, m.Limits.Processes)
}

// OutOfScratch is the error of a call that passed its limit on scratch space.
func OutOfScratch(m *manifests.Manifest) *tiers.Error {
	return tiers.Errorf(tiers.DiskLimit,
		"tool %q needed more than its %s of space in /tmp and /out; write less, or raise limits.scratch", m.Name, units.Size(m.Limits.Scratch))
}

// Exited is the error of a tool that ended with a status other than zero.
func Exited(m *manifests.Manifest, status int, log []byte) *tiers.Error {
	return tiers.Errorf(tiers.ToolError, "tool %q exited with status %d%s", m.Name, status, excerpt(log))
}

// Crash is the error of a tool that trapped or was ended by a signal.
func Crash(m *manifests.Manifest, cause string, log []byte) *tiers.Error {
	return tiers.Errorf(tiers.Crashed, "tool %q crashed: %s%s", m.Name, cause, excerpt(log))
}

func excerpt(log []byte) string {
	short := Log{Limit: maxExcerpt}
	_, _ = short.Write(bytes.TrimSpace(log))
	if text := short.Bytes(); len(text) > 0 {
		return ": " + strings.ToValidUTF8(string(text), "\uFFFD")
	}
	return ""
}
