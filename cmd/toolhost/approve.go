package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/internal/review"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/manifests"
)

type approveOptions struct {
	ruleFlags
	key                      fileName
	by, expires              string
	exception, reason, until string
	only                     []string
	all                      bool
}

func newApproveCommand() *cobra.Command {
	var o approveOptions
	cmd := &cobra.Command{
		Use:   "approve DIR --by NAME",
		Short: "Record in tools.lock that tools are approved as they now are",
		Long: `Approve the tools in DIR that are new, changed or expired, and print what that
grants. Tools that are approved already are left alone, unless DIR or --tool
names them or --all is given: then your approval is added to those they have.
If any tool cannot be approved, nothing is written.`,
		Example: `  toolhost approve tools --by alice --key alice.nk --expires 90d
  toolhost approve tools/pdf --by alice --exception wasm --reason "audited parser" --until 30d`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	o.register(cmd.Flags())
	flags := cmd.Flags()
	flags.StringVar(&o.by, "by", "", "the reviewer's `NAME`")
	flags.Var(&o.key, "key", "sign with the nkey seed in `FILE`")
	flags.StringVar(&o.expires, "expires", "", "`WHEN` the approval ends: 90d, 2030-01-31 or never (default: it lasts as long as the last one)")
	flags.StringSliceVar(&o.only, "tool", nil, "only the tools with these `NAMES`")
	flags.BoolVar(&o.all, "all", false, "also add your approval to tools that have one")
	flags.StringVar(&o.exception, "exception", "", "let one tool run in a `TIER` below its own, or join the exception that does")
	flags.StringVar(&o.reason, "reason", "", "why the exception is safe")
	flags.StringVar(&o.until, "until", "", "`WHEN` the exception ends")
	_ = cmd.MarkFlagRequired("by")
	cmd.MarkFlagsRequiredTogether("reason", "until")
	return cmd
}

func (o *approveOptions) run(cmd *cobra.Command, dir string) error {
	decision, err := o.decision(time.Now())
	if err != nil {
		return usageError(err)
	}
	operator, err := policy.Read(string(o.policy))
	if err != nil {
		return usageError(err)
	}
	survey, err := o.survey(cmd, dir, operator, o.only)
	if err != nil {
		return err
	}
	if err := survey.Err(); err != nil {
		return usageError(err)
	}
	if decision.Exception != nil && len(survey.Tools) != 1 {
		return usageError(errors.New("an exception is for one tool; name its folder, or use --tool"))
	}
	path := o.lockPath(dir)
	report, err := updateLock(cmd, path, func(lock lockfile.Lock) (*review.Report, error) { return review.Approve(lock, survey, decision) })
	if err != nil {
		return err
	}
	if left := len(survey.Tools) - report.Checked; left > 0 {
		cmd.PrintErrf("Left alone, as approved already: %s. To add your approval or change an expiry, use --tool or --all.\n", review.Count(left, "tool"))
	}
	if attributes, err := lockfile.UseUnionMerge(path); err != nil {
		cmd.PrintErrf("Could not mark the lock for git's union merge: %v\n", err)
	} else if attributes != "" {
		cmd.PrintErrf("Commit %s with it, so that git merges approvals of different tools.\n", attributes)
	}
	return nil
}

// updateLock changes the lock, and prints what changed.
func updateLock(cmd *cobra.Command, path string, change func(lockfile.Lock) (*review.Report, error)) (report *review.Report, err error) {
	var refusal error
	err = lockfile.Update(cmd.Context(), path, func(lock lockfile.Lock) error {
		report, refusal = change(lock)
		return refusal
	})
	if _, damaged := errors.AsType[*manifests.Error](err); damaged {
		return nil, usageError(err)
	} else if err != nil {
		return nil, fmt.Errorf("%w\n%s is unchanged", err, path)
	}
	outcome := fmt.Sprintf("Recorded %s in %s.", review.Count(len(report.Findings), "tool"), path)
	if len(report.Findings) == 0 {
		outcome = "Nothing to record in " + path + "."
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), report.Lines()+outcome)
	return report, err
}

func (o *approveOptions) decision(now time.Time) (d review.Decision, err error) {
	d = review.Decision{By: strings.TrimSpace(o.by), Now: now, All: o.all}
	if d.By == "" || len(d.By) > 200 || strings.ContainsFunc(d.By, plaintext.Hidden) {
		return d, errors.New("--by takes the reviewer's name: up to 200 bytes of visible text")
	}
	if o.key != "" {
		if d.Key, err = lockfile.ReadSeed(string(o.key)); err != nil {
			return d, err
		}
	}
	if o.expires == "never" {
		d.Expires = &time.Time{}
	} else if o.expires != "" {
		expires, err := parseWhen(o.expires, now)
		if err != nil {
			return d, fmt.Errorf("--expires: %w", err)
		}
		d.Expires = &expires
	}
	if o.exception == "" {
		if o.reason != "" || o.until != "" {
			return d, errors.New("--reason and --until belong to an exception; add --exception TIER")
		}
		return d, nil
	}
	d.Exception = &lockfile.Exception{Reason: strings.TrimSpace(o.reason)}
	if d.Exception.Tier, err = manifests.ParseTier(o.exception); err != nil {
		return d, fmt.Errorf("--exception: %w", err)
	}
	if o.until != "" {
		if d.Exception.Expires, err = parseWhen(o.until, now); err != nil {
			return d, fmt.Errorf("--until: %w", err)
		}
	}
	return d, nil
}

// parseWhen reads a time to come, to the second. A date means its start, in UTC.
func parseWhen(text string, now time.Time) (time.Time, error) {
	when, err := time.Parse(time.RFC3339, text)
	if err != nil {
		when, err = time.Parse(time.DateOnly, text)
	}
	if err != nil {
		span, err := units.ParseDuration(text)
		if err != nil {
			return when, fmt.Errorf("%.60q is not a time; write one such as 90d, 12h, 2030-01-31 or 2030-01-31T09:00:00Z", text)
		}
		when = now.Add(span)
	}
	if when = when.UTC().Truncate(time.Second); !when.After(now) {
		return when, fmt.Errorf("%s has passed; give a time to come", lockfile.Timestamp(when))
	}
	return when, nil
}
