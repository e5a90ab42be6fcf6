// Package tiers defines what every kind of sandbox does: run one call of one
// tool from a clean state, within its limits, and name the limit that ended it.
package tiers

import (
	"context"
	"time"

	"github.com/toolhost/toolhost/manifests"
)

// DefaultLogLimit is how many bytes of a call's log are kept when [Call.LogLimit] is zero.
const DefaultLogLimit = 64 << 10

// A Tier is one kind of sandbox. It is safe for concurrent use.
type Tier interface {
	// Level is the strength of the tier's isolation.
	Level() manifests.Tier

	// Load readies a tool for calls. It compiles and initialises the tool
	// only inside this tier. The context bounds Load alone.
	Load(ctx context.Context, tool *manifests.Tool) (Runner, error)

	// Close frees the tier. Its runners must be closed first.
	Close() error
}

// A Runner runs calls of one tool. It is safe for concurrent use.
type Runner interface {
	// Run executes one call from a clean state. When the deadline passes or
	// ctx ends it stops the work, not just the wait. Every error is an [*Error],
	// and the Result then still holds the log and the fuel.
	Run(ctx context.Context, call Call) (Result, error)

	// Close frees what Load made. No Run may be in progress or follow.
	Close() error
}

// A Pooled is a [Runner] that keeps instances or sandboxes ready.
type Pooled interface {
	// Warm is how many are ready for a call.
	Warm() int
}

// A Call is one request to a tool.
type Call struct {
	// ID is unique to the call.
	ID string
	// Input is one JSON value. The tier must not change it, nor keep it after Run.
	Input []byte
	// Files appear read-only under /in, at their names.
	Files []File
	// Deadline is when the call must have ended. Zero means the tool's timeout from now.
	Deadline time.Time
	// LogLimit bounds the log in bytes. Zero means [DefaultLogLimit].
	LogLimit int
	// Egress takes the tool's requests until Run returns. Nil means that it can make none.
	Egress Egress
	// Watch, if set, gets the tool's progress, and its log up to LogLimit, as they are
	// written. It is called in order, never after Run returns, and must not block.
	Watch func(Event)
}

// A Result is what a call produced.
type Result struct {
	// Output is the tool's result, byte for byte. The tier does not parse it.
	Output []byte
	// Log is the tool's stderr. Past the limit, the middle is cut.
	Log []byte
	// Files is what the tool left in /out.
	Files []File
	// Fuel is what a Wasm tool consumed.
	Fuel uint64
	// Memory is the most bytes that the call held: a module's memory in the Wasm
	// tier, and otherwise all of its sandbox's. Zero means that it is not known.
	Memory int64
	// Warm means that an instance or a sandbox was ready when the call came.
	Warm bool
	// Emulated means that the sandbox's processor was emulated, which is no security boundary.
	Emulated bool
}

// A File goes into or comes out of a call.
type File struct {
	// Name is a relative path with forward slashes, valid by [io/fs.ValidPath].
	Name string
	Data []byte
}
