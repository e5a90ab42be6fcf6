// Diff compares two texts line by line.
package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

type input struct {
	Old               string `json:"old" description:"The text before the change."`
	New               string `json:"new" description:"The text after the change."`
	Name              string `json:"name,omitempty" pattern:"^[^\\x00-\\x1f]*$" description:"The file name for the diff's header."`
	IgnoreLineEndings bool   `json:"ignore_line_endings,omitempty" description:"Read CRLF as LF in both texts."`
}

type output struct {
	Diff    string `json:"diff" description:"A unified diff with three lines of context; empty if the texts are the same."`
	Added   int    `json:"added" description:"Lines that the diff adds."`
	Removed int    `json:"removed" description:"Lines that the diff removes."`
}

func compare(_ context.Context, in input) (output, error) {
	if in.IgnoreLineEndings {
		in.Old, in.New = strings.ReplaceAll(in.Old, "\r\n", "\n"), strings.ReplaceAll(in.New, "\r\n", "\n")
	}
	if in.Old == in.New {
		return output{}, nil
	}
	name := cmp.Or(in.Name, "text")
	// The first line is a command, and not part of the format.
	_, unified, _ := strings.Cut(string(diff.Diff("a/"+name, []byte(in.Old), "b/"+name, []byte(in.New))), "\n")
	_, hunks, _ := strings.Cut(unified, "\n@@")
	return output{Diff: unified, Added: strings.Count(hunks, "\n+"), Removed: strings.Count(hunks, "\n-")}, nil
}

func init() { tool.Handle(compare) }

func main() {}
