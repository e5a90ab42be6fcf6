package sdk

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/internal/testtools"
	"github.com/toolhost/toolhost/tiers"
)

// megabyte repeats a format, given a growing number, until it has made 1 MB. It returns the count too.
func megabyte(format string) (string, int) {
	var b strings.Builder
	count := 0
	for ; b.Len() < 1_000_000; count++ {
		fmt.Fprintf(&b, format, count)
	}
	return b.String(), count
}

func quote(text string) string {
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text)
	return b.String()
}

func TestExamples(t *testing.T) {
	prose, lines := megabyte("Line %d has six words, café.\n")
	records, count := megabyte(`{"id":%d,"name":"widget","tags":["a","b"],"price":12.5},`)
	page, sections := megabyte(`<div class="s"><h2>Part %d</h2><p>Some <b>bold</b> prose, of the length that a page's paragraphs have, ` +
		`with <a href="/next">a link</a>.</p><ul><li>one</li><li>two</li></ul></div>` + "\n")
	sum, terms := megabyte("%d.25 + ")

	for _, c := range []struct {
		name, input, output   string
		mistake, complaint    string
		large, withinLargeOne string
	}{{
		"wordcount", `{"text":"to be or not to be"}`, `{"words":6,"lines":1,"characters":18,"bytes":18}`,
		`{"txt":""}`, `did you mean "text"`,
		`{"text":` + quote(prose) + `}`, fmt.Sprintf(`{"words":%d,"lines":%d,`, 6*lines, lines),
	}, {
		"jq", `{"filter":".n + 1, \"<\", ([] | .[])","input":{"n":18446744073709551616}}`, `{"results":[18446744073709551617,"<"]}`,
		`{"filter":".a |"}`, `unexpected EOF`,
		`{"filter":"map(select(.price > 10)) | group_by(.id % 10) | map(length) | add","input":[` + records + `null]}`, fmt.Sprintf(`[%d]`, count),
	}, {
		"html-to-markdown", `{"html":"<h1>Hi</h1><a href=/x>there</a>","base_url":"https://example.com"}`, `{"markdown":"# Hi\n\n[there](https://example.com/x)"}`,
		`{"html":"","base_url":"docs"}`, `must be absolute`,
		`{"html":` + quote(page) + `}`, fmt.Sprintf(`## Part %d\n\nSome **bold** prose`, sections-1),
	}, {
		"diff", `{"old":"a\n","new":"b\n"}`, `{"diff":"--- a/text\n+++ b/text\n@@ -1,1 +1,1 @@\n-a\n+b\n","added":1,"removed":1}`,
		`{"old":"","new":"","name":"a\nb"}`, `$.name: must match`,
		`{"old":` + quote(prose) + `,"new":` + quote(strings.ReplaceAll(prose, "99 has", "99 had")) + `}`, fmt.Sprintf(`"added":%d,"removed":%[1]d}`, lines/100),
	}, {
		"calculator", `{"expression":"0.1 + 0.2"}`, `{"result":"0.3","exact":true}`,
		`{"expression":"1/0"}`, `division by zero`,
		`{"expression":"(` + sum + `0) * 4"}`, fmt.Sprintf(`"%d","exact":true`, 2*terms*(terms-1)+terms),
	}} {
		t.Run(c.name, func(t *testing.T) {
			tool := serve(t, testtools.Example(t, c.name))
			if tool.warnings != "" {
				t.Errorf("an example must use the snapshot: %s", tool.warnings)
			}
			if got := tool.output(c.input); got != c.output {
				t.Errorf("got %s, want %s", got, c.output)
			}
			if _, err := tool.call(c.mistake); !errors.Is(err, tiers.InvalidInput) || !strings.Contains(err.Error(), c.complaint) {
				t.Errorf("%s: got %v, want invalid_input with %q", c.mistake, err, c.complaint)
			}
			if got := tool.output(c.large); !strings.Contains(got, c.withinLargeOne) {
				t.Errorf("1 MB gave %.200s, without %s", got, c.withinLargeOne)
			}
		})
	}
}
