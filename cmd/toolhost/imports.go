package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/imports"
	"github.com/toolhost/toolhost/internal/changes"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/internal/review"
	"github.com/toolhost/toolhost/internal/toolfolder"
	"github.com/toolhost/toolhost/internal/wasmfile"
	"github.com/toolhost/toolhost/internal/yamlfile"
	"github.com/toolhost/toolhost/manifests"
)

// An importRow is one function of the surface, or one import that is outside it.
type importRow struct {
	Module    string `json:"module"`
	Name      string `json:"name"`
	Signature string `json:"signature"`
	Kind      string `json:"kind"`
	Grant     string `json:"grant"`
	Reason    string `json:"reason"`
}

const forbidden = "FORBIDDEN"

func newImportsCommand() *cobra.Command {
	var asJSON bool
	var policyFile fileName
	cmd := &cobra.Command{
		Use:   "imports [MODULE [NEW]]",
		Short: "List what a Wasm guest can import, what one module does, or how two differ",
		Long: `With no argument, print everything that a Wasm guest can import. With a module,
or a tool's folder, print what it uses of that, and exit 1 if it imports
anything else. With two, print how their imports differ, and exit 1 if they do.`,
		Example: `  toolhost imports
  toolhost imports examples/wordcount/wordcount.wasm
  toolhost imports old.wasm new.wasm`,
		Args: cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			operator, err := policy.Read(string(policyFile))
			if err != nil {
				return usageError(err)
			}
			lists := make([][]importRow, max(len(args), 1))
			for _, f := range imports.Table() {
				lists[0] = append(lists[0], rowOf(f))
			}
			for i, path := range args {
				if lists[i], err = moduleImports(path, operator.Ceilings); err != nil {
					return usageError(err)
				}
			}
			if len(lists) == 2 {
				return diffImports(cmd.OutOrStdout(), lists[0], lists[1], asJSON)
			}
			return listImports(cmd.OutOrStdout(), lists[0], asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().Var(&policyFile, "policy", "take the ceiling on a module's size from the policy in `FILE`")
	return cmd
}

func rowOf(f imports.Func) importRow {
	return importRow{f.Module, f.Name, f.Signature(), string(f.Kind), f.Grant, f.Reason}
}

func readModule(path string, ceilings policy.Ceilings) ([]byte, error) {
	if toolfolder.IsTool(path) {
		tool, err := ceilings.Reader().ReadTool(path)
		if err != nil {
			return nil, err
		}
		if tool.Module == nil {
			return nil, fmt.Errorf("%s is not a Wasm tool, so it has no imports", path)
		}
		return tool.Module, nil
	}
	binary, err := yamlfile.ReadFile(os.OpenFile, path, cmp.Or(ceilings.Module, manifests.DefaultMaxModule))
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w; name a .wasm file or a tool's folder", path, yamlfile.Cause(err))
	}
	return binary, nil
}

func moduleImports(path string, ceilings policy.Ceilings) ([]importRow, error) {
	binary, err := readModule(path, ceilings)
	if err != nil {
		return nil, err
	}
	module, err := wasmfile.Parse(binary)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	rows, seen := []importRow{}, map[importRow]bool{}
	for _, imp := range module.Imports {
		f, err := review.CheckImport(imp)
		row := rowOf(f)
		if err != nil {
			row = importRow{Module: imp.Module, Name: imp.Name, Kind: forbidden, Reason: err.Error()}
		}
		if !seen[row] {
			rows, seen[row] = append(rows, row), true
		}
	}
	slices.SortStableFunc(rows, func(a, b importRow) int { return cmp.Or(cmp.Compare(a.Module, b.Module), cmp.Compare(a.Name, b.Name)) })
	return rows, nil
}

func listImports(w io.Writer, rows []importRow, asJSON bool) (err error) {
	if asJSON {
		err = plaintext.JSON(w, rows)
	} else {
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "IMPORT\tANSWER\tGRANT\tWHY")
		for _, row := range rows {
			name := plaintext.Line(fmt.Sprintf("%.100s", row.Module+"."+row.Name))
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", name, row.Kind, cmp.Or(row.Grant, "none"), plaintext.Line(row.Reason))
		}
		err = table.Flush()
	}
	if i := slices.IndexFunc(rows, func(row importRow) bool { return row.Kind == forbidden }); err == nil && i >= 0 {
		return errors.New(plaintext.Line(rows[i].Reason))
	}
	return err
}

func diffImports(w io.Writer, before, after []importRow, asJSON bool) error {
	names := func(rows []importRow) (names []string) {
		for _, row := range rows {
			name := row.Module + "." + row.Name
			if row.Kind == forbidden {
				name += ", which no worker will load"
			}
			names = append(names, name)
		}
		return names
	}
	diff := changes.List{}
	diff.Imports(names(before), names(after))
	var err error
	if asJSON {
		err = plaintext.JSON(w, diff)
	} else {
		var out strings.Builder
		for _, change := range diff {
			fmt.Fprintf(&out, "%s: %s\n", change.Effect, change.Text)
		}
		_, err = io.WriteString(w, cmp.Or(out.String(), "The modules have the same imports.\n"))
	}
	if err == nil && len(diff) > 0 {
		return errReported
	}
	return err
}
