package main

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// devStore returns the folder in which dev's server keeps its streams. Each folder
// of tools has its own, so that its jobs and files outlast a restart. Two servers
// cannot share one, so a second dev of the same tools gets one that goes when it ends.
func (g *globals) devStore(tools string, logger *slog.Logger) (dir string, release func(), err error) {
	if dir, release, err = g.lockDevStore(tools); err == nil {
		return dir, release, nil
	}
	logger.Info("jobs and files will last only until this server stops", "reason", err)
	dir, err = os.MkdirTemp("", "toolhost-dev-")
	return dir, func() { _ = os.RemoveAll(dir) }, err
}

func (g *globals) lockDevStore(tools string) (dir string, release func(), err error) {
	state := g.chosenState()
	if state == "" {
		if state, err = os.UserCacheDir(); err != nil {
			return "", nil, err
		}
		state = filepath.Join(state, "toolhost")
	}
	if tools, err = filepath.Abs(tools); err != nil {
		return "", nil, err
	}
	dir = filepath.Join(state, "dev", fmt.Sprintf("%.8x", sha256.Sum256([]byte(tools))))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", nil, err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return "", nil, err
	} else if !locked {
		return "", nil, fmt.Errorf("another toolhost dev is using %s", dir)
	}
	return dir, func() { _ = lock.Unlock() }, nil
}
