package wasm

import "github.com/toolhost/toolhost/tiers/wasm/internal/pages"

// Probe chooses how instances are restored, as [New] does. A process that will change its
// user calls it first: the fastest way needs a file in /proc that can then no longer be opened.
func Probe() { pages.Best() }
