package plaintext_test

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/toolhost/toolhost/internal/plaintext"
)

func TestLine(t *testing.T) {
	for text, want := range map[string]string{
		"naïve 語 'x'":          "naïve 語 'x'",
		"a\x1b[2J\r\nb":        `a\x1b[2J\r\nb`,
		"\u202eab\u200b":       `\u202eab\u200b`,
		"\U000e0041\ufe0f":     `\U000e0041\ufe0f`,
		"\u3164\u009b\xff\x7f": `\u3164\u009b\ufffd\x7f`,
	} {
		if got := plaintext.Line(text); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestMarkdown(t *testing.T) {
	for text, want := range map[string]string{
		"<img src=x> @all": "`<img src=x> @all`",
		"a` **b** ``c":     "``` a` **b** ``c ```",
		"a\n\n# b":         "`a\\n\\n# b`",
		"`````````":        "`" + strings.Repeat(`\x60`, 9) + "`",
	} {
		if got := plaintext.Markdown(text); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func FuzzNothingHidesAndNothingIsLost(f *testing.F) {
	f.Add("a\u202e\U000e0041\x00<b> -> \\u003e -\\u003e \"")
	f.Fuzz(func(t *testing.T, text string) {
		quoted := plaintext.Quote(text)
		if back, err := strconv.Unquote(quoted); back != text || err != nil || strings.ContainsFunc(quoted, plaintext.Hidden) {
			t.Errorf("%q is quoted as %s", text, quoted)
		}
		var out bytes.Buffer
		var back string
		if err := plaintext.JSON(&out, text); err != nil || json.Unmarshal(out.Bytes(), &back) != nil ||
			utf8.ValidString(text) && back != text || strings.ContainsFunc(strings.TrimSpace(out.String()), plaintext.Hidden) {
			t.Errorf("%q is encoded as %s, %v", text, &out, err)
		}
	})
}
