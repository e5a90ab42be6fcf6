package main

import (
	"bytes"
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
			found, rest, err := newRootCommand().Find(args)
			if err == nil {
				err = found.ParseFlags(rest)
			}
			for _, validate := range []func() error{
				func() error { return found.ValidateArgs(found.Flags().Args()) }, found.ValidateRequiredFlags, found.ValidateFlagGroups,
			} {
				if err == nil {
					err = validate()
				}
			}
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
	for _, c := range []struct {
		args   string
		status int
		want   string
	}{
		{"completion bash", 0, "complete -o default -F __start_toolhost toolhost"},
		{"completion zsh", 0, "#compdef toolhost"},
		{"completion fish", 0, "complete -c toolhost"},
		{"completion powershell", 0, "Register-ArgumentCompleter"},
		{"completion tcsh", 2, `unknown command "tcsh"`},
		{"__complete mc", 0, "mcp\t"},
		{"__complete test ", 0, "ShellCompDirectiveFilterDirs"},
		{"__complete run dir ", 0, "ShellCompDirectiveNoFileComp"},
		{"__complete imports ", 0, "ShellCompDirectiveDefault"},
		{"__complete serve --policy ", 0, "ShellCompDirectiveDefault"},
		{"__complete run --min-tier ", 0, "wasm\ngvisor\nmicrovm\n"},
		{"__complete list --format ", 0, "anthropic\n"},
	} {
		var out bytes.Buffer
		root := newRootCommand()
		root.SetOut(&out)
		root.SetErr(&out)
		if status := execute(t.Context(), root, strings.Split(c.args, " ")); status != c.status || !strings.Contains(out.String(), c.want) {
			t.Errorf("%q: status %d, want %d and %q in:\n%.500s", c.args, status, c.status, c.want, &out)
		}
	}
}
