package conformance

import (
	"context"
	"testing"

	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/gvisor"
	"github.com/toolhost/toolhost/tiers/sandbox"
	"github.com/toolhost/toolhost/tiers/wasm"
)

// An ability is something that a tier declares. Every tier runs modules.
type ability int

const (
	modules ability = 0
	// commands are native programs.
	commands ability = 1 << iota
	// files is the filesystem grant.
	files
	// sandboxes are processes on the host, which can be stopped or killed from outside.
	sandboxes
	// pooled means that sandboxes are started ahead of their calls.
	pooled
	// shims are processes of the tier's, one above each sandbox.
	shims
)

// A subject is a tier under test.
type subject struct {
	name string
	can  ability
	// slow leaves it, unless under -soak, to the tests that need a pool. Another subject has the rest.
	slow bool
	// require skips the test where the tier cannot run.
	require func(testing.TB)
	// open starts the tier. All that it makes on the host is in dir, or named after something there.
	open func(dir string, mounts map[string]string) (tiers.Tier, error)
}

var subjects = append([]subject{
	{name: "wasmtime", require: requireCgo, open: openWasm("wasmtime")},
	{name: "wazero", require: func(testing.TB) {}, open: openWasm("wazero")},
	{name: "gvisor", can: commands | files | sandboxes | shims, require: requireInstalled, open: openGVisor(0)},
	{name: "gvisor-warm", can: commands | files | sandboxes | shims | pooled, slow: true, require: requireInstalled, open: openGVisor(1)},
}, machineSubjects...)

func requireCgo(t testing.TB) {
	tier, err := wasm.New(wasm.Config{Engine: "wasmtime"})
	if err != nil {
		t.Skip(err)
	}
	tier.Close()
}

func openWasm(engine string) func(string, map[string]string) (tiers.Tier, error) {
	return func(string, map[string]string) (tiers.Tier, error) { return wasm.New(wasm.Config{Engine: engine}) }
}

func openGVisor(warm int) func(string, map[string]string) (tiers.Tier, error) {
	return func(dir string, mounts map[string]string) (tiers.Tier, error) {
		return gvisor.New(context.Background(), gvisor.Config{RunDir: dir, Config: sandboxConfig(warm, mounts)})
	}
}

func sandboxConfig(warm int, mounts map[string]string) sandbox.Config {
	return sandbox.Config{
		Mounts: mounts, MaxFileBytes: maxFileBytes, Logger: operatorLog,
		Pool: sandbox.PoolConfig{Min: warm, Max: 2 * warm, Startup: startupBudget},
	}
}

func requireInstalled(t testing.TB) { installtest.Require(t) }
