package tiers

import (
	"context"
	"errors"
	"fmt"
)

// A Code is the kind of a failure. It is also an error, so that
// errors.Is(err, tiers.Timeout) matches any [*Error] with that code.
type Code string

// The codes, the same on every tier and every way in.
const (
	InvalidInput    Code = "invalid_input"
	Denied          Code = "denied"
	UnknownTool     Code = "unknown_tool"
	TooLarge        Code = "too_large"
	ToolError       Code = "tool_error"
	Crashed         Code = "crashed"
	InvalidOutput   Code = "invalid_output"
	FuelExhausted   Code = "fuel_exhausted"
	MemoryLimit     Code = "memory_limit"
	OutputLimit     Code = "output_limit"
	ProcessLimit    Code = "process_limit"
	DiskLimit       Code = "disk_limit"
	Timeout         Code = "timeout"
	Busy            Code = "busy"
	Cancelled       Code = "cancelled"
	Internal        Code = "internal"
	OutcomeUnknown  Code = "outcome_unknown"
	TierUnavailable Code = "tier_unavailable"
)

func (c Code) Error() string { return string(c) }

// Status is the code's HTTP-like status.
func (c Code) Status() int {
	switch c {
	case InvalidInput:
		return 400
	case Denied:
		return 403
	case UnknownTool:
		return 404
	case Timeout:
		return 408
	case TooLarge:
		return 413
	case ToolError, Crashed, InvalidOutput, FuelExhausted, MemoryLimit, OutputLimit, ProcessLimit, DiskLimit:
		return 422
	case Busy:
		return 429
	case Cancelled:
		return 499
	case OutcomeUnknown:
		return 502
	case TierUnavailable:
		return 503
	default:
		return 500
	}
}

// An Error is a failed call, as its caller sees it.
type Error struct {
	Code Code `json:"code"`
	// Message names the cause and the mend, so that a model can correct its call.
	Message string `json:"message"`
	// Retryable means that the same call is safe to send again and may then succeed.
	Retryable bool `json:"retryable"`
}

// Errorf returns an Error. Only [Busy] and [TierUnavailable] start out
// retryable: the tool did not run, and another worker may serve it.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{
		Code:      code,
		Message:   fmt.Sprintf(format, args...),
		Retryable: code == Busy || code == TierUnavailable,
	}
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.Message }

// Unwrap returns the error's [Code].
func (e *Error) Unwrap() error { return e.Code }

// AsError returns the [*Error] in err. A context's errors become [Timeout] and
// [Cancelled], and anything else [Internal].
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return Errorf(Timeout, "the caller's deadline passed")
	case errors.Is(err, context.Canceled):
		return Errorf(Cancelled, "the call was cancelled")
	default:
		return Errorf(Internal, "%v", err)
	}
}
