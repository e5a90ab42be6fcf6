// Package workdir makes folders that outlast their process only until the next one is made.
package workdir

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

const (
	prefix   = "work-"
	lockName = "lock"
)

// A Dir is a private folder, locked for as long as it is in use.
type Dir struct {
	Path string
	lock *flock.Flock
}

// New makes a folder in parent, and removes those that killed processes have left there.
func New(parent string) (*Dir, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	// This keeps others from seeing a folder that has been made but not yet locked.
	guard := flock.New(filepath.Join(parent, lockName))
	if err := guard.Lock(); err != nil {
		return nil, err
	}
	defer guard.Close()
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
			if orphan, _ := claim(filepath.Join(parent, entry.Name())); orphan != nil {
				_ = orphan.Remove() // the next one tries again
			}
		}
	}
	path, err := os.MkdirTemp(parent, prefix)
	if err != nil {
		return nil, err
	}
	return claim(path)
}

func claim(path string) (*Dir, error) {
	lock := flock.New(filepath.Join(path, lockName))
	if locked, err := lock.TryLock(); !locked {
		return nil, errors.Join(errors.New("cannot lock "+path), err)
	}
	return &Dir{Path: path, lock: lock}, nil
}

// Remove removes the folder and all in it.
func (d *Dir) Remove() error {
	_ = os.RemoveAll(d.Path) // Windows keeps the lock until it is closed
	return errors.Join(d.lock.Close(), os.RemoveAll(d.Path))
}
