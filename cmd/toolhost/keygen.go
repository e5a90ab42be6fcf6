package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/lockfile"
)

func newKeygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen FILE",
		Short: "Make a reviewer's signing key",
		Long: `Write a new nkey seed to FILE, for "approve --key", and print its public key,
for "reviewers" in the operator's policy. If FILE exists, print its public key
and change nothing.`,
		Example: "  toolhost keygen ~/alice.nk",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if lockfile.IsAbsent(args[0]) {
				if err := lockfile.CreateSeed(args[0]); err != nil {
					return err
				}
				cmd.PrintErrf("Wrote a secret seed to %s; keep it out of version control.\n", args[0])
			}
			pair, err := lockfile.ReadSeed(args[0])
			if err != nil {
				return usageError(err)
			}
			public, err := pair.PublicKey()
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), public)
			}
			return err
		},
	}
}
