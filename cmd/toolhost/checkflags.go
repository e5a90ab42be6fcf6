package main

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// checkFlags choose the tiers that doctor and verify look at.
type checkFlags struct {
	tiers tierFlags
	named []string
	json  bool
}

func (f *checkFlags) register(cmd *cobra.Command) {
	f.tiers.register(cmd.Flags())
	cmd.Flags().StringSliceVar(&f.named, "tier", nil, "check only `TIER`, and fail if it is unavailable; may be repeated")
	cmd.Flags().BoolVar(&f.json, "json", false, "print one JSON object")
}

// required reports whether it is a failure for a tier to be unavailable.
func (f *checkFlags) required(level manifests.Tier) bool {
	return len(f.named) > 0 || level == manifests.Wasm
}

// each calls check with every chosen tier, opened just as a worker opens it.
func (f *checkFlags) each(cmd *cobra.Command, g *globals, mounts map[string]string, check func(tiers.Tier)) error {
	levels := []manifests.Tier{manifests.Wasm, manifests.GVisor, manifests.MicroVM}
	if len(f.named) > 0 {
		var chosen []manifests.Tier
		for _, name := range f.named {
			level, err := manifests.ParseTier(name)
			if err != nil || !slices.Contains(levels, level) {
				return usageError(fmt.Errorf("--tier %q is none of wasm, gvisor and microvm", name))
			}
			chosen = append(chosen, level)
		}
		slices.Sort(chosen)
		levels = slices.Compact(chosen)
	}

	f.tiers.policy = &policy.Policy{Mounts: mounts}
	all, err := f.tiers.open(g, g.logger(cmd, slog.LevelError))
	if err != nil {
		return err
	}
	for _, tier := range all {
		if slices.Contains(levels, tier.Level()) {
			check(tier)
		}
	}
	return errors.Join(closeTiers(all), cmd.Context().Err())
}
