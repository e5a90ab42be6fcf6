package main

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/tooltest"
	"github.com/toolhost/toolhost/manifests"
)

type testCommand struct {
	*globals
	host           hostFlags
	allTiers, json bool
	tiers          []string
	only           string
}

func newTestCommand(g *globals) *cobra.Command {
	t := &testCommand{globals: g}
	cmd := &cobra.Command{
		Use:   "test DIR",
		Short: "Run the cases in each tool's tests.yaml, and suggest limits",
		Long: `Build each tool in DIR if it is stale, and run the cases in its tests.yaml:

  toolhost: 1
  cases:
    - name: two words
      input: {text: a b}
      includes: {words: 2}    # or output: the whole result, or error: its code

It reports each case's fuel and memory, and suggests limits. A tool's requests get
the case's canned replies, and never reach a network. It takes the manifests'
word, so it is for your own tools.`,
		Example: `  toolhost test examples/wordcount
  toolhost test examples --all-tiers`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return t.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&t.allTiers, "all-tiers", false, "run the cases in every stronger tier too, and fail if this machine lacks one")
	flags.StringSliceVar(&t.tiers, "tiers", nil, "run the cases in these `TIERS`, such as wasm,gvisor")
	flags.StringVar(&t.only, "run", "", "run only the cases whose names match `REGEXP`")
	flags.BoolVar(&t.json, "json", false, `print [{"tool", "outcomes", "untested", "suggested_limits"}]`)
	cmd.MarkFlagsMutuallyExclusive("all-tiers", "tiers")
	t.host.register(flags)
	return cmd
}

func (t *testCommand) run(cmd *cobra.Command, dir string) error {
	levels, err := t.levels()
	if err != nil {
		return usageError(err)
	}
	only, err := regexp.Compile(t.only)
	if err != nil {
		return usageError(fmt.Errorf("--run: %w", err))
	}
	folders, err := manifests.Find(dir)
	if err != nil {
		return usageError(err)
	}
	logger := t.logger(cmd, slog.LevelError)
	t.host.config.TrustManifests = true
	if len(levels) > 0 && levels[0] > manifests.Wasm {
		t.host.config.MinTier = levels[0] // so that no tool is even compiled in a weaker one
	}
	h, closeHost, err := t.host.open(t.globals, logger)
	if err != nil {
		return err
	}
	defer closeHost()

	reports, failed := []tooltest.Report{}, 0
	var faults error
	for _, folder := range folders {
		cases, err := tooltest.Read(folder)
		if errors.Is(err, tooltest.ErrNoCases) {
			fmt.Fprintln(cmd.ErrOrStderr(), printable(folder)+": no tests.yaml")
			continue
		}
		cases = slices.DeleteFunc(cases, func(c tooltest.Case) bool { return !only.MatchString(c.Name) })
		if err != nil || len(cases) == 0 {
			faults = errors.Join(faults, usageError(err))
			continue
		}
		m, err := loadForTest(cmd, h, folder, logger)
		if err == nil {
			report := tooltest.Run(cmd.Context(), h, m, cases, levels)
			if reports = append(reports, report); !report.Passed() {
				failed++
			}
			if !t.json {
				err = report.Write(cmd.OutOrStdout(), t.verbose)
			}
		}
		if cmd.Context().Err() != nil {
			return cmd.Context().Err()
		}
		faults = errors.Join(faults, err)
	}
	if t.json {
		faults = errors.Join(faults, printJSON(cmd, reports))
	}
	switch {
	case failed > 0:
		return errors.Join(faults, fmt.Errorf("%d of %d tools did not pass", failed, len(reports)))
	case faults == nil && len(reports) == 0 && t.only != "":
		return usageError(fmt.Errorf("no case's name matches --run %q", t.only))
	case faults == nil && len(reports) == 0:
		return usageError(errors.New("there is nothing to test; put a tests.yaml beside tool.yaml, as toolhost test --help shows"))
	}
	return faults
}

// levels returns the tiers that were asked for, weakest first.
func (t *testCommand) levels() (levels []manifests.Tier, _ error) {
	if t.allTiers {
		return []manifests.Tier{manifests.Process, manifests.Wasm, manifests.GVisor, manifests.MicroVM}, nil
	}
	for _, name := range t.tiers {
		level, err := manifests.ParseTier(name)
		if err != nil {
			return nil, fmt.Errorf("--tiers: %w", err)
		}
		levels = append(levels, level)
	}
	slices.Sort(levels)
	return levels, nil
}

func loadForTest(cmd *cobra.Command, h *host.Host, folder string, logger *slog.Logger) (*manifests.Manifest, error) {
	m, err := manifests.Read(folder)
	if err != nil {
		return nil, usageError(err)
	}
	if err := buildIfStale(cmd.Context(), m, logger); err != nil {
		return nil, err
	}
	return m, usageError(h.Load(cmd.Context(), folder))
}
