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
	inLine, inWord := false, false
	for _, r := range in.Text {
		space := unicode.IsSpace(r)
		if !inLine {
			out.Lines++
		}
		if !inWord && !space {
			out.Words++
		}
		out.Characters++
		inLine, inWord = r != '\n', !space
	}
	return out, nil
}

func init() { tool.Handle(count) }

func main() {}
