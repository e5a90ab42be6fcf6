// Package toolhost carries the source of the agent that runs in every sandbox.
// To run tools from Go, start with the host and worker packages.
package toolhost

import (
	"embed"
	"io/fs"
)

// Only the module's root can embed go.mod, so this cannot live under internal.
//
//go:embed go.mod go.sum cmd/*/*.go imports/*.go internal/*/*.go manifests/*.go
//go:embed tiers/*.go tiers/*/*.go tiers/*/*/*.go tiers/*/*/*/*.go
var source embed.FS

// AgentSource returns the files from which cmd/toolhost-guest is built. They are
// those this program was compiled from, so an agent built from them always
// matches it, with or without a checkout.
func AgentSource() fs.FS { return source }
