package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/scaffold"
)

func newNewCommand() *cobra.Command {
	var language string
	cmd := &cobra.Command{
		Use:   "new NAME",
		Short: "Start a tool in Go, Rust, C, JavaScript, TypeScript or Python",
		Long: `Make the folder NAME with a working tool, its tests and a copy of the SDK.
NAME may be a path, whose last part names the tool. Nothing is overwritten.`,
		Example: `  toolhost new greet --lang js
  toolhost new tools/greet --lang rust`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := filepath.Clean(args[0])
			absolute, err := filepath.Abs(dir)
			if err != nil {
				return err
			}
			if args[0] == "" {
				return usageError(errors.New("NAME is empty; give the new tool a name"))
			}
			files, err := scaffold.Files(filepath.Base(absolute), language)
			if err != nil {
				return usageError(err)
			}
			if err := scaffold.Write(dir, files); errors.Is(err, fs.ErrExist) {
				return usageError(err)
			} else if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), dir)
			printNextSteps(cmd, dir, files["main.py"] != nil)
			return nil
		},
	}
	cmd.Flags().StringVar(&language, "lang", "go", "write it in `LANGUAGE`: "+strings.Join(scaffold.Languages(), ", "))
	_ = cmd.RegisterFlagCompletionFunc("lang", cobra.FixedCompletions(scaffold.Languages(), cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func printNextSteps(cmd *cobra.Command, dir string, native bool) {
	if strings.HasPrefix(dir, "-") {
		dir = "./" + dir
	}
	if strings.ContainsAny(dir, " \t\n'\"$`&;|<>()*?[]#~!") {
		dir = "'" + strings.ReplaceAll(dir, "'", `'\''`) + "'"
	}
	cmd.PrintErrf("Try it:\n  toolhost run %s '{\"name\":\"Ada\"}'\n  toolhost test %[1]s\n", dir)
	if native {
		cmd.PrintErrln("Python runs in a sandbox, which needs Linux, root and `toolhost setup`.")
	}
}
