//go:build linux

package main

import (
	"strings"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

var (
	// callers is how many calls each tier has in flight.
	callers = map[manifests.Tier]int{manifests.Process: 1, manifests.Wasm: 4, manifests.GVisor: 2, manifests.MicroVM: 1}
	// moment is about how long a call takes to start. Calls that are cut short end then, so some do in mid-start.
	moment = map[manifests.Tier]time.Duration{
		manifests.Process: 200 * time.Millisecond, manifests.Wasm: 20 * time.Millisecond,
		manifests.GVisor: 400 * time.Millisecond, manifests.MicroVM: 2 * time.Second,
	}
)

// A kind is a call, and the error or else the output that it must get. Both take a text that is the call's own.
type kind struct {
	tool   string
	input  func(text string) any
	output func(text string) string
	want   tiers.Code
}

func (k kind) deadline(tier manifests.Tier) time.Duration {
	if k.want == tiers.Timeout {
		return moment[tier]
	}
	return patience
}

func kindsOn(tier manifests.Tier) []kind {
	switch tier {
	case manifests.Process:
		return pluginKinds
	case manifests.Wasm:
		return moduleKinds
	default:
		return append(moduleKinds[:len(moduleKinds):len(moduleKinds)], shellKinds...)
	}
}

// told is a call of a tool that does as it is told. The 1 in its answer counts the calls that it has seen.
func told(tool, do string, want tiers.Code) kind {
	return kind{
		tool:   tool,
		input:  func(text string) any { return map[string]string{"do": do, "text": text} },
		output: func(text string) string { return `"1 ` + text + `"` },
		want:   want,
	}
}

func fixed(tool string, input any, want tiers.Code) kind {
	return kind{tool: tool, input: func(string) any { return input }, want: want}
}

func script(source string, want tiers.Code) kind {
	return kind{
		tool:   "shell",
		input:  func(text string) any { return map[string]string{"script": "text=" + text + "\n" + source} },
		output: func(text string) string { return `"` + text + "\"\n" },
		want:   want,
	}
}

func nested(depth int) (value any) {
	for range depth {
		value = []any{value}
	}
	return value
}

var moduleKinds = []kind{
	told("module", "echo", ""),
	told("module", "echo", ""),
	told("module", "grow", ""),
	{
		tool:   "module",
		input:  func(text string) any { return map[string]string{"do": "echo", "text": strings.Repeat(text, 4096)} },
		output: func(text string) string { return `"1 ` + strings.Repeat(text, 4096) + `"` },
	},
	told("module", "fail", tiers.ToolError),
	told("module", "panic", tiers.Crashed),
	told("module", "spin", tiers.FuelExhausted),
	told("module", "hog", tiers.MemoryLimit),
	told("module", "flood", tiers.OutputLimit),
	told("module", "sleep", tiers.Timeout),
	told("module", "sleep", tiers.Cancelled),
	told("absent", "echo", tiers.UnknownTool),
	fixed("module", map[string]int{"do": 1}, tiers.InvalidInput),
	fixed("module", nested(300), tiers.TooLarge),
}

var shellKinds = []kind{
	script(`echo "\"$text\""`, ""),
	script(`sleep 300 & echo "\"$text\""`, ""),
	script(`echo "\"$text\"" >>/tmp/seen; cat /tmp/seen`, ""),
	script(`exit 137`, tiers.ToolError),
	script(`kill -SEGV $$`, tiers.Crashed),
	script(`echo NaN`, tiers.InvalidOutput),
	script(`yes`, tiers.OutputLimit),
	script(`tail /dev/zero`, tiers.MemoryLimit),
	script(`cat /dev/zero >/tmp/full`, tiers.DiskLimit),
	script(`while :; do sleep 300 & done`, tiers.ProcessLimit),
	script(`trap '' TERM; sleep 300`, tiers.Timeout),
	script(`while :; do :; done`, tiers.Cancelled),
}

var pluginKinds = []kind{
	{tool: "plugin", input: told("plugin", "echo", "").input, output: func(text string) string { return `"` + text + `"` }},
	told("plugin", "fail", tiers.ToolError),
	told("plugin", "exit", tiers.ToolError),
	told("plugin", "die", tiers.Crashed),
	told("plugin", "sleep", tiers.Timeout),
	told("plugin", "sleep", tiers.Cancelled),
}
