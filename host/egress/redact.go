package egress

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// minEncoded is the shortest encoded form that is looked for. Shorter ones turn up by chance.
const minEncoded = 8

var redacted = []byte("[redacted]")

// A pattern finds one value of a secret, in the forms that servers echo a header in.
type pattern struct {
	header   string
	literals [][]byte
	escaped  []escapedForm
	// lower is the value as it would be in a header's name.
	lower string
	size  int
}

// An escapedForm matches a text whose punctuation is escaped in any mixture of ways.
type escapedForm struct {
	// anchor is its longest run of letters and digits, which no encoder escapes. Few responses hold it.
	anchor []byte
	regexp *regexp.Regexp
	// reach is the furthest that a match can extend from its anchor.
	reach int
}

func newPattern(value, header string, basic bool) *pattern {
	p := &pattern{header: header, lower: strings.ToLower(value), size: len(value)}
	p.add(value)
	texts := []string{value}
	if basic {
		texts = append(texts, strings.TrimPrefix(header, "Basic "))
		p.add(texts[1])
	}
	for _, text := range texts {
		var forms []string
		// In a longer text it starts at one of three offsets. The characters that it shares with its neighbours are left.
		for offset := range 3 {
			for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
				whole := encoding.EncodeToString(append(make([]byte, offset), text...))
				forms = append(forms, whole[(offset*8+5)/6:(offset+len(text))*8/6])
			}
		}
		digits := hex.EncodeToString([]byte(text))
		forms = append(forms, digits, strings.ToUpper(digits), strings.Join(strings.Split(text, ""), "\x00")) // the last is UTF-16
		slices.Sort(forms)
		for _, form := range slices.Compact(forms) {
			if len(form) >= max(minEncoded, p.size) {
				p.add(form)
			}
		}
	}
	return p
}

var entities = map[rune]string{'&': "|&amp;", '<': "|&lt;", '>': "|&gt;", '"': "|&quot;", '\'': "|&apos;", ' ': `|\+`}

func (p *pattern) add(text string) {
	p.literals = append(p.literals, []byte(text))
	runs := strings.FieldsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf || !alphanumeric(byte(r)) })
	runs = append(runs, "") // which every response holds
	if runs[0] == text || !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return
	}
	var source strings.Builder
	for _, r := range text {
		if r < utf8.RuneSelf && alphanumeric(byte(r)) {
			source.WriteRune(r)
			continue
		}
		percent := ""
		for _, c := range []byte(string(r)) {
			percent += fmt.Sprintf("%%(?:25)?%02x", c)
		}
		fmt.Fprintf(&source, `(?i:%s|\\{1,4}(?:u%04x|x%02x)|&#0{0,4}%d;|&#x0{0,4}%x;%s|\\{0,7}%s)`, percent, r, r, r, r, entities[r], regexp.QuoteMeta(string(r)))
	}
	if compiled, err := regexp.Compile(source.String()); err == nil { // a value of at most 16 KiB is within its limits
		anchor := slices.MaxFunc(runs, func(a, b string) int { return len(a) - len(b) })
		p.escaped = append(p.escaped, escapedForm{[]byte(anchor), compiled, 10 * len(text)})
	}
}

// hide returns data without the secrets, and how many it removed. Data is not changed.
func hide(patterns []*pattern, data []byte) (_ []byte, count int) {
	// All are found before any is replaced, or a value that is part of another would leave the rest of that one.
	var spans [][2]int
	for _, p := range patterns {
		for _, literal := range p.literals {
			for at := 0; ; {
				i := bytes.Index(data[at:], literal)
				if i < 0 {
					break
				}
				at += i + len(literal)
				spans = append(spans, [2]int{at - len(literal), at})
			}
		}
		for _, form := range p.escaped {
			if first := bytes.Index(data, form.anchor); first >= 0 {
				from, to := max(0, first-form.reach), min(len(data), bytes.LastIndex(data, form.anchor)+form.reach)
				for _, span := range form.regexp.FindAllIndex(data[from:to], -1) {
					spans = append(spans, [2]int{from + span[0], from + span[1]})
				}
			}
		}
	}
	if len(spans) == 0 {
		return data, 0
	}
	slices.SortFunc(spans, func(a, b [2]int) int { return a[0] - b[0] })
	clean, done := make([]byte, 0, len(data)), 0
	for _, span := range spans {
		if span[0] >= done {
			clean = append(append(clean, data[done:span[0]]...), redacted...)
			count++
		}
		done = max(done, span[1])
	}
	return append(clean, data[done:]...), count
}
