package wasm

import (
	"bytes"
	"context"

	"github.com/toolhost/toolhost/tiers/wasm/internal/engine"
	"github.com/toolhost/toolhost/tiers/wasm/internal/program"
)

// A Preloaded is a module's machine code, in memory. None of it has run.
type Preloaded struct {
	// Module is the module itself.
	Module []byte
	code   engine.Module
}

// Preload does the part of [Tier.Load] that needs no manifest, for [Config.Preloaded].
func (t *Tier) Preload(ctx context.Context, module []byte) (*Preloaded, error) {
	if _, err := program.Inspect(module); err != nil {
		return nil, err
	}
	code, err := t.cache.Load(ctx, module)
	if err != nil {
		return nil, err
	}
	return &Preloaded{module, code}, nil
}

func (t *Tier) code(ctx context.Context, module []byte) (engine.Module, error) {
	if p := t.preloaded.Swap(nil); p != nil && bytes.Equal(p.Module, module) {
		return p.code, nil
	}
	return t.cache.Load(ctx, module)
}
