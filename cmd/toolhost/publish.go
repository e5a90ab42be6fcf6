package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/worker/registry"
)

func newPublishCommand() *cobra.Command {
	var (
		flags   registryFlags
		files   ruleFlags
		options registry.Options
	)
	cmd := &cobra.Command{
		Use:   "publish DIR",
		Short: "Upload approved tools to the fleet's registry",
		Long: `Upload the built tools in DIR with their approvals, and make each its name's
current version. Workers that serve the registry verify it, load it and then swap
it in, and the command waits for them. A version never changes once published.`,
		Example: "  toolhost publish tools/wordcount --nats nats://nats.example.com:4222 --creds publisher.creds",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Lock, options.Policy = string(files.lock), string(files.policy)
			batch, err := registry.Gather(args[0], options)
			if errors.Is(err, registry.ErrUnapproved) {
				return fmt.Errorf("%w\nnothing was published; run toolhost approve, or pass --unapproved for workers to isolate what is not. "+
					"To bar a version that is published already, run toolhost revoke --published NAME", err)
			} else if err != nil {
				return usageError(err)
			}
			return flags.change(cmd, describeMove, func(ctx context.Context, r *registry.Registry) ([]registry.Change, error) {
				return r.Publish(ctx, batch)
			})
		},
	}
	flags.register(cmd.Flags())
	files.register(cmd.Flags())
	cmd.Flags().StringSliceVar(&options.Tools, "tool", nil, "only the tools with these `NAMES`")
	cmd.Flags().BoolVar(&options.Unapproved, "unapproved", false, "publish a tool that has no approval; workers run it in a stronger tier, without its grants")
	return cmd
}

func describeMove(c registry.Change) string {
	text := fmt.Sprintf("%s %s is now current", c.Name, c.Version)
	if c.Unchanged {
		text = fmt.Sprintf("%s %s is current already", c.Name, c.Version)
	} else if c.Previous != "" && c.Previous != c.Version {
		text += ", in place of " + c.Previous
	}
	if c.Disabled {
		text += "; it stays disabled until toolhost enable " + c.Name
	}
	return text
}

func newRollbackCommand() *cobra.Command {
	var flags registryFlags
	cmd := &cobra.Command{
		Use:   "rollback NAME [VERSION]",
		Short: "Go back to an earlier version of a published tool",
		Long: `Make VERSION the tool's current version or, with none, the one that was served
before and is not revoked. Doing so again goes further back.`,
		Example: "  toolhost rollback wordcount\n  toolhost rollback wordcount 1.0.0",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 2 && args[1] == "" {
				return usageError(errors.New("VERSION is empty; name one, or leave it out for the one before"))
			}
			args = append(args, "")
			return flags.change(cmd, describeMove, func(ctx context.Context, r *registry.Registry) ([]registry.Change, error) {
				return oneChange(r.Rollback(ctx, args[0], args[1]))
			})
		},
	}
	flags.register(cmd.Flags())
	return cmd
}

func newDisableCommand() *cobra.Command {
	return newSwitchCommand("disable", "Stop every worker from serving a published tool")
}

func newEnableCommand() *cobra.Command {
	return newSwitchCommand("enable", "Serve a disabled tool again")
}

func newSwitchCommand(verb, short string) *cobra.Command {
	var flags registryFlags
	cmd := &cobra.Command{
		Use:     verb + " NAME",
		Short:   short,
		Example: "  toolhost " + verb + " wordcount",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			describe := func(c registry.Change) string { return fmt.Sprintf("%s %s is %sd", c.Name, c.Version, verb) }
			return flags.change(cmd, describe, func(ctx context.Context, r *registry.Registry) ([]registry.Change, error) {
				return oneChange(r.SetDisabled(ctx, args[0], verb == "disable"))
			})
		},
	}
	flags.register(cmd.Flags())
	return cmd
}

// revokePublished is toolhost revoke --published.
func revokePublished(cmd *cobra.Command, flags *registryFlags, target string) error {
	name, version, hasVersion := strings.Cut(target, "@")
	if hasVersion && version == "" {
		return usageError(errors.New("there is no version after the @; name one, or leave the @ out for the current one"))
	}
	describe := func(c registry.Change) string {
		if c.Version != c.Previous {
			return fmt.Sprintf("%s %s is revoked", c.Name, c.Version)
		}
		return fmt.Sprintf("%s %s is revoked; it is current, so calls are denied until toolhost rollback or publish", c.Name, c.Version)
	}
	return flags.change(cmd, describe, func(ctx context.Context, r *registry.Registry) ([]registry.Change, error) {
		return oneChange(r.Revoke(ctx, name, version))
	})
}

func oneChange(c registry.Change, err error) ([]registry.Change, error) {
	if err != nil {
		return nil, err
	}
	return []registry.Change{c}, nil
}

func newVersionsCommand() *cobra.Command {
	var (
		flags  registryFlags
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:     "versions [NAME]",
		Short:   "List a published tool's versions, or every tool's current one",
		Example: "  toolhost versions wordcount",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return flags.with(cmd, func(ctx context.Context, r *registry.Registry) error {
				versions, err := r.Versions(ctx, append(args, "")[0])
				if err != nil {
					return err
				}
				if asJSON {
					return printJSON(cmd, map[string]any{"versions": versions})
				}
				table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
				fmt.Fprintln(table, "NAME\tVERSION\tSTATE\tPUBLISHED\tCODE\tAPPROVED BY")
				for _, v := range versions {
					fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%.19s\t%s\n", plaintext.Line(v.Name), plaintext.Line(v.Version), stateOf(v),
						v.Published.Format(time.RFC3339), plaintext.Line(v.Digest), plaintext.Line(strings.Join(v.Approvers, ", ")))
				}
				return table.Flush()
			})
		},
	}
	flags.registerConnection(cmd.Flags())
	cmd.Flags().BoolVar(&asJSON, "json", false, `print {"versions": [...]}`)
	return cmd
}

func stateOf(v registry.Version) string {
	switch {
	case v.Current && v.Revoked:
		return "current, revoked"
	case v.Revoked:
		return "revoked"
	case v.Current && v.Disabled:
		return "current, disabled"
	case v.Current:
		return "current"
	default:
		return "-"
	}
}
