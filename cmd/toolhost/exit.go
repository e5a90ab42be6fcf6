package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/plaintext"
)

const (
	exitFailure = 1 // a call or a check failed
	exitUsage   = 2 // wrong usage or a bad manifest
)

// errReported fails a command that has already said why.
var errReported = errors.New("failed")

type usageFault struct{ error }

func (f usageFault) Unwrap() error { return f.error }

// usageError marks err, if not nil, as wrong usage or a bad manifest.
func usageError(err error) error {
	if err == nil {
		return nil
	}
	return usageFault{err}
}

// execute runs a command line, prints its error and returns the exit status.
func execute(ctx context.Context, root *cobra.Command, args []string) int {
	// Cobra's own errors are untyped, but they all come before RunE.
	started := false
	noteStart(root, &started)
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(root.ErrOrStderr(), "toolhost:", printable(strings.TrimSpace(err.Error())))
	}
	if !started {
		fmt.Fprintf(root.ErrOrStderr(), "Usage: %s\nRun '%s --help' for more.\n", cmd.UseLine(), cmd.CommandPath())
		return exitUsage
	}
	if _, ok := errors.AsType[usageFault](err); ok {
		return exitUsage
	}
	return exitFailure
}

func noteStart(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	for _, child := range cmd.Commands() {
		noteStart(child, started)
	}
}

// printable keeps the lines and tabs of text that a tool may have written, and nothing that could drive a terminal.
func printable(text string) string {
	lines := strings.Split(strings.ReplaceAll(text, "\r\n", "\n"), "\n")
	for i, line := range lines {
		cells := strings.Split(line, "\t")
		for j, cell := range cells {
			cells[j] = plaintext.Line(cell)
		}
		lines[i] = strings.Join(cells, "\t")
	}
	return strings.Join(lines, "\n")
}
