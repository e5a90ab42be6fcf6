// Package manifests reads tool.yaml and decides which tier a tool needs.
// It runs nothing: data in, data out.
package manifests

import (
	"encoding/json"
	"time"
)

// A Manifest is a checked tool.yaml with its defaults filled in.
type Manifest struct {
	Name        string
	Version     string
	Description string
	Run         Run

	// InputSchema and OutputSchema are JSON Schema 2020-12, or nil for none.
	InputSchema  json.RawMessage
	OutputSchema json.RawMessage

	Deterministic bool
	Idempotent    bool
	Files         Files
	Trust         Trust
	Grants        Grants
	Limits        Limits
	Budget        Budget

	// Tier is the author's own floor, or zero.
	Tier Tier

	// Path is the file the manifest came from, for messages.
	Path string
}

// Run says what to execute. Exactly one of Wasm, Command and Plugin is set.
type Run struct {
	Wasm    string
	Command []string
	Plugin  string
	// Image is the root filesystem of a Command.
	Image string
	// NoPull means that Image may not be fetched from a registry. It is no key of a
	// manifest: it is set for an unreviewed tool, whose author must not steer the host's requests.
	NoPull bool
	// TextOutput means that stdout is not JSON.
	TextOutput bool
}

// Files names the input properties that carry files, and says whether /out comes back.
type Files struct {
	In  []string
	Out bool
}

// Trust holds the author's answers to the selector's questions.
type Trust struct {
	ThirdParty        bool
	RunsUntrustedCode bool
	HighStakes        bool
	// Answered is false if the manifest gives none of the answers, so that all are defaults.
	Answered bool
}

// Source returns trust.source as a manifest spells it.
func (t Trust) Source() string {
	if t.ThirdParty {
		return "third-party"
	}
	return "first-party"
}

// Data returns trust.data as a manifest spells it.
func (t Trust) Data() string {
	if t.HighStakes {
		return "high-stakes"
	}
	return "ordinary"
}

// Grants is what a tool may reach beyond its input.
type Grants struct {
	Filesystem Filesystem
	Mounts     []string
	Egress     []Egress
}

// Filesystem is a level of file access. Each level includes those before it.
type Filesystem int

// The levels of file access.
const (
	NoFilesystem Filesystem = iota
	ReadOnly
	Scratch
)

var filesystemNames = []string{"none", "read-only", "scratch"}

// String returns the level as a manifest spells it.
func (f Filesystem) String() string { return filesystemNames[f] }

// Egress allows requests to one host. Parsing fills in every field but Secret; Paths are prefixes.
type Egress struct {
	Scheme  string
	Host    string
	Port    int
	Methods []string
	Paths   []string
	Secret  string
}

// Limits bound one call. Sizes are in bytes.
type Limits struct {
	Fuel      uint64
	Memory    int64
	Timeout   time.Duration
	Output    int64
	CPU       float64 // cores
	Processes int
	Scratch   int64
}

// DefaultLimits returns the limits of a manifest that states none.
func DefaultLimits() Limits {
	return Limits{
		Fuel:      5_000_000_000,
		Memory:    64 << 20,
		Timeout:   10 * time.Second,
		Output:    8 << 20,
		CPU:       1,
		Processes: 64,
		Scratch:   64 << 20,
	}
}

// Budget is what the author can afford. It never lowers a tier.
type Budget struct {
	Latency time.Duration
	LowCost bool
}
