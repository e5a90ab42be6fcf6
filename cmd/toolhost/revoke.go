package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/review"
	"github.com/toolhost/toolhost/internal/toolfolder"
	"github.com/toolhost/toolhost/manifests"
)

func newRevokeCommand() *cobra.Command {
	var files ruleFlags
	var names []string
	var onlyException bool
	cmd := &cobra.Command{
		Use:   "revoke DIR",
		Short: "Withdraw a tool's approval, or its exception",
		Long: `Withdraw the approval of the tool in DIR, or of those that --tool names. Whoever
can write the lock can put an old approval back; to rule that out, also list
it under "revoked" in the operator's policy.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(names) == 0 && !toolfolder.IsTool(args[0]) {
				return usageError(errors.New("name one tool's folder, or use --tool"))
			}
			if len(names) == 0 {
				m, err := manifests.Read(args[0])
				if err != nil {
					return usageError(err)
				}
				names = []string{m.Name}
			}
			_, err := updateLock(cmd, files.lockPath(args[0]), func(lock lockfile.Lock) (*review.Report, error) {
				return review.Revoke(lock, names, onlyException)
			})
			return err
		},
	}
	files.registerLock(cmd.Flags())
	cmd.Flags().StringSliceVar(&names, "tool", nil, "the tools with these `NAMES`")
	cmd.Flags().BoolVar(&onlyException, "exception", false, "withdraw only the exception, which moves the tool back up")
	return cmd
}
