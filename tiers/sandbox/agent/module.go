//go:build linux

package agent

import (
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

func loadModule(setup *wire.Setup) (tool, *tiers.Error) {
	return nil, tiers.Errorf(tiers.ToolError, "tool %q is a Wasm module, and this agent has no engine", setup.Manifest.Name)
}
