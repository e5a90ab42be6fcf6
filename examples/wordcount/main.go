// Wordcount counts the words, lines and characters in a text.
package main

import (
	"context"
	"unicode"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

type input struct {
	Text string `json:"text" description:"The text to measure."`
}

type output struct {
	Words      int `json:"words" description:"Runs of characters between white space."`
	Lines      int `json:"lines" description:"Lines, counting a last one that has no line feed."`
	Characters int `json:"characters" description:"Unicode code points."`
	Bytes      int `json:"bytes" description:"Length in UTF-8."`
}

func count(_ context.Context, in input) (output, error) {
	out := output{Bytes: len(in.Text)}
	previous := '\n'
	for _, r := range in.Text {
		out.Characters++
		if previous == '\n' {
			out.Lines++
		}
		if unicode.IsSpace(previous) && !unicode.IsSpace(r) {
			out.Words++
		}
		previous = r
	}
	return out, nil
}

func init() { tool.Handle(count) }

func main() {}
