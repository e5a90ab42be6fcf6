// Split-file cuts a text file into parts. It reads and writes real files, so
// it runs in a sandbox: the same module, with the ordinary os package.
package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

const maxParts = 999

type input struct {
	// The caller sends a file, and the tool is given its path.
	File   string `json:"file" description:"The text file to split."`
	Lines  int    `json:"lines" description:"How many lines go in each part."`
	Header bool   `json:"header,omitempty" description:"Start every part with the file's first line, as for a CSV."`
}

type output struct {
	Parts int `json:"parts"`
}

func split(_ context.Context, in input) (output, error) {
	if in.Lines < 1 {
		return output{}, tool.InvalidInput("lines must be at least 1")
	}
	text, err := os.ReadFile(in.File)
	if err != nil {
		return output{}, err
	}
	if bytes.IndexByte(text, 0) >= 0 {
		return output{}, tool.InvalidInput("the file is binary or UTF-16; save it as UTF-8 text")
	}
	var header []byte
	if in.Header {
		header, text = cutLines(text, 1)
	}
	extension := path.Ext(in.File)
	stem := strings.TrimSuffix(path.Base(in.File), extension)
	var out output
	for len(text) > 0 {
		if out.Parts++; out.Parts > maxParts {
			return output{}, tool.InvalidInput("that makes more than %d parts; raise lines", maxParts)
		}
		var part []byte
		part, text = cutLines(text, in.Lines)
		name := fmt.Sprintf("/out/%s-%03d%s", stem, out.Parts, extension)
		if err := os.WriteFile(name, append(bytes.Clone(header), part...), 0o644); err != nil {
			return output{}, err
		}
	}
	return out, nil
}

// cutLines cuts text after n lines.
func cutLines(text []byte, n int) (head, rest []byte) {
	end := 0
	for line := range bytes.Lines(text) {
		if end, n = end+len(line), n-1; n == 0 {
			break
		}
	}
	return text[:end], text[end:]
}

func init() { tool.Handle(split) }

func main() {}
