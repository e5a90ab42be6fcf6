//go:build !cgo

package wasm

import (
	"github.com/toolhost/toolhost/tiers/wasm/internal/engine"
	"github.com/toolhost/toolhost/tiers/wasm/internal/wazero"
)

// engines lists those of this build, the default first.
var engines = []engine.Engine{wazero.Engine{}}
