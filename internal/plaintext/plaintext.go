// Package plaintext makes someone else's text safe to show: it can neither hide, nor pass for ours.
package plaintext

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Hidden reports whether a reader would not see r for what it is: a control
// character, a bidirectional mark, or anything else that leaves no ink.
func Hidden(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r == 0x7f
	}
	return !unicode.IsPrint(r) || r == utf8.RuneError ||
		unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

// Line returns text as one line, with each hidden character written as an escape.
func Line(text string) string {
	if !strings.ContainsFunc(text, Hidden) {
		return text
	}
	var line strings.Builder
	for _, r := range text {
		if Hidden(r) {
			line.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			line.WriteRune(r)
		}
	}
	return line.String()
}

// Quote returns text as a Go string literal with no hidden characters.
func Quote(text string) string { return Line(strconv.Quote(text)) }

// Markdown returns text as a code span, in which Markdown, HTML, links and mentions mean nothing.
func Markdown(text string) string {
	text = Line(text)
	longest, run := 0, 0
	for _, r := range text {
		if run++; r != '`' {
			run = 0
		}
		longest = max(longest, run)
	}
	if longest == 0 {
		return "`" + text + "`"
	}
	if longest > 8 { // renderers give up on a long fence
		return Markdown(strings.ReplaceAll(text, "`", `\x60`))
	}
	fence := strings.Repeat("`", longest+1)
	return fence + " " + text + " " + fence
}

// JSON writes value indented, with hidden characters and HTML escaped.
func JSON(w io.Writer, value any) error {
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	// An arrow starts no tag, and reports are full of them.
	_, err = io.WriteString(w, EscapeJSON(strings.ReplaceAll(string(encoded), ` -\u003e `, " -> "))+"\n")
	return err
}

// EscapeJSON returns the same JSON value, with each hidden character written as an escape.
func EscapeJSON(encoded string) string {
	var out strings.Builder
	for _, r := range encoded {
		if r == '\n' || !Hidden(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
