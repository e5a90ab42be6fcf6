//go:build !linux

package verify

import (
	"errors"
	"time"
)

type readWatcher struct{}

func watchReads(string) (*readWatcher, error) { return nil, errors.ErrUnsupported }
func (*readWatcher) seen(time.Duration) bool  { return false }
func (*readWatcher) close()                   {}
