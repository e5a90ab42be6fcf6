package main

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/worker/mcp"
)

const rootExample = `  toolhost run examples/wordcount '{"text":"to be or not to be"}'
  toolhost test examples/wordcount
  toolhost mcp examples --dev`

// commandGroups head the list of commands. One that is in none is listed last.
var commandGroups = []struct{ title, commands string }{
	{"Use tools", "run dev mcp list call job file"},
	{"Write tools", "new build test"},
	{"Review tools", "imports explain review approve revoke keygen"},
	{"Run a fleet", "serve publish versions rollback disable enable audit replay"},
	{"Set up a machine", "setup doctor verify driver"},
}

// addHelp gives root its examples, its groups of commands and its shell completions. All other commands must be there already.
func addHelp(root *cobra.Command) {
	root.Example = rootExample
	for _, group := range commandGroups {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title + ":"})
		for _, cmd := range root.Commands() {
			if slices.Contains(strings.Fields(group.commands), cmd.Name()) {
				cmd.GroupID = group.title
			}
		}
	}
	addCompletions(root)
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	shellExamples := map[string]string{
		"bash":       "  toolhost completion bash > ~/.local/share/bash-completion/completions/toolhost",
		"zsh":        `  toolhost completion zsh > "${fpath[1]}/_toolhost"`,
		"fish":       "  toolhost completion fish > ~/.config/fish/completions/toolhost.fish",
		"powershell": "  toolhost completion powershell | Out-String | Invoke-Expression",
	}
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Example = "  toolhost help run"
		case "completion":
			cmd.Short, cmd.Example = "Print the script that completes these commands in a shell", shellExamples["bash"]+"\n"+shellExamples["zsh"]
			// A command that cannot run would answer an unknown shell with its help, on stdout and with status 0.
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
			for _, shell := range cmd.Commands() {
				shell.Example = shellExamples[shell.Name()]
			}
		}
	}
}

// flagChoices are the values of each flag that has only a few, in every command or in the one named.
var flagChoices = map[string][]string{
	"engine":     {"wasmtime", "wazero"},
	"vmm":        {"firecracker", "qemu"},
	"min-tier":   {"wasm", "gvisor", "microvm"},
	"tiers":      {"wasm", "gvisor", "microvm"},
	"audit":      {"on", "strict", "off"},
	"log-format": {"text", "json"},

	"list format":   mcp.Formats(),
	"review format": {"text", "markdown", "json"},
}

// addCompletions goes by the words that --help shows, such as DIR and FILE, so a new command needs nothing more.
func addCompletions(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if _, has := cmd.GetFlagCompletionFunc(flag.Name); has || flag.NoOptDefVal != "" {
			return
		}
		placeholder, _ := pflag.UnquoteUsage(flag)
		choices := slices.Concat(flagChoices[flag.Name], flagChoices[cmd.Name()+" "+flag.Name])
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(choices, directiveFor(placeholder))) // the flag exists, and has none
	})
	if cmd.ValidArgsFunction == nil && cmd.ValidArgs == nil && !cmd.HasSubCommands() {
		placeholders := strings.Fields(cmd.Use)[1:]
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			switch {
			case len(args) >= len(placeholders):
				return nil, cobra.ShellCompDirectiveNoFileComp
			case placeholders[len(args)] == "NAME" && cmd.Flags().Lookup("caller") != nil:
				return servedTools(cmd), cobra.ShellCompDirectiveNoFileComp
			default:
				return nil, directiveFor(placeholders[len(args)])
			}
		}
	}
	for _, child := range cmd.Commands() {
		addCompletions(child)
	}
}

func directiveFor(placeholder string) cobra.ShellCompDirective {
	switch strings.Trim(placeholder, "[].|") {
	case "DIR":
		return cobra.ShellCompDirectiveFilterDirs
	case "FILE", "PATH", "MODULE", "SOCKET":
		return cobra.ShellCompDirectiveDefault
	default:
		return cobra.ShellCompDirectiveNoFileComp
	}
}

// servedTools asks the fleet that the flags typed so far name. A shell can show no error, so one gives no names.
func servedTools(cmd *cobra.Command) (names []string) {
	var flags clientFlags
	copied := &pflag.FlagSet{}
	flags.register(copied)
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		_ = copied.Set(flag.Name, flag.Value.String()) // the others have no bearing on the list
	})
	workers, err := flags.connect()
	if err != nil {
		return nil
	}
	defer workers.conn.Close()
	tools, _ := workers.list(cmd.Context(), 2*time.Second)
	for _, t := range tools {
		summary, _, _ := strings.Cut(strings.Join(strings.Fields(t.Description), " "), ". ")
		names = append(names, cobra.CompletionWithDesc(plaintext.Line(t.Name), plaintext.Line(summary)))
	}
	return names
}
