package main

import (
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/build"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	plugins "github.com/toolhost/toolhost/tiers/process"
)

// processTier returns the tier of plugins. The host gives it a tool only if the policy allows that.
func processTier(g *globals, operator *policy.Follower, logger *slog.Logger) tiers.Tier {
	config := plugins.Config{Logger: logger, Options: func(tool string) (plugins.Options, error) {
		current, _ := operator.Current() // the host reports a policy that is damaged
		plugin := current.Plugins[tool]
		settings, secrets, err := plugin.Read()
		return plugins.Options{Settings: settings, Secrets: secrets, Processes: plugin.Processes}, err
	}}
	if state := g.chosenState(); state != "" {
		config.Dir = filepath.Join(state, "plugins")
	}
	return plugins.New(config)
}

func buildPlugin(cmd *cobra.Command, m *manifests.Manifest) error {
	if _, err := build.Plugin(cmd.Context(), m); err != nil {
		return err
	}
	dir := filepath.Dir(m.Path)
	tool, err := manifests.ReadTool(dir)
	if err != nil {
		return usageError(err)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s  %s\n", tool.Digest, filepath.Join(dir, m.Run.Plugin))
	return nil
}
