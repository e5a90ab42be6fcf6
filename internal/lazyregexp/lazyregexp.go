// Package lazyregexp is for the packages that a sandbox's agent links. It starts once for
// every call and matches none of their patterns, so it should not pay to compile them.
package lazyregexp

import (
	"regexp"
	"sync"
)

// New returns a function that compiles the pattern when it is first called.
func New(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
