package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/yamlfile"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
)

const inputHelp = `INPUT is JSON, @FILE, or - for stdin. With none, the input is {}.`

// callFlags shape the one call that run and call make.
type callFlags struct {
	minTier tierFlag
	timeout time.Duration
	json    bool
	watch   bool
	files   fileFlags
}

func (f *callFlags) register(flags *pflag.FlagSet) {
	flags.Var(&f.minTier, "min-tier", "run the tool in `TIER` or a stronger one: wasm, gvisor or microvm")
	flags.DurationVar(&f.timeout, "timeout", 0, "give up after `TIME` (default the tool's own limit)")
	flags.BoolVar(&f.json, "json", false, `print {"result" or "error", "tier", "fuel"}`)
	flags.BoolVar(&f.watch, "watch", false, "show the tool's progress and log on stderr as it runs")
	f.files.register(flags)
}

// request builds the call from the arguments that follow the tool. An input
// well past ceiling is refused here, without reading it to its end.
func (f *callFlags) request(cmd *cobra.Command, tool string, args []string, ceiling int64, files fileCeiling) (req client.Request, err error) {
	req = client.Request{Tool: tool, MinTier: manifests.Tier(f.minTier)}
	if f.watch {
		req.Watch = showEvents(cmd)
	}
	if f.timeout < 0 {
		return req, usageError(fmt.Errorf("--timeout %v leaves no time", f.timeout))
	}
	if len(args) > 0 {
		req.Input, err = readInput(cmd, args[0], ceiling)
	}
	if err == nil {
		req.Input, err = f.files.attach(cmd, req.Input, files)
	}
	return req, err
}

func readInput(cmd *cobra.Command, arg string, ceiling int64) ([]byte, error) {
	name, isFile := strings.CutPrefix(arg, "@")
	if !isFile && arg != "-" {
		return []byte(arg), nil
	}
	limit := 2*min(ceiling, 1<<60) + 2 // UTF-16 takes up to twice the bytes, and its mark
	data, err := readInterruptibly(cmd, name, limit+1)
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, tiers.Errorf(tiers.TooLarge, "the input is larger than the ceiling of %s; send less", units.Size(ceiling))
	}
	data, err = yamlfile.Decode(name, data)
	return data, usageError(err)
}

// readInterruptibly reads a file, or - for stdin. A pipe can block for ever, and must not outlast an interrupt.
func readInterruptibly(cmd *cobra.Command, name string, limit int64) ([]byte, error) {
	var data []byte
	read := make(chan error, 1)
	go func() {
		var err error
		data, err = readAtMost(cmd.InOrStdin(), name, limit)
		read <- err
	}()
	select {
	case <-cmd.Context().Done():
		return nil, tiers.AsError(cmd.Context().Err())
	case err := <-read:
		if err != nil {
			return nil, usageError(fmt.Errorf("cannot read the input: %w", err))
		}
		return data, nil
	}
}

func readAtMost(stdin io.Reader, name string, limit int64) ([]byte, error) {
	if name == "-" {
		return io.ReadAll(io.LimitReader(stdin, limit))
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}

func (f *callFlags) call(ctx context.Context, c *client.Client, req client.Request) (client.Result, error) {
	if f.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.timeout)
		defer cancel()
	}
	return c.Call(ctx, req)
}

// print writes the outcome of the call, and returns the command's error. One
// that is not a call's failure is returned as it is.
func (f *callFlags) print(cmd *cobra.Command, result client.Result, err error) error {
	failure, failed := err.(*tiers.Error) //nolint:errorlint // a wrapped one has more to say
	if err != nil && (!failed || !f.json) {
		return err
	}
	var unsaved error
	if !failed {
		result.Output, unsaved = f.files.save(result.Output)
	}
	if !f.json {
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s\n", bytes.TrimSuffix(result.Output, []byte("\n")))
		return errors.Join(err, unsaved)
	}
	err = printJSON(cmd, struct {
		Result   json.RawMessage `json:"result,omitempty"`
		Error    *tiers.Error    `json:"error,omitempty"`
		Tier     manifests.Tier  `json:"tier"`
		Fuel     uint64          `json:"fuel"`
		Emulated bool            `json:"emulated,omitempty"`
	}{result.Output, failure, result.Tier, result.Fuel, result.Emulated})
	if err == nil && failed {
		return errReported
	}
	return errors.Join(err, unsaved)
}

func printJSON(cmd *cobra.Command, value any) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
