package main

import (
	"errors"
	"log/slog"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/wasm"
)

// tierFlags choose and set up the tiers of a command that runs tools.
type tierFlags struct {
	engine string
	policy *policy.Policy // the operator's, which is never nil in open
}

func (f *tierFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.engine, "engine", "", "run Wasm on `ENGINE`, wasmtime or wazero (default wasmtime, in builds with cgo)")
}

// open returns every tier of this build. It is the one place that names them.
func (f *tierFlags) open(g *globals, logger *slog.Logger) ([]tiers.Tier, error) {
	config := wasm.Config{Engine: f.engine, Logger: logger}
	if state := g.chosenState(); state != "" {
		config.CacheDir = filepath.Join(state, "wasm")
	}
	inProcess, err := wasm.New(config)
	if err != nil {
		return nil, usageError(err)
	}
	return []tiers.Tier{inProcess}, nil
}

func closeTiers(all []tiers.Tier) (err error) {
	for _, tier := range all {
		err = errors.Join(err, tier.Close())
	}
	return err
}
