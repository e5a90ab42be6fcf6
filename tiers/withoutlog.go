package tiers

import "strings"

// WithoutLog returns the error for a reader who is shown the call's log too. An error
// quotes the log for callers who cannot see it, which would print a crash's trace twice.
func (e *Error) WithoutLog(log []byte) *Error {
	first, _, several := strings.Cut(strings.ToValidUTF8(strings.TrimSpace(string(log)), "\uFFFD"), "\n")
	first = strings.TrimSpace(first)
	head, _, quotes := strings.Cut(e.Message, ": "+first[:min(len(first), 200)])
	if !several || !quotes || !strings.HasPrefix(head, "tool ") {
		return e
	}
	short := *e
	short.Message = head + "; see its log"
	return &short
}
