package main

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var shellWord = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)

// exampleArgs returns the arguments that a line of shell gives to toolhost, or nil.
func exampleArgs(line string) []string {
	words := shellWord.FindAllString(line, -1)
	start := slices.Index(words, "toolhost")
	if start < 0 || strings.HasPrefix(words[0], "#") {
		return nil
	}
	args := []string{}
	for _, word := range words[start+1:] {
		if strings.ContainsAny(word[:1], "|<>&#;") {
			break
		}
		args = append(args, strings.Trim(word, `'"`))
	}
	return args
}

// parse checks a command line without running it.
func parse(args []string) (*cobra.Command, error) {
	found, rest, err := newRootCommand().Find(args)
	if err == nil {
		err = found.ParseFlags(rest)
	}
	if err != nil {
		return found, err
	}
	return found, errors.Join(found.ValidateArgs(found.Flags().Args()), found.ValidateRequiredFlags(), found.ValidateFlagGroups())
}

// test/docs runs the manual's other blocks.
func TestCommandsThatTheManualCannotRunParse(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	checked := 0
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range regexp.MustCompile("(?s)```shell\n.*?```").FindAllString(string(text), -1) {
			for line := range strings.Lines(block) {
				if args := exampleArgs(line); args != nil && !strings.Contains(line, "groupadd") {
					checked++
					if _, err := parse(args); err != nil {
						t.Errorf("%s: %q: %v", page, line, err)
					}
				}
			}
		}
	}
	if checked == 0 {
		t.Error("no command was found")
	}
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	var check func(cmd *cobra.Command)
	check = func(cmd *cobra.Command) {
		if cmd.Hidden {
			return
		}
		path, shown := cmd.CommandPath(), false
		for line := range strings.Lines(strings.ReplaceAll(cmd.Example, "\\\n", " ")) {
			args := exampleArgs(line)
			if args == nil {
				continue
			}
			found, err := parse(args)
			if err != nil {
				t.Errorf("%s: the example %q: %v", path, strings.TrimSpace(line), err)
			}
			shown = shown || strings.HasPrefix(found.CommandPath()+" ", path+" ")
		}
		if !shown || cmd.Short == "" {
			t.Errorf("%s needs a Short, and an Example that uses it", path)
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if flag.Usage == "" && !flag.Hidden {
				t.Errorf("%s: --%s has no help", path, flag.Name)
			}
		})
		for _, child := range cmd.Commands() {
			check(child)
		}
	}
	check(newRootCommand())
}

func TestCompletions(t *testing.T) {
	t.Parallel()
	// The last line of an answer to __complete is its directive: 0 for files, 4 for none, 16 for folders.
	for args, want := range map[string]string{
		"completion bash":             "-F __start_toolhost toolhost",
		"completion zsh":              "#compdef toolhost",
		"completion fish":             "complete -c toolhost",
		"completion powershell":       "Register-ArgumentCompleter",
		"__complete mc":               "^mcp\t",
		"__complete test ":            "^:16\n$",
		"__complete run dir ":         "^:4\n$",
		"__complete imports ":         "^:0\n$",
		"__complete serve --policy ":  "^:0\n$",
		"__complete run --min-tier ":  "^wasm\ngvisor\nmicrovm\n:4",
		"__complete list --format ":   "anthropic\n",
		"__complete review --format ": "markdown\n",
	} {
		launch(t, nil, strings.Split(args, " ")...).exits(0, want, "")
	}
	launch(t, nil, "completion", "tcsh").exits(2, "^$", `unknown command "tcsh"`)
}
