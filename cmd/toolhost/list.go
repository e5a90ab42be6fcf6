package main

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/worker/client"
	"github.com/toolhost/toolhost/worker/mcp"
)

func newListCommand() *cobra.Command {
	var (
		flags   clientFlags
		asJSON  bool
		format  string
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the tools that a worker serves",
		Example: `  toolhost list --nats nats://127.0.0.1:4222
  toolhost list --format anthropic`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := mcp.CheckFormat(format); err != nil && cmd.Flags().Changed("format") {
				return usageError(fmt.Errorf("--format: %w", err))
			}
			workers, err := flags.connect()
			if err != nil {
				return err
			}
			defer workers.conn.Close()
			tools, err := workers.list(cmd.Context(), timeout)
			if err != nil {
				return err
			}
			if format != "" {
				return printDefinitions(cmd, format, tools)
			}
			if asJSON {
				return printJSON(cmd, map[string]any{"tools": tools})
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "NAME\tVERSION\tTIER\tREVIEW\tDESCRIPTION")
			for _, t := range tools {
				description := strings.Join(strings.Fields(t.Description), " ")
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n",
					plaintext.Line(t.Name), plaintext.Line(t.Version), t.Tier, plaintext.Line(t.Review), plaintext.Line(description))
			}
			return table.Flush()
		},
	}
	flags.register(cmd.Flags())
	cmd.Flags().BoolVar(&asJSON, "json", false, `print {"tools": [...]}, with their schemas`)
	cmd.Flags().StringVar(&format, "format", "", "print tool definitions for `API`: "+strings.Join(mcp.Formats(), ", "))
	cmd.MarkFlagsMutuallyExclusive("json", "format")
	cmd.Flags().DurationVar(&timeout, "timeout", 10*time.Second, "give up after `TIME`")
	return cmd
}

func printDefinitions(cmd *cobra.Command, format string, tools []client.Tool) error {
	definitions, notes, err := mcp.Definitions(format, tools)
	if err != nil {
		return err
	}
	for _, note := range notes {
		fmt.Fprintln(cmd.ErrOrStderr(), plaintext.Line(note))
	}
	return printJSON(cmd, definitions)
}
