//go:build linux

package agent

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
	"github.com/toolhost/toolhost/tiers/wasm"
)

// A Machine is a sandbox with a clock and cgroups of its own, which the agent must tend.
type Machine interface {
	// Bind sets the clock, and makes room for a call that brings so many bytes.
	Bind(now time.Time, bytes int64) error
	// Confine has the process that start makes begin under the tool's limits.
	Confine(start func() (pid int, err error)) (pid int, err error)
	// Memory is what the tool holds, its scratch files included.
	Memory() int64
	// OutOfMemory reports that the kernel has killed some of the tool for passing its limit.
	OutOfMemory() bool
}

// machine is nil in a sandbox that has the host's clock and cgroups.
var machine Machine

// ServeIn is [Serve] in a virtual machine.
func ServeIn(m Machine, stream io.ReadWriter) error {
	machine = m
	return serve(stream)
}

// Rehearse does ahead of a snapshot what every clone would otherwise do: encoding/json studies each type once.
func Rehearse() {
	for _, message := range []any{new(wire.Setup), new(wire.Ready), new(wire.Request), new(wire.Warmed), new(wire.Exit)} {
		if text, err := json.Marshal(message); err == nil {
			_ = json.Unmarshal(text, message)
		}
	}
}

var preloaded *wasm.Preloaded

// Preload reads a module and its compiled code ahead of a snapshot, and runs none of it. If that fails, each clone finds out why.
func Preload() {
	binary, err := readModule()
	if tier, noTier := wasm.New(wasm.Config{Engine: "wazero", CacheDir: wire.CacheDir}); err == nil && noTier == nil {
		preloaded, _ = tier.Preload(context.Background(), binary)
	}
}

func readModule() ([]byte, error) {
	if preloaded != nil {
		return preloaded.Module, nil
	}
	return os.ReadFile(wire.ModulePath)
}

func bindMachine(m *manifests.Manifest, call *wire.Call) error {
	if machine == nil {
		return nil
	}
	var bytes int64
	if m.Run.Wasm != "" {
		bytes = call.InputSize
	}
	for _, file := range call.Files {
		bytes += wire.ScratchSize(file.Size) + 4<<10 // the kernel's own records of it
	}
	return machine.Bind(time.Unix(0, call.Now), bytes)
}

func confine(start func() (int, error)) (int, error) {
	if machine == nil {
		return start()
	}
	return machine.Confine(start)
}

// pauseAfter is the wait between two looks at a tool. In a machine, whose cgroups hold
// the tool meanwhile and whose processor may be slow, looking takes a small part of the time.
func pauseAfter(lookBegan time.Time, least time.Duration) time.Duration {
	if machine == nil {
		return least
	}
	return min(max(least, 20*time.Since(lookBegan)), 25*least)
}

func killedForMemory() bool { return machine != nil && machine.OutOfMemory() }
