//go:build !linux

package agent

import (
	"errors"
	"io"
)

// Serve works only on Linux.
func Serve(io.ReadWriter) error { return errors.New("the agent runs only in a Linux sandbox") }
