package main

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"
)

// globals holds the flags that every command takes.
type globals struct {
	state     string
	verbose   bool
	logFormat logFormat
}

func newRootCommand() *cobra.Command {
	g := &globals{}
	root := &cobra.Command{
		Use:           "toolhost",
		Short:         "Run AI agents' tools, each in the cheapest sandbox that its manifest allows",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringVar(&g.state, "state", "",
		"keep data under `PATH` (default $TOOLHOST_STATE, or toolhost in the user's cache folder)")
	root.PersistentFlags().BoolVarP(&g.verbose, "verbose", "v", false, "log details to stderr")
	root.PersistentFlags().Var(&g.logFormat, "log-format", "write the log as `FORMAT`, text or json")

	// Use tools.
	root.AddCommand(newRunCommand(g), newDevCommand(g), newServeCommand(g), newCallCommand(), newListCommand(), newMCPCommand(g))
	root.AddCommand(newJobCommand(), newFileCommand())

	// Publish tools to a fleet.
	root.AddCommand(newPublishCommand(), newVersionsCommand(), newRollbackCommand(), newDisableCommand(), newEnableCommand())

	// Look back at calls.
	root.AddCommand(newAuditCommand(), newReplayCommand())

	// Write tools.
	root.AddCommand(newNewCommand(), newBuildCommand(), newTestCommand(g))

	// Review tools.
	root.AddCommand(newImportsCommand(), newExplainCommand(), newReviewCommand(), newApproveCommand(), newRevokeCommand(), newKeygenCommand())

	// Set up a machine.
	root.AddCommand(newSetupCommand(g), newDriverCommand(g), newDoctorCommand(g), newVerifyCommand(g), newVersionCommand())

	addHelp(root)
	return root
}

// chosenState returns the state folder that the user named, or "".
func (g *globals) chosenState() string {
	if g.state != "" {
		return g.state
	}
	return os.Getenv("TOOLHOST_STATE")
}

// logger writes records from level up to the command's stderr, or all of them under --verbose.
func (g *globals) logger(cmd *cobra.Command, level slog.Level) *slog.Logger {
	if g.verbose {
		level = slog.LevelDebug
	}
	return slog.New(g.logFormat.handler(cmd.ErrOrStderr(), level))
}
