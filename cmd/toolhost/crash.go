package main

import (
	"sync/atomic"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/tiers"
)

// A shownLog is the log of a command's one call, which its error need not repeat.
type shownLog struct{ log atomic.Pointer[[]byte] }

type callObserver = func(host.Request, host.Result, *tiers.Error)

// keep returns show, but remembers the log that it shows.
func (s *shownLog) keep(show callObserver) callObserver {
	return func(req host.Request, result host.Result, failure *tiers.Error) {
		show(req, result, failure)
		s.log.Store(&result.Log)
	}
}

func (s *shownLog) unquote(err error) error {
	if failure, ok := err.(*tiers.Error); ok && s.log.Load() != nil { //nolint:errorlint // a wrapped one is no call's
		return failure.WithoutLog(*s.log.Load())
	}
	return err
}
