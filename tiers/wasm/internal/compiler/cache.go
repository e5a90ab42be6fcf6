// Package compiler compiles each module once, in a process of its own with
// bounded time and memory, and keeps the machine code on disk.
package compiler

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gofrs/flock"

	"github.com/toolhost/toolhost/tiers/wasm/internal/engine"
	"github.com/toolhost/toolhost/tiers/wasm/internal/program"
)

const (
	// entryPrefix carries the version of the cache's layout.
	entryPrefix  = "v1-"
	checksumFile = "checksum"
)

// A Cache is a folder with an entry for each module and engine. What it holds
// runs as the host's own code, so no other user may write to it.
type Cache struct {
	dir    string
	engine engine.Engine
	limits Limits
	logger *slog.Logger
	slots  chan struct{}
}

// NewCache opens dir, making it if need be. It may be read-only if it holds all that is asked of it.
func NewCache(dir string, e engine.Engine, limits Limits, logger *slog.Logger) (*Cache, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := checkPrivate(dir); err != nil {
		return nil, err
	}
	// Each compile uses every core. Two at once keep a slow one from holding up the rest.
	return &Cache{dir: dir, engine: e, limits: limits, logger: logger, slots: make(chan struct{}, 2)}, nil
}

// Load returns a module's code, compiling it unless a sound entry is there.
// The module must have passed [program.Inspect].
func (c *Cache) Load(ctx context.Context, module []byte) (engine.Module, error) {
	key := sha256.New()
	fmt.Fprintln(key, program.RewriteVersion, c.engine.Version(), runtime.GOOS, runtime.GOARCH)
	key.Write(module)
	entry := filepath.Join(c.dir, fmt.Sprintf("%s%s-%x", entryPrefix, c.engine.Name(), key.Sum(nil)))
	if compiled, err := c.open(entry); err == nil {
		return compiled, nil
	}

	lock := flock.New(entry+".lock", flock.SetPermissions(0o600))
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return nil, fmt.Errorf("locking the cache of compiled code: %w", err)
	}
	defer lock.Close()
	defer os.Remove(lock.Path()) // at worst, a latecomer compiles too
	compiled, err := c.open(entry)
	if err == nil {
		return compiled, nil
	}
	if _, statErr := os.Lstat(entry); statErr == nil {
		c.logger.Warn("cached code is unusable; compiling again", "entry", entry, "cause", err)
		if err := os.RemoveAll(entry); err != nil {
			return nil, err
		}
	}
	if err := c.compile(ctx, module, entry); err != nil {
		return nil, err
	}
	defer prune(c.dir, maxCacheBytes)
	return c.open(entry)
}

func (c *Cache) open(entry string) (engine.Module, error) {
	recorded, err := os.ReadFile(filepath.Join(entry, checksumFile))
	if err != nil {
		return nil, err
	}
	if err := checkPrivate(entry); err != nil {
		return nil, err
	}
	if actual, err := checksum(entry); err != nil || actual != string(recorded) {
		return nil, errors.Join(errors.New("it is damaged"), err)
	}
	_ = os.Chtimes(entry, time.Time{}, time.Now()) // marks it as in use, if the cache is writable
	return c.engine.Open(entry)
}

func (c *Cache) compile(ctx context.Context, module []byte, entry string) error {
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	draft, err := os.MkdirTemp(c.dir, entryPrefix+"draft-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	start := time.Now()
	if err := (job{Engine: c.engine.Name(), Dir: draft, Limits: c.limits}).spawn(ctx, module); err != nil {
		return err
	}
	c.logger.Debug("compiled a module", "engine", c.engine.Name(), "bytes", len(module), "took", time.Since(start))
	sum, err := checksum(draft)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(draft, checksumFile), []byte(sum), 0o600); err != nil {
		return err
	}
	if err := os.Rename(draft, entry); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// checksum finds damage, such as a write that a power cut tore. Ownership keeps out forgery.
func checksum(entry string) (string, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	var size int64
	err := filepath.WalkDir(entry, func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() || d.Name() == checksumFile {
			return err
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		n, err := io.CopyBuffer(sum, struct{ io.Reader }{f}, make([]byte, 1<<20))
		size += n
		return err
	})
	return fmt.Sprintf("%d bytes, crc32c %x\n", size, sum.Sum(nil)), err
}
