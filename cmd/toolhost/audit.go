package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/host/audit"
	"github.com/toolhost/toolhost/internal/auditstream"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

type auditCommand struct {
	nats                       natsFlags
	query                      auditstream.Query
	tier                       tierFlag
	prefix, code, since, until string
	all, json                  bool
}

func newAuditCommand() *cobra.Command {
	a := &auditCommand{}
	cmd := &cobra.Command{
		Use:   "audit [ID]",
		Short: "Show the record of each call",
		Long: `Show the latest records of the audit trail, oldest first. With a call's ID, or
the start of one, show all that is recorded of that call.`,
		Example: `  toolhost audit --tool wordcount --failed --since 2h
  toolhost audit --follow --json
  toolhost audit 3f9c1a7e52b0`,
		Args: cobra.MaximumNArgs(1),
		RunE: a.run,
	}
	flags := cmd.Flags()
	a.nats.register(flags)
	registerPrefix(flags, &a.prefix)
	flags.StringVar(&a.query.Tool, "tool", "", "only calls of the tool `NAME`")
	flags.StringVar(&a.query.Caller, "caller", "", "only calls by the caller `NAME`")
	flags.Var(&a.tier, "tier", "only calls that ran in `TIER`")
	flags.BoolVar(&a.query.Failed, "failed", false, "only calls that failed or were refused")
	flags.StringVar(&a.code, "code", "", "only calls that ended in the error `CODE`, such as denied")
	flags.StringVar(&a.since, "since", "", "only calls since `WHEN`: 2h for so long ago, 2030-01-31, or an RFC 3339 time; it implies --all")
	flags.StringVar(&a.until, "until", "", "only calls before `WHEN`")
	flags.IntVarP(&a.query.Last, "last", "n", 50, "show the latest `N` records")
	flags.BoolVar(&a.all, "all", false, "show every record")
	flags.BoolVarP(&a.query.Follow, "follow", "f", false, "go on to show new records, until interrupted")
	flags.BoolVar(&a.json, "json", false, "print whole records, one JSON object a line")
	cmd.MarkFlagsMutuallyExclusive("last", "all")
	return cmd
}

func (a *auditCommand) run(cmd *cobra.Command, args []string) error {
	if err := a.complete(args, cmd.Flags().Changed("last")); err != nil {
		return usageError(err)
	}
	// A request that permissions forbid would otherwise only time out.
	ctx, refuse := context.WithCancelCause(cmd.Context())
	defer refuse(nil)
	conn, err := a.nats.connect(nats.MaxReconnects(-1), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if errors.Is(err, nats.ErrPermissionViolation) {
			refuse(err)
		}
	}))
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := auditstream.New(conn, a.prefix)
	if err != nil {
		return usageError(err)
	}
	out := bufio.NewWriter(cmd.OutOrStdout())
	shown, unread := 0, 0
	a.query.Unreadable = func(err error) {
		unread++
		cmd.PrintErrln("toolhost:", printable(err.Error()))
	}
	err = stream.Read(ctx, a.query, func(r audit.Record) error {
		err := a.print(out, &r, shown == 0)
		if shown++; err == nil && a.query.Follow {
			err = out.Flush()
		}
		return err
	})
	if a.query.Follow && cmd.Context().Err() != nil {
		return out.Flush()
	}
	switch err = errors.Join(err, out.Flush()); {
	case err != nil && errors.Is(context.Cause(ctx), nats.ErrPermissionViolation):
		return fmt.Errorf("%w; use an auditor's credentials and its --inbox-prefix", context.Cause(ctx))
	case err != nil:
		return err
	case unread > 0:
		return fmt.Errorf("%d of the stream's messages could not be read, so records may be missing", unread)
	case shown == 0 && a.query.ID != "":
		return noSuchCall(a.query.ID)
	case shown == 0:
		cmd.PrintErrln("No record matches.")
	}
	return nil
}

// complete fills in the rest of the query.
func (a *auditCommand) complete(args []string, counted bool) (err error) {
	q := &a.query
	q.Tier, q.Code = manifests.Tier(a.tier), tiers.Code(a.code)
	if q.Code != "" && q.Code != tiers.Internal && q.Code.Status() == tiers.Internal.Status() {
		return fmt.Errorf("--code %.32q is no error's code; docs/protocol.md lists them, such as denied, busy and timeout", a.code)
	}
	if q.Last < 1 {
		return errors.New("--last must be at least 1")
	}
	if q.Since, err = parsePast(a.since); err != nil {
		return fmt.Errorf("--since: %w", err)
	}
	if q.Until, err = parsePast(a.until); err != nil {
		return fmt.Errorf("--until: %w", err)
	}
	if a.all || a.since != "" && !counted {
		q.Last = 0
	}
	if len(args) > 0 {
		q.ID, err = parseCallID(args[0])
		q.Last = matchesToSeek(q.ID)
	}
	return err
}

func parsePast(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{time.RFC3339Nano, time.DateTime, time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	ago, err := units.ParseDuration(text)
	if err != nil || ago < 0 {
		return time.Time{}, fmt.Errorf("%.64q is not a time; write it like 90m, 7d, 2030-01-31 or 2030-01-31T12:00:00Z", text)
	}
	return time.Now().Add(-ago), nil
}

const (
	callIDLength = 32
	// shortID is as much of an id as the table and the page show.
	shortID = 12
)

func parseCallID(text string) (string, error) {
	id := strings.ToLower(strings.TrimSpace(text))
	if len(id) < 4 || len(id) > callIDLength || strings.Trim(id, "0123456789abcdef") != "" {
		return "", fmt.Errorf("%.64q is not a call's id; give 4 to 32 hex digits from toolhost audit, or from the reply's Toolhost-Call-Id", text)
	}
	return id, nil
}

// matchesToSeek spares a long id the search of the whole trail for a second call.
func matchesToSeek(id string) int {
	if len(id) >= shortID {
		return 1
	}
	return 2
}

func noSuchCall(id string) error {
	return fmt.Errorf("the audit trail has no call %s; a record takes a moment to arrive, and old ones expire", id)
}

func (a *auditCommand) print(out io.Writer, r *audit.Record, first bool) error {
	if a.json || a.query.ID != "" {
		var text strings.Builder
		encoder := json.NewEncoder(&text)
		if encoder.SetEscapeHTML(false); !a.json {
			encoder.SetIndent("", "  ")
		}
		if err := encoder.Encode(r); err != nil {
			return err
		}
		_, err := io.WriteString(out, plaintext.EscapeJSON(text.String()))
		return err
	}
	const row = "%-23s  %-12s  %-16s  %-12s  %-7s  %9s  %s\n"
	if first {
		fmt.Fprintf(out, row, "TIME (UTC)", "ID", "TOOL", "CALLER", "TIER", "TOOK", "OUTCOME")
	}
	when := r.Time.Format("2006-01-02 15:04:05.000")
	if r.Lost != nil {
		_, err := fmt.Fprintf(out, "%s  GAP: worker %s lost %d of its records, up to %s\n",
			when, plaintext.Line(r.Worker), r.Lost.Records, r.Lost.Until.Format("15:04:05.000"))
		return err
	}
	outcome := "ok"
	if r.Error != nil {
		outcome = strings.TrimSuffix(fmt.Sprintf("%s: %.100s", r.Error.Code, r.Error.Message), ": ")
	}
	_, err := fmt.Fprintf(out, row, when, plaintext.Line(fmt.Sprintf("%.*s", shortID, r.ID)), plaintext.Line(r.Tool),
		plaintext.Line(cmp.Or(r.Caller, "-")), cmp.Or(r.Tier.String(), "-"), fmt.Sprintf("%.3fms", r.Times.Total/1000), plaintext.Line(outcome))
	return err
}
