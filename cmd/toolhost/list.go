package main

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/plaintext"
)

func newListCommand() *cobra.Command {
	var (
		flags   clientFlags
		asJSON  bool
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the tools that a worker serves",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			workers, err := flags.connect()
			if err != nil {
				return err
			}
			defer workers.conn.Close()
			tools, err := workers.list(cmd.Context(), timeout)
			if err != nil {
				return err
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
	cmd.Flags().DurationVar(&timeout, "timeout", 10*time.Second, "give up after `TIME`")
	return cmd
}
