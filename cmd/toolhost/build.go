package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/build"
	"github.com/toolhost/toolhost/internal/schema"
	"github.com/toolhost/toolhost/manifests"
)

func newBuildCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "build DIR",
		Short: "Compile tools to WebAssembly, and install Python tools' packages",
		Long: `Compile each tool in DIR to the module that its manifest names, and print its
digest and path. The language is Go if the folder has a .go file, and otherwise
that of its main.c, main.rs, main.js or main.ts. For a Python tool, install its
requirements.txt in a sandbox. No part of a tool runs. The same source and
compiler give the same digest in any folder.`,
		Example: `  toolhost build examples/wordcount
  toolhost build examples`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dirs, err := manifests.Find(args[0])
			if err != nil {
				return usageError(err)
			}
			var faults []error
			for _, dir := range dirs {
				if faults = append(faults, buildTool(cmd, dir)); cmd.Context().Err() != nil {
					break
				}
			}
			return errors.Join(faults...)
		},
	}
}

func buildTool(cmd *cobra.Command, dir string) error {
	m, err := manifests.Read(dir)
	if err != nil {
		return usageError(err)
	}
	if m.Run.Plugin != "" {
		return buildPlugin(cmd, m)
	}
	if m.Run.Wasm == "" {
		return buildCommand(cmd, m)
	}
	module := filepath.Join(dir, m.Run.Wasm)
	if err := build.Build(cmd.Context(), m); errors.Is(err, build.ErrNoSource) {
		if _, missing := os.Stat(module); missing != nil {
			return usageError(fmt.Errorf("%w, and no %q; add Go files, a main.c, main.rs, main.js or main.ts, or a module built with another compiler", err, m.Run.Wasm))
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "%s: no source, so its module is used as it is\n", dir)
	} else if err != nil {
		return err
	}
	tool, err := manifests.ReadTool(dir)
	if err != nil {
		return usageError(err)
	}
	if _, err := schema.Compile(tool.InputSchema); err != nil {
		return usageError(fmt.Errorf("%s: input_schema: %w", m.Path, err))
	}
	if _, err := schema.Compile(tool.OutputSchema); err != nil {
		return usageError(fmt.Errorf("%s: output_schema: %w", m.Path, err))
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s  %s\n", tool.Digest, module)
	return nil
}
