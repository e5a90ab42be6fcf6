//go:build linux

package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/toolhost/toolhost/internal/install"
)

const (
	parent = "snapshots"
	// kept is how many snapshots stay, of those that were used last.
	kept = 32

	version    = 1
	recordFile = "snapshot.json"
	stateFile  = "state"
	memoryFile = "memory"
)

// A Key lists all that a snapshot depends on.
type Key string

func (k Key) entry() string {
	return fmt.Sprintf("%s/%x", parent, sha256.Sum256(fmt.Append(nil, version, k)))
}

type record struct {
	Version int    `json:"version"`
	Key     Key    `json:"key"`
	State   string `json:"state"`
	Memory  string `json:"memory"`
}

func recordOf(key Key, dir string) (record, error) {
	state, stateErr := checksum(filepath.Join(dir, stateFile))
	memory, memoryErr := checksum(filepath.Join(dir, memoryFile))
	return record{version, key, state, memory}, errors.Join(stateErr, memoryErr)
}

// A Store holds the snapshots of an installation. Any number of processes can share it.
type Store struct {
	Dir    install.Dir
	Logger *slog.Logger
}

// A Maker boots a guest, and hands save its state and its memory.
type Maker func(save func(state, memory *os.File) error) error

// Get returns the files of a sound snapshot, and whether it had to make them.
func (s Store) Get(ctx context.Context, key Key, build Maker) (state, memory string, made bool, err error) {
	for range 2 {
		var dir string
		dir, err = s.Dir.Ensure(ctx, key.entry(), func(dir string) error {
			s.prune()
			made = true
			return build(func(state, memory *os.File) error { return write(key, dir, state, memory) })
		})
		if err != nil {
			return "", "", false, err
		}
		if !made {
			err = check(key, dir)
		}
		if err == nil {
			_ = os.Chtimes(dir, time.Time{}, time.Now()) // at worst it is pruned early
			return filepath.Join(dir, stateFile), filepath.Join(dir, memoryFile), made, nil
		}
		s.Logger.Warn("a snapshot is damaged; making it again", "folder", dir, "cause", err)
		if err := s.Discard(ctx, key); err != nil {
			return "", "", false, err
		}
	}
	return "", "", false, err
}

// Discard removes a snapshot. Clones of it go on.
func (s Store) Discard(ctx context.Context, key Key) error {
	unlock, err := s.Dir.Lock(ctx, key.entry())
	if err != nil {
		return err
	}
	defer unlock()
	return os.RemoveAll(s.Dir.Path(key.entry()))
}

func write(key Key, dir string, state, memory *os.File) error {
	// It holds some of its image, which may be private.
	if err := os.Chmod(dir, 0o700); err != nil {
		return err
	}
	for name, from := range map[string]*os.File{stateFile: state, memoryFile: memory} {
		to, err := os.Create(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		if err := errors.Join(Copy(to, from), to.Chmod(0o444), to.Close()); err != nil {
			return err
		}
	}
	r, err := recordOf(key, dir)
	if err != nil {
		return err
	}
	text, _ := json.MarshalIndent(r, "", "  ") // strings and a number always encode
	return os.WriteFile(filepath.Join(dir, recordFile), text, 0o644)
}

func check(key Key, dir string) error {
	var recorded record
	text, err := os.ReadFile(filepath.Join(dir, recordFile))
	if err == nil {
		err = json.Unmarshal(text, &recorded)
	}
	if err != nil {
		return err
	}
	actual, err := recordOf(key, dir)
	if err == nil && actual != recorded {
		err = errors.New("it differs from its record")
	}
	return err
}

// prune needs no lock: an open snapshot does not need its files, and one that is half removed counts as damaged.
func (s Store) prune() {
	var folders []fs.FileInfo
	entries, _ := os.ReadDir(s.Dir.Path(parent))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.IsDir() && len(info.Name()) == 2*sha256.Size {
			folders = append(folders, info)
		}
	}
	slices.SortFunc(folders, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, folder := range folders[min(kept-1, len(folders)):] {
		_ = os.RemoveAll(s.Dir.Path(parent + "/" + folder.Name()))
	}
}
