package main

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/build/wheels"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/gvisor"
)

func openInstallTier(ctx context.Context) (tiers.Tier, error) {
	return gvisor.New(ctx, gvisor.Config{})
}

// installIfStale installs the packages of a first-party Python tool whose requirements have changed.
func installIfStale(ctx context.Context, m *manifests.Manifest, logger *slog.Logger) error {
	if m.Trust.ThirdParty {
		return nil
	}
	python, err := wheels.Find(m)
	if python == nil || !python.Stale() {
		return usageError(err)
	}
	logger.Info("installing packages", "tool", m.Name)
	return python.Install(ctx, openInstallTier)
}

// buildCommand installs a Python tool's packages. Other commands need no build.
func buildCommand(cmd *cobra.Command, m *manifests.Manifest) error {
	dir := filepath.Dir(m.Path)
	python, err := wheels.Find(m)
	if err != nil {
		return usageError(err)
	}
	if python == nil {
		cmd.PrintErrf("%s: nothing to build, as it is a command with no packages to install\n", dir)
		return nil
	}
	if err := python.Install(cmd.Context(), openInstallTier); err != nil {
		return err
	}
	tool, err := manifests.ReadTool(dir)
	if err == nil {
		fmt.Fprintf(cmd.OutOrStdout(), "%s  %s\n", tool.Digest, dir)
	}
	return usageError(err)
}
