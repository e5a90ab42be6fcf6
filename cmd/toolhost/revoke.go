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
	var onlyException, published bool
	var fleet registryFlags
	cmd := &cobra.Command{
		Use:   "revoke DIR",
		Short: "Withdraw a tool's approval, or its exception",
		Long: `Withdraw the approval of the tool in DIR, or of those that --tool names. Whoever
can write the lock can put an old approval back; to rule that out, also list
it under "revoked" in the operator's policy.

With --published, give NAME or NAME@VERSION in place of DIR. No worker runs that
version again, and neither a rollback nor a new approval brings it back.`,
		Example: `  toolhost revoke tools --tool parser
  toolhost revoke tools/parser --exception`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case published && (len(names) > 0 || onlyException || files.lock != ""):
				return usageError(errors.New("--published takes one NAME or NAME@VERSION, and no --tool, --exception or --lock"))
			case published:
				return revokePublished(cmd, &fleet, args[0])
			case fleet.nats != (natsFlags{}):
				return usageError(errors.New("this changes only the lock; for a fleet, run toolhost revoke --published NAME[@VERSION]"))
			}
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
	cmd.Flags().BoolVar(&published, "published", false, "bar a version in the fleet's registry for good")
	fleet.register(cmd.Flags())
	return cmd
}
