package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/host/audit"
	"github.com/toolhost/toolhost/internal/auditstream"
	"github.com/toolhost/toolhost/internal/jsonfile"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
)

type replayCommand struct {
	client            clientFlags
	minTier           tierFlag
	changed, disclose bool
}

func newReplayCommand() *cobra.Command {
	r := &replayCommand{}
	cmd := &cobra.Command{
		Use:   "replay ID [INPUT]",
		Short: "Run a recorded call of a deterministic tool again, and compare",
		Long: `Run a call from the audit trail again on the workers, and compare its outcome
with the recorded one. It exits 1 if they differ. The tool must be deterministic.
If the record holds only the input's digest, give the same INPUT: JSON, @FILE or -.`,
		Example: `  toolhost replay 3f9c1a7e52b0
  toolhost replay 3f9c1a7e52b0 @input.json --min-tier microvm`,
		Args: cobra.RangeArgs(1, 2),
		RunE: r.run,
	}
	r.client.register(cmd.Flags())
	cmd.Flags().Var(&r.minTier, "min-tier", "run it in `TIER` or a stronger one (default the recorded tier)")
	cmd.Flags().BoolVar(&r.changed, "changed", false, "run it even though the tool's code has changed since")
	cmd.Flags().BoolVar(&r.disclose, "disclose", false, "run a confidential call as another caller, whose records may keep its data")
	return cmd
}

func (r *replayCommand) run(cmd *cobra.Command, args []string) error {
	id, err := parseCallID(args[0])
	if err != nil {
		return usageError(err)
	}
	workers, err := r.client.connect()
	if err != nil {
		return err
	}
	defer workers.conn.Close()
	record, err := r.find(cmd.Context(), workers, id)
	if err != nil {
		return err
	}
	if err := checkReplayable(record); err != nil {
		return err
	}
	input, err := recordedInput(cmd, record, args[1:])
	if err != nil {
		return err
	}
	if record.Input.Omitted == "confidential" && record.Caller != r.client.config.Caller && !r.disclose {
		return usageError(fmt.Errorf("the policy kept this call's data out of the trail, and may not do so for another caller; pass --caller %q, or --disclose", record.Caller))
	}
	tool, err := r.served(cmd.Context(), workers, record)
	if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(cmd.Context(), time.Duration(tool.TimeoutMillis)*time.Millisecond+startAllowance)
	defer cancel()
	req := client.Request{Tool: tool.Name, Version: tool.Version, Input: input, MinTier: cmp.Or(manifests.Tier(r.minTier), record.Tier)}
	var result client.Result
	err = workers.ask(ctx, func(ctx context.Context) (err error) {
		result, err = workers.Call(ctx, req)
		return err
	})
	if err != nil && (result.Tier == 0 || !isRepeatable(tiers.AsError(err).Code)) {
		return fmt.Errorf("the replay came to no outcome that can be compared: %w", err)
	}
	return compareReplay(cmd, record, result, err)
}

func (r *replayCommand) find(ctx context.Context, workers *fleet, id string) (*audit.Record, error) {
	stream, err := auditstream.New(workers.conn, r.client.config.Prefix)
	if err != nil {
		return nil, err
	}
	var found []audit.Record
	err = workers.ask(ctx, func(ctx context.Context) error {
		return stream.Read(ctx, auditstream.Query{Filter: audit.Filter{ID: id}, Last: matchesToSeek(id)}, func(record audit.Record) error {
			found = append(found, record)
			return nil
		})
	})
	switch {
	case err != nil:
		return nil, err
	case len(found) == 0:
		return nil, noSuchCall(id)
	case len(found) > 1:
		return nil, usageError(fmt.Errorf("several calls start with %s, such as %s and %s; give more digits", id, found[0].ID, found[1].ID))
	}
	return &found[0], nil
}

// isRepeatable tells the failures that follow from a tool and its input from those of the moment.
func isRepeatable(code tiers.Code) bool { return code == tiers.InvalidInput || code.Status() == 422 }

func checkReplayable(record *audit.Record) error {
	switch {
	case record.Tier == 0:
		return fmt.Errorf("call %s was refused before any tool ran, so there is nothing to replay", record.ID)
	case !record.Deterministic:
		return fmt.Errorf("tool %q was not deterministic at that call, so a replay would prove nothing; set deterministic: true in its manifest", record.Tool)
	case record.Error != nil && !isRepeatable(record.Error.Code):
		return fmt.Errorf("call %s ended in %s, which does not follow from its input, so there is nothing to compare", record.ID, string(record.Error.Code))
	case record.Error == nil && hasFileRefs(record.Result.Bytes):
		return fmt.Errorf("call %s returned its files by reference, so the record has no digest of them to compare", record.ID)
	}
	return nil
}

func hasFileRefs(result []byte) bool {
	var parsed struct{ Files []struct{ Name, Ref string } }
	return json.Unmarshal(result, &parsed) == nil && len(parsed.Files) > 0 && parsed.Files[0].Name != "" && parsed.Files[0].Ref != ""
}

func recordedInput(cmd *cobra.Command, record *audit.Record, given []string) ([]byte, error) {
	if len(given) == 0 {
		if record.Input.Omitted != "" {
			return nil, usageError(fmt.Errorf("the record holds only the digest of its input (%s); give the input after the id", record.Input.Omitted))
		}
		return record.Input.Bytes, nil
	}
	input, err := readInput(cmd, given[0], 2*jsonfile.DefaultCeiling)
	if err != nil {
		return nil, err
	}
	// An editor may have added a last newline.
	for _, input := range [][]byte{input, bytes.TrimRight(input, "\r\n")} {
		if digestOf(input) == record.Input.SHA256 {
			return input, nil
		}
	}
	return nil, usageError(fmt.Errorf("that is not the recorded input, byte for byte: it had %d bytes and the SHA-256 %s", record.Input.Size, record.Input.SHA256))
}

func digestOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// served returns the tool as the workers now have it, if calling that would be a replay.
func (r *replayCommand) served(ctx context.Context, workers *fleet, record *audit.Record) (*client.Tool, error) {
	tools, err := workers.list(ctx, connectTimeout)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(tools, func(t client.Tool) bool { return t.Name == record.Tool })
	switch {
	case i < 0:
		return nil, fmt.Errorf("the workers no longer list %q for this caller", record.Tool)
	case tools[i].OpenWorld:
		return nil, fmt.Errorf("tool %q can now reach a network, so a replay could have effects", record.Tool)
	case tools[i].Digest != record.Digest && !r.changed:
		return nil, fmt.Errorf("the call ran %s of %q, and the workers now serve %s; roll back, or pass --changed to compare the two",
			record.Digest, record.Tool, tools[i].Digest)
	}
	return &tools[i], nil
}

// compareReplay goes by the result's bytes or the error's code. It shows fuel too, which can differ after a fault or a change of code.
func compareReplay(cmd *cobra.Command, record *audit.Record, result client.Result, failure error) error {
	var before string
	var recorded []byte
	if record.Error != nil {
		before, recorded = string(record.Error.Code), []byte(record.Error.Message)
	} else {
		before, recorded = "result sha256:"+record.Result.SHA256, record.Result.Bytes
	}
	after, replayed := "result sha256:"+digestOf(result.Output), result.Output
	if failure != nil {
		failed := tiers.AsError(failure)
		after, replayed = string(failed.Code), []byte(failed.Message)
	}
	out := cmd.OutOrStdout()
	fmt.Fprintf(out, "recorded  %-7s  fuel %-10d  %s\n", record.Tier, record.Fuel, plaintext.Line(before))
	fmt.Fprintf(out, "replayed  %-7s  fuel %-10d  %s\n", result.Tier, result.Fuel, plaintext.Line(after))
	if before == after {
		_, err := fmt.Fprintln(out, "same")
		return err
	}
	fmt.Fprintln(out, "different")
	if len(recorded) > 0 {
		same := 0
		for same < min(len(recorded), len(replayed)) && recorded[same] == replayed[same] {
			same++
		}
		from := max(0, same-40)
		fmt.Fprintf(out, "from byte %d:\n- %s\n+ %s\n", from,
			plaintext.Line(fmt.Sprintf("%.160s", recorded[from:])), plaintext.Line(fmt.Sprintf("%.160s", replayed[from:])))
	}
	return errReported
}
