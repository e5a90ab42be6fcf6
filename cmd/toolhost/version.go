package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/tiers/wasm"
)

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print this build's version, platform and Wasm engines",
		Example: "  toolhost version",
		Args:    cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintf(cmd.OutOrStdout(), "toolhost %s\nbuilt with %s for %s/%s\nWasm engines: %s\n",
				version(), runtime.Version(), runtime.GOOS, runtime.GOARCH, strings.Join(wasm.Engines(), ", "))
		},
	}
}

// version is the tag or the commit that the go command stamped the program with.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
