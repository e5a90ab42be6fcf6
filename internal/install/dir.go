// Package install keeps what is large and slow to make: programs, images and
// the guest agent. Any number of processes can share one installation.
package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// EnvVar names the installation's folder in place of the default.
const EnvVar = "TOOLHOST_INSTALL"

// format is the folder that holds all else. A new layout takes a new name.
const format = "v1"

// A Dir is the folder of an installation. The zero value is the default one.
type Dir string

// String returns the folder as an absolute path.
func (d Dir) String() string {
	dir := string(d)
	if dir == "" {
		dir = defaultDir()
	}
	if abs, err := filepath.Abs(dir); err == nil {
		return abs
	}
	return dir
}

func defaultDir() string {
	if dir := os.Getenv(EnvVar); dir != "" {
		return dir
	}
	// Root's does not follow HOME, which differs between a shell, sudo and a service.
	if cache, err := os.UserCacheDir(); err == nil && os.Geteuid() != 0 {
		return filepath.Join(cache, "toolhost", "install")
	}
	return "/var/lib/toolhost/install"
}

// Path returns where the entry with this slash-separated name is kept.
func (d Dir) Path(name string) string {
	return filepath.Join(d.String(), format, filepath.FromSlash(name))
}

// Ensure returns the folder of the named entry. If there is none, fill makes its
// contents in an empty folder, which then takes its place whole or not at all.
// Of several callers, in any process, one fills and the others wait.
func (d Dir) Ensure(ctx context.Context, name string, fill func(dir string) error) (string, error) {
	path := d.Path(name)
	if exists(path) {
		return path, nil
	}
	unlock, err := d.Lock(ctx, name)
	if err != nil {
		return "", err
	}
	defer unlock()
	if exists(path) {
		return path, nil
	}

	// The name is fixed, so the next attempt clears what a killed one left.
	partial := path + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	if err := os.Mkdir(partial, 0o755); err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := fill(partial); err != nil {
		return "", err
	}
	if err := flush(partial); err != nil {
		return "", err
	}
	if err := os.Rename(partial, path); err != nil {
		return "", err
	}
	return path, nil
}

// Lock waits until no other caller, in any process, holds the name.
func (d Dir) Lock(ctx context.Context, name string) (unlock func(), err error) {
	path := d.Path(name) + ".lock"
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("%w (set %s to a folder that you can write)", err, EnvVar)
	}
	lock := flock.New(path)
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	return func() { _ = lock.Unlock() }, nil
}

// Load reads the named record into v, and reports whether there is one.
func (d Dir) Load(name string, v any) (bool, error) {
	path := d.Path(name)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if err := json.Unmarshal(data, v); err != nil {
		return false, fmt.Errorf("%s is damaged (delete it and run `toolhost setup`): %w", path, err)
	}
	return true, nil
}

// Save replaces the named record in one step.
func (d Dir) Save(name string, v any) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	path := d.Path(name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".record-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(append(data, '\n'))
	if err := errors.Join(err, file.Chmod(0o644), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
