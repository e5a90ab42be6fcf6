package registry

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

const (
	// entryPrefix carries the version of the cache's layout.
	entryPrefix = "v1-"
	// keepUnused is how long a folder outlasts its last use, once its version is not served. Other workers may share the cache.
	keepUnused = 24 * time.Hour
)

// A cache holds the folders of fetched tools, so that one can be loaded again
// while JetStream is away. It is read as any tool's folder is, and trusted no more.
type cache struct {
	dir    string
	code   *blobs
	reader manifests.Reader
}

func entryName(parts []string) string {
	return fmt.Sprintf("%s%.16x", entryPrefix, sha256.Sum256([]byte(strings.Join(parts, " "))))
}

// fetch is a [host.Release.Fetch].
func (c *cache) fetch(ctx context.Context, pin *lockfile.Pin, parts []string) (*manifests.Tool, error) {
	entry := filepath.Join(c.dir, entryName(parts))
	tool, err := c.read(entry, pin)
	// An upload of the same code can purge what is being read.
	for attempt := 0; err != nil && attempt < 3 && ctx.Err() == nil; attempt++ {
		time.Sleep(time.Duration(attempt) * 100 * time.Millisecond)
		if tool, err = c.download(ctx, entry, pin, parts); !errors.Is(err, errDamaged) {
			break
		}
	}
	switch {
	case err == nil:
		return tool, nil
	case errors.Is(err, errDamaged):
		return nil, tiers.Errorf(tiers.Internal, "version %s of %q cannot be loaded: %v", labelOf(pin), pin.Name, err)
	default:
		return nil, tiers.Errorf(tiers.Busy, "the code of %q could not be fetched from the registry (%v); it did not run, so try again shortly", pin.Name, err)
	}
}

func (c *cache) read(folder string, pin *lockfile.Pin) (*manifests.Tool, error) {
	tool, err := c.reader.ReadTool(folder)
	if err != nil {
		return nil, fmt.Errorf("%s; %w", strings.ReplaceAll(err.Error(), folder+string(filepath.Separator), ""), errDamaged)
	}
	if got := lockfile.PinOf(tool); !got.Equal(pin) {
		return nil, fmt.Errorf("its code or manifest is not what its record pins; %w", errDamaged)
	}
	_ = os.Chtimes(folder, time.Time{}, time.Now()) // marks it as in use
	return tool, nil
}

// download replaces an entry, and only with a folder that matches the pin.
func (c *cache) download(ctx context.Context, entry string, pin *lockfile.Pin, parts []string) (*manifests.Tool, error) {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, err
	}
	draft, err := os.MkdirTemp(c.dir, entryPrefix+"draft-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(draft)
	root, err := os.OpenRoot(draft)
	if err != nil {
		return nil, err
	}
	room := c.room(pin)
	for _, part := range parts {
		if err == nil {
			err = c.addPart(ctx, part, root, &room)
		}
	}
	if err = errors.Join(err, root.Close()); err != nil {
		return nil, err
	}
	tool, err := c.read(draft, pin)
	if err != nil {
		return nil, err
	}
	if other, err := c.read(entry, pin); err == nil {
		return other, nil // another load came first, and may be reading it
	}
	_ = os.RemoveAll(entry)
	if err := os.Rename(draft, entry); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	tool.Path = filepath.Join(entry, filepath.Base(tool.Path))
	return tool, nil
}

// room is the most that a tool's archives may hold. Reading the folder then applies each ceiling exactly.
func (c *cache) room(pin *lockfile.Pin) int64 {
	room := 4 * cmp.Or(c.reader.MaxManifest, manifests.DefaultMaxManifest)
	if pin.Run.Wasm != "" {
		return room + cmp.Or(c.reader.MaxModule, manifests.DefaultMaxModule)
	}
	if room += cmp.Or(c.reader.MaxFolder, manifests.DefaultMaxFolder) + 64<<20; pin.ImageDigest != "" {
		room += imageref.MaxSize + 512*imageref.MaxEntries
	}
	return room
}

// addPart checks all of an archive against its digest before it unpacks any.
func (c *cache) addPart(ctx context.Context, part string, into *os.Root, room *int64) error {
	file, err := os.CreateTemp(c.dir, entryPrefix+"part-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := c.code.get(ctx, part, *room, file); err != nil {
		return err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err = unpack(file, into, room); err != nil && !errors.Is(err, syscall.ENOSPC) {
		return fmt.Errorf("its archive cannot be unpacked: %w; %w", err, errDamaged)
	}
	return err
}

// prune removes what is neither kept, by its entry's name, nor lately used.
func (c *cache) prune(keep map[string]bool) {
	entries, _ := os.ReadDir(c.dir)
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil && strings.HasPrefix(entry.Name(), entryPrefix) && !keep[entry.Name()] && time.Since(info.ModTime()) > keepUnused {
			_ = os.RemoveAll(filepath.Join(c.dir, entry.Name()))
		}
	}
}
