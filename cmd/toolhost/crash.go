package main

import (
	"strings"
	"sync"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/tiers"
)

// A shownLog is the log of a command's one call. An error quotes the log for
// callers who cannot see it, and here that would print a crash's trace twice.
type shownLog struct {
	mu   sync.Mutex
	text string
}

type callObserver = func(host.Request, host.Result, *tiers.Error)

// keep returns show, but remembers the log that it shows.
func (s *shownLog) keep(show callObserver) callObserver {
	return func(req host.Request, result host.Result, failure *tiers.Error) {
		show(req, result, failure)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.text = strings.ToValidUTF8(strings.TrimSpace(string(result.Log)), "\uFFFD")
	}
}

// unquote cuts an error where it starts to quote a log of several lines.
func (s *shownLog) unquote(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	failure, ok := err.(*tiers.Error) //nolint:errorlint // a wrapped one is no call's
	first, _, several := strings.Cut(s.text, "\n")
	if !ok || !several || !strings.HasPrefix(failure.Message, "tool ") {
		return err
	}
	first = strings.TrimSpace(first)
	head, _, quotes := strings.Cut(failure.Message, ": "+first[:min(len(first), 200)])
	if !quotes {
		return err
	}
	short := *failure
	short.Message = head + "; its log is above"
	return &short
}
