//go:build !linux

package agent

import "errors"

// Serve works only on Linux.
func Serve() error { return errors.New("the agent runs only in a Linux sandbox") }
