package main

import (
	"bufio"
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/explain"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/internal/review"
)

func newExplainCommand() *cobra.Command {
	var files ruleFlags
	var ask, asJSON bool
	cmd := &cobra.Command{
		Use:   "explain [DIR]",
		Short: "Show each tool's tier and the rows that decided it",
		Long: `Show the tier that "serve" would run each tool in, and why. Over a folder it is
also a migration report: first the tools that sit lower than their answers call
for, the largest mismatch on top, then those that pay for more than they need.`,
		Example: `  toolhost explain examples
  toolhost explain tools --policy policy.yaml --json`,
		Args: cobra.RangeArgs(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := append(args, ".")[0]
			rules, err := files.readRules(dir)
			if err != nil {
				return err
			}
			survey, err := files.survey(cmd, dir, rules.Policy, nil)
			if err == nil && ask {
				if err = interview(cmd, survey); err == nil {
					survey, err = review.Read(dir, rules.Policy.Ceilings.Reader())
				}
			}
			if err != nil {
				return usageError(err)
			}
			rows := explain.Tools(survey, rules, time.Now())
			if asJSON {
				err = plaintext.JSON(cmd.OutOrStdout(), rows)
			} else {
				err = explain.WriteText(cmd.OutOrStdout(), rows)
			}
			for _, t := range survey.Tools {
				if !t.ManifestOK || t.Err != nil && !errors.Is(t.Err, fs.ErrNotExist) {
					err = errors.Join(err, usageError(t.Err))
				}
			}
			return err
		},
	}
	files.register(cmd.Flags())
	cmd.Flags().BoolVar(&ask, "ask", false, "put the five questions for each manifest with no trust answers, and write the answers in")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print [{name, tier, reasons, ...}]")
	return cmd
}

func interview(cmd *cobra.Command, survey *review.Survey) error {
	in := explain.Interview{Answers: bufio.NewScanner(cmd.InOrStdin()), Prompts: cmd.ErrOrStderr()}
	done := make(chan error, 1)
	// A read of the terminal cannot be cancelled, and Ctrl-C must still end the command.
	go func() {
		asked := false
		for _, t := range survey.Tools {
			if t.ManifestOK && !t.Trust.Answered {
				asked = true
				if err := in.Ask(&t.Manifest); err != nil {
					done <- err
					return
				}
			}
		}
		if !asked {
			cmd.PrintErrln("No manifest lacks its trust answers; edit them there to change them.")
		}
		done <- nil
	}()
	select {
	case err := <-done:
		return err
	case <-cmd.Context().Done():
		return context.Cause(cmd.Context())
	}
}
