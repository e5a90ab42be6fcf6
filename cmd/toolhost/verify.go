package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/internal/verify"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

type tierReport struct {
	Tier manifests.Tier `json:"tier"`
	// Status is pass, fail or unavailable.
	Status string `json:"status"`
	Detail string `json:"detail,omitempty"`
	// Emulated means that the checks held, if they did, on a processor that is no security boundary.
	Emulated bool            `json:"emulated,omitempty"`
	Checks   []verify.Result `json:"checks"`
}

func newVerifyCommand(g *globals) *cobra.Command {
	var flags checkFlags
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Test the boundaries of each tier that is available",
		Long: `Test that a tool cannot read the host's files, see its processes, reach a listener,
resolve a name, mount, make a user namespace, outlive its deadline, pass its limits or
leave anything for the next call, and that microVMs share no random numbers or stale
clock. It aims only at canaries that it makes itself, and each
check has a control that must get through.

It exits 1 unless every check passes. A tier that is unavailable is reported and skipped,
so a deploy gate should name those it counts on with --tier.`,
		Example: "  toolhost verify --tier wasm,gvisor --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			canaries, err := verify.NewCanaries()
			if err != nil {
				return fmt.Errorf("making the canaries: %w", err)
			}
			defer canaries.Close()
			// Some probes differ on every run, so their compiled code is not kept.
			once := *g
			if once.state, err = os.MkdirTemp("", "toolhost-verify-"); err != nil {
				return err
			}
			defer os.RemoveAll(once.state)
			text := cmd.OutOrStdout()
			if flags.json {
				text = io.Discard
			}
			var reports []tierReport
			ok := true
			err = flags.each(cmd, &once, canaries.Mounts(), func(tier tiers.Tier) {
				report := verifyTier(cmd.Context(), tier, canaries, flags.required(tier.Level()), text)
				reports, ok = append(reports, report), ok && report.Status != "fail"
			})
			if err == nil && flags.json {
				err = printJSON(cmd, map[string]any{"ok": ok, "tiers": reports})
			}
			if err == nil && !ok {
				return errors.New("verify failed")
			}
			return err
		},
	}
	flags.register(cmd)
	return cmd
}

func verifyTier(ctx context.Context, tier tiers.Tier, canaries *verify.Canaries, required bool, text io.Writer) tierReport {
	report := tierReport{Tier: tier.Level(), Status: "pass", Checks: []verify.Result{}}
	results, err := verify.Run(ctx, tier, canaries)
	if err != nil {
		report.Status, report.Detail = "unavailable", tiers.AsError(err).Message
		if required || !errors.Is(err, tiers.TierUnavailable) {
			report.Status = "fail"
		}
		fmt.Fprintf(text, "%-8s %-12s nothing was checked: %s\n", report.Tier, report.Status, plaintext.Line(report.Detail))
		return report
	}
	if report.Emulated = isEmulated(tier); report.Emulated {
		fmt.Fprintf(text, "%-8s %-12s the checks show that the tier is set up, but an emulator is no security boundary\n", report.Tier, "emulated")
	}
	for result := range results {
		report.Checks = append(report.Checks, result)
		fmt.Fprintf(text, "%-8s %-12s %-15s %s", report.Tier, result.Status, result.Check, result.Claim)
		if result.Status != verify.Pass {
			report.Status = "fail"
			fmt.Fprintf(text, ": %s", plaintext.Line(result.Detail))
		}
		fmt.Fprintln(text)
	}
	return report
}
