// Package guest holds the state of one Wasm call: all that an import can
// touch. It is data only; what a guest can do with it is in imports/imports.go.
package guest

import (
	"errors"
	"io"
	"math/rand/v2"
	"time"
)

// State is one call, as its imports see it.
type State struct {
	// Memory is the guest's linear memory. The engine sets it before each import.
	Memory []byte
	// Input is what the guest has not read yet.
	Input []byte
	// Output is the result so far, never longer than OutputLimit.
	Output      []byte
	OutputLimit int64
	// Log takes stderr, and stdout too if StdoutIsLog. It bounds itself.
	Log         io.Writer
	StdoutIsLog bool

	// Deterministic stops the clocks, but for the time Slept, and seeds Random from Seed.
	Deterministic bool
	Slept         time.Duration
	Seed          []byte
	Random        rand.ChaCha8
	Seeded        bool

	// WallClockReads and RandomReads count the calls whose answers must not end up in a snapshot.
	WallClockReads, RandomReads uint32

	// Timer ends the call.
	Timer Timer
	// Files serves a WASI file function. It is nil except inside a sandbox, under the filesystem grant.
	Files func(name string, args []uint64) (errno uint32)

	// HTTP hands a request to the egress broker, and waits until its response is whole or the call has expired.
	HTTP func(request []byte, timeout time.Duration) (response []byte)
	// Response is what the guest has not read yet of the last one.
	Response []byte
}

// A Timer knows when a call must end.
type Timer interface {
	// Expired reports that the deadline has passed or the call was cancelled.
	Expired() bool
	// Sleep waits for d and returns true, or returns false as soon as the call has expired.
	Sleep(d time.Duration) bool
}

// The ways an import ends a call, besides [Exit] and [Failure].
var (
	ErrExpired     = errors.New("the call ran out of time or was cancelled")
	ErrOutputLimit = errors.New("the output passed its limit")
	ErrBadPointer  = errors.New("it passed an import an address outside its memory")
)

// Exit is a guest's exit status.
type Exit uint32

func (Exit) Error() string { return "the guest exited" }

// A Failure is an error that a tool reported itself.
type Failure struct {
	InvalidInput bool
	Message      string
}

func (f Failure) Error() string { return f.Message }
