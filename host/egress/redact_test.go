package egress

import (
	"bytes"
	"net/url"
	"strings"
	"testing"
)

func FuzzHide(f *testing.F) {
	f.Add("tk_9f/Q2+xL==", "before ", " after")
	f.Add("abab", "ab", "ab")
	f.Add("é ü", "%", "\\")
	f.Add("+/", "", "")
	f.Fuzz(func(t *testing.T, value, before, after string) {
		if value == "" || len(value) > 200 || strings.ContainsAny(value, "[]\x00") || bytes.Contains(redacted, []byte(value)) {
			return // the mark itself would hold it
		}
		patterns := []*pattern{newPattern(value, value, false)}
		data := []byte(before + value + after)
		clean, count := hide(patterns, data)
		if count == 0 || bytes.Contains(clean, []byte(value)) || string(data) != before+value+after {
			t.Errorf("%q became %q", data, clean)
		}
		if escaped := url.QueryEscape(value); strings.ToValidUTF8(value, "") == value {
			if clean, _ := hide(patterns, []byte("\x01"+escaped+"\x01")); bytes.Contains(clean, []byte("\x01"+escaped+"\x01")) {
				t.Errorf("%q is left", escaped)
			}
		}
	})
}

func TestAValueThatHoldsAnotherIsHiddenWhole(t *testing.T) {
	patterns := []*pattern{newPattern("short", "", false), newPattern("a-short-start-and-more", "", false)}
	if clean, count := hide(patterns, []byte("<a-short-start-and-more> short")); string(clean) != "<[redacted]> [redacted]" || count != 2 {
		t.Errorf("got %q, %d", clean, count)
	}
}

func TestBasicCredentialsAreHidden(t *testing.T) {
	const header = "Basic cm9ib3Q6aHVudGVyMg==" // robot:hunter2
	if clean, _ := hide([]*pattern{newPattern("hunter2", header, true)}, []byte(header+" hunter2")); string(clean) != "Basic [redacted] [redacted]" {
		t.Errorf("got %q", clean)
	}
}
