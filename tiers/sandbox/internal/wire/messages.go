package wire

import (
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// Version changes whenever a message does.
const Version = 1

// Where things are inside a sandbox.
const (
	ToolDir   = "/tool"
	InDir     = "/in"
	OutDir    = "/out"
	TmpDir    = "/tmp"
	MountsDir = "/mnt"
	// ModulePath and CacheDir hold an escalated Wasm module and its compiled code.
	ModulePath = ToolDir + "/module.wasm"
	CacheDir   = "/toolhost/cache"
)

// User is the uid and gid that a tool runs as.
const User = 65534

// AgentThreads is the room kept for the agent in a count of processes that it shares with the tool.
const AgentThreads = 12

// Ceilings on the files that go one way in one call.
const (
	MaxFiles    = 1024
	MaxNameSize = 1024
)

// Setup is the host's first message. The agent answers with [Ready].
type Setup struct {
	Version  int
	Manifest manifests.Manifest
	// Env is a command's whole environment.
	Env []string
	// Compile asks for a module's compiled code, as the files of the one call.
	Compile bool
	// Proxy asks for a listener at [ProxyAddress], and for CA, a certificate, at [CAFile].
	Proxy bool   `json:",omitempty"`
	CA    []byte `json:",omitempty"`
}

// Ready says that the program was found or the module loaded, unless Error is set.
type Ready struct {
	Version int
	Error   *tiers.Error `json:",omitempty"`
}

// A Request follows [Ready]: at most one Warm, then one Call.
type Request struct {
	Warm *Warm `json:",omitempty"`
	Call *Call `json:",omitempty"`
}

// Warm starts a command ahead of its call. The agent answers with [Warmed].
type Warm struct {
	// Budget bounds the wait for the command to come to rest.
	Budget time.Duration
	// Probe spends the sandbox on learning whether the command rests because it waits for input.
	Probe bool
}

// Warmed says whether the command is still there to take a call.
type Warmed struct {
	Waiting bool
}

// Call binds the sandbox to its call. The bytes of Files follow it, and the
// input comes on [Conn.Data]. The agent answers with [Exit].
type Call struct {
	ID        string
	InputSize int64
	Timeout   time.Duration
	LogLimit  int
	Files     []File `json:",omitempty"`
	// Now is the host's clock, in nanoseconds since 1970, for a sandbox that has its own.
	Now int64
	// Egress means that the host accepts the agent's streams.
	Egress bool `json:",omitempty"`
	// Watch asks for a module's events on [Conn.Log], and a zero byte, ahead of its log.
	Watch bool `json:",omitempty"`
}

// Exit ends a call. The bytes of Files follow it.
type Exit struct {
	// Status and Signal say how a command ended.
	Status int `json:",omitempty"`
	Signal int `json:",omitempty"`
	// Error is any other failure: a limit that was passed, or a module's own error.
	Error *tiers.Error `json:",omitempty"`
	Fuel  uint64       `json:",omitempty"`
	// OutputSize lets the host tell the end of the output from a stream cut short.
	OutputSize int64
	Files      []File `json:",omitempty"`
}

// A File announces Size bytes.
type File struct {
	Name string
	Size int64
}

// ScratchSize rounds a limit on scratch space up to the pages it is counted in.
func ScratchSize(limit int64) int64 { return (limit + 4095) &^ 4095 }
