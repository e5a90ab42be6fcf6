package main

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/internal/jsonfile"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
)

// fleetCallFlags shape a call or a job that goes to a fleet.
type fleetCallFlags struct {
	callFlags
	version, key string
	fileRefs     bool
	maxSize      sizeFlag
}

func (f *fleetCallFlags) register(flags *pflag.FlagSet) {
	f.callFlags.register(flags)
	flags.StringVar(&f.version, "version", "", "fail unless the tool is at `VERSION`")
	flags.StringVar(&f.key, "idempotency-key", "", "run the tool at most once for `KEY`, and answer a repeat with the first outcome")
	flags.BoolVar(&f.fileRefs, "file-refs", false, "leave the result's files in the object store, and give their references")
	registerMaxSize(flags, &f.maxSize)
}

func registerMaxSize(flags *pflag.FlagSet, size *sizeFlag) {
	*size = jsonfile.DefaultCeiling
	flags.Var(size, "max-size", "read at most `SIZE` to send; the workers have ceilings of their own")
}

func (f *fleetCallFlags) request(cmd *cobra.Command, tool string, args []string) (req client.Request, err error) {
	switch {
	case f.key == "" && cmd.Flags().Changed("idempotency-key"): // an unset variable must not pass for no key
		return req, usageError(errors.New("--idempotency-key is empty; give a key, or leave the flag out"))
	case f.fileRefs && f.files.out != "":
		return req, usageError(errors.New("--file-refs leaves the files in the store, and --out saves them here; choose one"))
	}
	req, err = f.callFlags.request(cmd, tool, args, int64(f.maxSize), fileCeiling{int64(f.maxSize), "send smaller ones, or raise --max-size"})
	req.Version, req.IdempotencyKey, req.FileRefs = f.version, f.key, f.fileRefs
	return req, err
}

// registerSome gives a command only the named flags of a group.
func registerSome(flags *pflag.FlagSet, register func(*pflag.FlagSet), names ...string) {
	all := &pflag.FlagSet{}
	register(all)
	for _, name := range names {
		flags.AddFlag(all.Lookup(name))
	}
}

// showEvents returns a watcher that writes a line to stderr for each event.
func showEvents(cmd *cobra.Command) func(tiers.Event) {
	return func(e tiers.Event) {
		p := e.Progress
		if p == nil {
			fmt.Fprintln(cmd.ErrOrStderr(), printable(e.Log))
			return
		}
		line := "progress " + strconv.FormatFloat(p.Done, 'f', -1, 64)
		if p.Total > 0 {
			line += "/" + strconv.FormatFloat(p.Total, 'f', -1, 64)
		}
		if p.Message != "" {
			line += " " + plaintext.Line(p.Message)
		}
		fmt.Fprintln(cmd.ErrOrStderr(), line)
	}
}
