// Package protocol is what a worker can ask of the driver process. No message
// holds a path of the host's: files are sent whole, and all else goes by name.
package protocol

import (
	"io"

	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/pluginrpc"
	"github.com/toolhost/toolhost/manifests"
)

// Service is the driver's service.
const Service pluginrpc.Service = "toolhost.driver.v1.Driver"

// MaxChunk bounds the bytes of a stream that go in one message.
const MaxChunk = 256 << 10

// The unary methods.
const (
	Open    = "Open"    // a tier's name → [Opened]
	Find    = "Find"    // [Wanted] → [Found]
	Control = "Control" // [Order] → [Outcome]
	View    = "View"    // nothing → [Viewed]
)

// The streams. What one makes lasts no longer than it does, and so no longer than the worker.
const (
	Upload  = "Upload"  // nothing, then an archive → [Found]
	Prepare = "Prepare" // [Spec], then an archive of the tool and, with Code, another → [Made]
	Start   = "Start"   // a template's id → [Made], then input ↔ output
)

// Opened describes a tier's driver.
type Opened struct {
	Emulated bool
	// Memory is what a pool may use unless its operator says otherwise.
	Memory int64
}

// Wanted names an image: by a manifest's run.image and its pin, or by the digest of an upload.
type Wanted struct {
	Name, Pin, Upload string
}

// Found is an installed image, unless Root is empty.
type Found struct {
	Image images.Image
	// Root and Agent are names, which mean something only to the driver.
	Root, Agent string
}

// A Spec is a [sandbox.Spec] with no paths.
type Spec struct {
	Level  manifests.Tier
	Root   string
	Mounts []string
	Code   bool

	In, Tmp, Out, Memory int64
	Exec                 bool
	CPU                  float64
	Processes            int
}

// Made names a template or a sandbox. The id is random, and whoever has it may use it.
type Made struct {
	ID     string
	Memory int64
}

// An Order is for a sandbox, or for a template.
type Order struct {
	ID string
	Do string
}

// What an [Order] can do.
const (
	Park    = "park"
	Kill    = "kill"
	Destroy = "destroy"
	Stale   = "stale"
	Close   = "close"
)

// An Outcome answers an [Order].
type Outcome struct {
	// Unbound means that the sandbox never had its call.
	Unbound            bool   `json:",omitempty"`
	OutOfMemory, Stale bool   `json:",omitempty"`
	Cause, Console     string `json:",omitempty"`
	PeakMemory         int64  `json:",omitempty"`
}

// Each message of a sandbox's input starts with one of these.
const (
	ForAgent byte = iota
	// Bind is followed by its size, in 8 bytes. It has no answer, which spares a call a round
	// trip. If it fails, the sandbox is killed, and what follows does not reach it.
	Bind
)

// OutputHeader is the size of a sandbox's peak memory, which starts each message of its output
// and so costs a call no round trip. A message with nothing after that ends the output.
const OutputHeader = 8

// Viewed says where a worker finds its view of the files. See package privilege.
type Viewed struct {
	Thread string
}

// A Writer sends an archive in chunks.
type Writer struct{ Stream pluginrpc.Stream }

func (w Writer) Write(p []byte) (n int, err error) {
	for n < len(p) {
		chunk := p[n:min(len(p), n+MaxChunk)]
		if err := w.Stream.Send(chunk); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

// Close ends the archive, with an empty message.
func (w Writer) Close() error { return w.Stream.Send(nil) }

// A Reader reads what a [Writer] sent.
type Reader struct {
	Stream pluginrpc.Stream
	rest   []byte
	err    error
}

func (r *Reader) Read(p []byte) (int, error) {
	if len(r.rest) == 0 && r.err == nil {
		if r.rest, r.err = r.Stream.Receive(); r.err == io.EOF { //nolint:errorlint // gRPC returns it bare
			r.err = io.ErrUnexpectedEOF
		} else if r.err == nil && len(r.rest) == 0 {
			r.err = io.EOF
		}
	}
	if len(r.rest) == 0 {
		return 0, r.err
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
