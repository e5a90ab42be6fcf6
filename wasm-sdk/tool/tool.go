// Package tool turns a Go function into a toolhost tool.
//
//	type Input struct {
//		Name string `json:"name" description:"Whom to greet."`
//	}
//
//	func greet(_ context.Context, in Input) (string, error) {
//		return "Hello, " + in.Name, nil
//	}
//
//	func init() { tool.Handle(greet) }
//
//	func main() {} // required by Go, and never run
//
// `toolhost build` compiles the package to WebAssembly and derives the tool's
// JSON Schemas from the handler's types and their tags. Every call starts from
// the state that package initialisation left, so nothing outlives a call.
//
// Whatever a tool writes to standard output or standard error, as the log and
// log/slog packages do, is the call's log. A panic ends the call as "crashed",
// with the trace in the log.
//
// A handler is an ordinary function: test it by calling it, with `go test`.
package tool

import (
	"context"
	"errors"
	"fmt"
)

// ErrInvalidInput marks an error as the caller's mistake. A handler's error
// that wraps it reaches the caller as "invalid_input", and any other as "tool_error".
var ErrInvalidInput = errors.New("invalid input")

// InvalidInput formats an error, as [fmt.Errorf] does, that matches [ErrInvalidInput].
// Say what to change: a model reads the message to mend its call.
func InvalidInput(format string, args ...any) error {
	return inputError{fmt.Errorf(format, args...)}
}

type inputError struct{ error }

func (e inputError) Is(target error) bool { return target == ErrInvalidInput }
func (e inputError) Unwrap() error        { return e.error }

// Handle makes handler the tool. Call it once, from an init function of
// package main: a tool's main function never runs.
//
// In and Out are read and written by the rules of [encoding/json], except that
// a number in an interface is a [encoding/json.Number], 3.0 is an integer,
// nil slices and maps are written as empty ones, and HTML is not escaped.
func Handle[In, Out any](handler func(context.Context, In) (Out, error)) {
	switch {
	case handler == nil:
		panic("tool.Handle: the handler is nil")
	case registered != nil:
		panic("tool.Handle was called twice; a module is one tool")
	}
	registered = newTyped(handler)
}

var registered handler
