package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/internal/verify"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// sampleTimeout allows for building the guest agent.
const sampleTimeout = 5 * time.Minute

type diagnosis struct {
	Tier     manifests.Tier `json:"tier"`
	Works    bool           `json:"works"`
	Emulated bool           `json:"emulated,omitempty"`
	// Detail says what ran, or else why it did not and what mends that.
	Detail string `json:"detail"`
}

func newDoctorCommand(g *globals) *cobra.Command {
	var flags checkFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say which tiers work here, and what mends the others",
		Long: `Run a small tool of each sort in each tier. Say which tiers work and, for the others,
why not and what mends it. It exits 1 if the wasm tier, or one named by --tier, does not work.`,
		Example: "  toolhost doctor",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var all []diagnosis
			ok := true
			err := flags.each(cmd, g, nil, func(tier tiers.Tier) {
				d := diagnose(cmd.Context(), tier)
				if d.Works && d.Tier == manifests.MicroVM {
					d.Emulated = isEmulated(tier)
					d.Detail += ", " + flags.tiers.describeVMM(cmd.Context(), d.Emulated)
				}
				all, ok = append(all, d), ok && (d.Works || !flags.required(d.Tier))
				if verdict := "unavailable"; !flags.json {
					if d.Works {
						verdict = "works"
					}
					fmt.Fprintf(cmd.OutOrStdout(), "%-8s %-12s %s\n", d.Tier, verdict, plaintext.Line(d.Detail))
				}
			})
			if err == nil && flags.json {
				err = printJSON(cmd, map[string]any{"ok": ok, "tiers": all})
			}
			if err == nil && !ok {
				return errReported
			}
			return err
		},
	}
	flags.register(cmd)
	return cmd
}

func diagnose(ctx context.Context, tier tiers.Tier) diagnosis {
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	var ran []string
	for _, sample := range verify.Samples(tier.Level()) {
		took, err := sample.Run(ctx, tier)
		if err != nil {
			failure := tiers.AsError(err)
			if failure.Code != tiers.TierUnavailable {
				failure = tiers.Errorf(failure.Code, "cannot run %s: %s (--verbose shows more)", sample.Kind, failure.Message)
			}
			return diagnosis{Tier: tier.Level(), Detail: failure.Message}
		}
		ran = append(ran, fmt.Sprintf("%s (%.1f ms)", sample.Kind, took.Seconds()*1000))
	}
	return diagnosis{Tier: tier.Level(), Works: true, Detail: "ran " + strings.Join(ran, ", ")}
}

func isEmulated(tier tiers.Tier) bool {
	emulator, ok := tier.(tiers.Emulator)
	return ok && emulator.Emulated()
}
