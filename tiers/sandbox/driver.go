package sandbox

import (
	"context"
	"io"

	"github.com/toolhost/toolhost/manifests"
)

// A Driver makes one kind of sandbox. It knows nothing of tools, calls or the
// agent's protocol. It and its templates are safe for concurrent use.
type Driver interface {
	// Level is the strength of the driver's isolation.
	Level() manifests.Tier
	// Emulated reports that its sandboxes' processor is emulated, which is no security boundary.
	Emulated() bool
	// Prepare does what all sandboxes of one Spec have in common.
	Prepare(ctx context.Context, spec Spec) (Template, error)
	// Close frees the driver. Its templates have been closed.
	Close() error
}

// A Spec describes a sandbox. There is no network in it, and nothing writable but what it lists.
type Spec struct {
	// Root is the folder on the host that becomes the read-only root. It never
	// changes, and has the mount points /proc, /sys, /dev, /tmp, /tool, /in, /out, /mnt and /toolhost.
	Root string
	// Agent is the static program to run as process 1, as root or as the tool's user, 65534.
	Agent string
	// Folders appear read-only.
	Folders []Folder

	// In is the size of /in, or zero for none. The tool can only read it. The agent
	// fills it through its working directory, which the tool must have no path to.
	In int64
	// Tmp and Out are the sizes of /tmp and /out, or zero if the tool cannot write there.
	// The tool may use only the greater of them in all.
	Tmp, Out int64
	// Exec allows programs in /tmp and /out to run.
	Exec bool

	// Memory, CPU (in cores) and Processes are for the tool and the agent. A driver adds what it needs itself.
	Memory    int64
	CPU       float64
	Processes int
}

// A Folder is a folder of the host's, and where it appears in a sandbox.
type Folder struct {
	Source, Target string
}

// A Template starts sandboxes that share nothing writable. It may be a [tiers.Perishable].
type Template interface {
	// Memory is the most that one sandbox can take from the host, its input files aside.
	Memory() int64
	// Start returns a running sandbox. After an error nothing of it is left.
	Start(ctx context.Context) (Box, error)
	// Close frees the template. Its sandboxes have been destroyed.
	Close() error
}

// A Box is one sandbox, used once.
type Box interface {
	// ReadWriter is the byte stream to the agent. Read fails once the sandbox has died.
	io.ReadWriter
	// Park keeps the sandbox from using any CPU until Bind.
	Park() error
	// Bind readies the sandbox, parked or not, for a call that brings this many bytes to hold, such as its files.
	Bind(bytes int64) error
	// Kill stops all work at once, and says what had happened to the sandbox until then.
	// It is called once, at any time.
	Kill() Death
	// Destroy follows Kill, removes every trace of the sandbox, and ends every Read and Write.
	Destroy() error
}

// A Death is what the host can see of a sandbox's end, without the agent's word.
type Death struct {
	// OutOfMemory means that the host killed some of it for passing its memory limit.
	OutOfMemory bool
	// Cause, if known, says what else ended it, in words fit for the caller.
	Cause string
	// Console is the end of what its kernel and agent printed, for the operator.
	Console string
}
