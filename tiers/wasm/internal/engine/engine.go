// Package engine is what the Wasm tier needs from a WebAssembly engine:
// compile, instantiate with the import table, and call under fuel and a deadline.
package engine

import (
	"context"
	"errors"
	"time"

	"github.com/toolhost/toolhost/internal/guest"
)

// An Engine compiles modules into folders and loads them from there.
type Engine interface {
	// Name is what users call the engine.
	Name() string
	// Version changes whenever what Compile writes does.
	Version() string
	// Validate reports whether a module is valid WebAssembly 2.0.
	Validate(module []byte) error
	// Compile writes the machine code of a valid module into dir.
	Compile(module []byte, dir string) error
	// Open loads what Compile wrote, and trusts it.
	Open(dir string) (Module, error)
}

// A Module is compiled code. It is safe for concurrent use.
type Module interface {
	Instantiate(Config) (Instance, error)
	Close()
}

// Config describes one instance.
type Config struct {
	// Call is the state that the instance's imports work on, for all its life.
	Call *Call
	// MemoryLimit is the size past which memory.grow fails.
	MemoryLimit int64
	// Dirs are opened for the guest's file functions.
	Dirs []string
}

// An Instance is used by one goroutine at a time.
type Instance interface {
	// Func returns an exported function, or nil.
	Func(name string) Func
	// Memory returns the linear memory, at its present size.
	Memory() []byte
	Close()
}

// A Func calls into a guest. The stack holds the arguments and then the
// results, and has room for both. The error is a [*Trap], [ErrOutOfFuel], or
// what an import ended the call with, such as [guest.ErrExpired].
type Func func(stack []uint64, fuel uint64) (used uint64, err error)

// MemoryExport is the name under which engines find a module's memory.
const MemoryExport = "toolhost:memory"

// ErrOutOfFuel means that the guest used all its fuel.
var ErrOutOfFuel = errors.New("out of fuel")

// A Trap is a guest's crash.
type Trap struct {
	// Cause is one of the constants below, so that engines agree.
	Cause string
	// Frames is the stack, as [Frames] writes it.
	Frames string
}

func (t *Trap) Error() string { return t.Cause }

// The causes of a trap.
const (
	StackOverflow = "stack overflow: its calls nest too deeply"
	BadAddress    = "memory access out of bounds"
	BadTableEntry = "table entry out of bounds or null"
	BadSignature  = "indirect call with the wrong type"
	Overflow      = "integer overflow"
	DivideByZero  = "integer divided by zero"
	BadConversion = "NaN converted to an integer"
	Unreachable   = "it panicked or aborted (unreachable instruction)"
)

// A Call is a guest's state with the conditions that end it. It is that state's [guest.Timer].
type Call struct {
	guest.State
	// Context and Deadline are zero while the host's own bookkeeping runs.
	Context  context.Context
	Deadline time.Time
}

// Expired reports that the deadline has passed or the context has ended.
func (c *Call) Expired() bool {
	return c.Context != nil && (time.Until(c.Deadline) <= 0 || c.Context.Err() != nil)
}

// Sleep waits for d, unless the call expires first.
func (c *Call) Sleep(d time.Duration) bool {
	left := time.Until(c.Deadline)
	timer := time.NewTimer(min(d, left))
	defer timer.Stop()
	select {
	case <-timer.C:
		return d < left
	case <-c.Context.Done():
		return false
	}
}
