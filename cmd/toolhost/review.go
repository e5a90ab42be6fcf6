package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/nearest"
	"github.com/toolhost/toolhost/internal/review"
)

type reviewOptions struct {
	ruleFlags
	format, base    string
	only            []string
	rebuild, asJSON bool
}

func newReviewCommand() *cobra.Command {
	var o reviewOptions
	cmd := &cobra.Command{
		Use:   "review DIR",
		Short: "Say how tools differ from what was approved",
		Long: `Compare the tools in DIR with their tools.lock, and put each difference into
words, those that widen what a tool may do first. Exit 1 if there is any.
With --base, compare the lock with an earlier version of itself.`,
		Example: `  toolhost review tools --rebuild
  toolhost review tools --base origin/main --format markdown`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	o.register(cmd.Flags())
	cmd.Flags().StringVar(&o.format, "format", "text", "text, markdown or json")
	cmd.Flags().BoolVar(&o.asJSON, "json", false, "the same as --format json")
	cmd.Flags().StringVar(&o.base, "base", "", "show what the lock approves that it did not at `GITREF`")
	cmd.Flags().BoolVar(&o.rebuild, "rebuild", false, "also check that each module is what its source builds")
	cmd.Flags().StringSliceVar(&o.only, "tool", nil, "only the tools with these `NAMES`")
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	cmd.MarkFlagsMutuallyExclusive("base", "rebuild")
	cmd.MarkFlagsMutuallyExclusive("base", "policy")
	return cmd
}

func (o *reviewOptions) writer() (func(*review.Report, io.Writer) error, error) {
	switch {
	case o.asJSON || o.format == "json":
		return (*review.Report).WriteJSON, nil
	case o.format == "markdown" || o.format == "md":
		return (*review.Report).WriteMarkdown, nil
	case o.format == "text":
		return (*review.Report).WriteText, nil
	}
	return nil, usageError(fmt.Errorf("unknown format %q; %s", o.format, nearest.Hint(o.format, []string{"text", "markdown", "json"})))
}

func (o *reviewOptions) run(cmd *cobra.Command, dir string) error {
	write, err := o.writer()
	if err != nil {
		return err
	}
	rules, err := o.readRules(dir)
	if err != nil {
		return err
	}
	survey, err := o.survey(cmd, dir, rules.Policy, o.only)
	if err != nil {
		return err
	}
	path := o.lockPath(dir)
	var report *review.Report
	var broken error
	if cmd.Flags().Changed("base") {
		before, err := review.LockAt(cmd.Context(), path, o.base)
		if err != nil {
			return usageError(err)
		}
		report = review.CompareLocks(before, rules.Lock, survey)
		report.Against = path + " at " + o.base
	} else {
		report, broken = review.Compare(survey, rules, time.Now()), survey.Err()
		if report.Against = path; lockfile.IsAbsent(path) {
			report.Against += ", which does not exist"
		}
	}
	if o.rebuild {
		unchecked, err := review.Rebuild(cmd.Context(), survey, report)
		if err != nil {
			return err
		}
		for _, name := range unchecked {
			cmd.PrintErrf("%s is third-party and has no source, so it was not rebuilt\n", name)
		}
	}
	if err := errors.Join(write(report, cmd.OutOrStdout()), usageError(broken)); err != nil || len(report.Findings) == 0 {
		return err
	}
	return errReported
}
