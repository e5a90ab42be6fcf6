package lockfile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/toolhost/toolhost/internal/atomicfile"
	"github.com/toolhost/toolhost/internal/toolfolder"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/yamlfile"
)

// MaxSize is the ceiling on a lock file, in bytes.
const MaxSize = 256 << 20

// Locate returns the path of the lock that governs dir; it may not exist yet.
// A folder of tools has its own. One tool is governed by the lock of the
// nearest folder of tools that it is in, if there is one, so that an author
// cannot put a lock of their own in its place.
func Locate(dir string) string {
	folder := toolfolder.Of(dir)
	own := filepath.Join(folder, toolfolder.LockName)
	if !toolfolder.IsTool(folder) {
		return own
	}
	for range toolfolder.MaxDepth {
		if _, err := os.Lstat(filepath.Join(folder, ".git")); err == nil && folder != filepath.Dir(own) {
			break
		}
		folder = filepath.Join(folder, "..")
		// Anyone can leave a file in a folder such as /tmp.
		if info, err := os.Stat(folder); err != nil || info.Mode()&fs.ModeSticky != 0 {
			break
		}
		if _, err := os.Lstat(filepath.Join(folder, toolfolder.LockName)); err == nil {
			return filepath.Join(folder, toolfolder.LockName)
		}
	}
	return own
}

// Read reads a lock file. If there is none, the error matches [fs.ErrNotExist].
func Read(path string) (Lock, error) {
	lock, _, err := read(path)
	return lock, err
}

func read(path string) (_ Lock, order []string, _ error) {
	data, err := yamlfile.ReadFile(os.OpenFile, path, MaxSize)
	if err != nil {
		return nil, nil, &yamlfile.Error{Path: path, Message: fmt.Sprintf("cannot read the lock: %v", yamlfile.Cause(err)), Err: err}
	}
	return parse(path, data)
}

// ReadOrEmpty is [Read], except that a file which does not exist approves nothing.
func ReadOrEmpty(path string) (Lock, error) {
	if IsAbsent(path) {
		return Lock{}, nil
	}
	return Read(path)
}

// IsAbsent reports whether nothing is at path, not even a broken link.
func IsAbsent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// Update changes a lock file atomically, and one process at a time. If change fails, nothing is written.
func Update(ctx context.Context, path string, change func(Lock) error) error {
	// The folder is what gets locked, as the file is replaced. Windows cannot lock one.
	if runtime.GOOS != "windows" {
		folder := flock.New(filepath.Dir(path), flock.SetFlag(os.O_RDONLY))
		if _, err := folder.TryLockContext(ctx, 10*time.Millisecond); err != nil {
			return fmt.Errorf("cannot lock the folder of %s: %w", path, err)
		}
		defer folder.Close()
	}
	lock, order, err := read(path)
	if IsAbsent(path) {
		lock = Lock{}
	} else if err != nil {
		return err
	}
	before := lock.encode(order)
	if err := change(lock); err != nil {
		return err
	}
	after := lock.encode(order)
	if bytes.Equal(before, after) {
		return nil
	}
	if len(after) > MaxSize {
		return fmt.Errorf("%s would pass the ceiling of %s; split the tools among folders", path, units.Size(MaxSize))
	}
	if _, err := Parse(path, after); err != nil {
		return fmt.Errorf("the new lock would not read back, so it was not written: %w", err)
	}
	return atomicfile.Write(path, after)
}

// UseUnionMerge tells git, in a .gitattributes beside the lock, to keep both
// sides where two new tools sort next to each other. It returns the file if it changed it.
func UseUnionMerge(path string) (string, error) {
	if toolfolder.IsTool(filepath.Dir(path)) || filepath.Base(path) != toolfolder.LockName {
		return "", nil
	}
	file := filepath.Join(filepath.Dir(path), ".gitattributes")
	if info, err := os.Lstat(file); err == nil && !info.Mode().IsRegular() {
		return "", nil
	}
	text, err := yamlfile.ReadFile(os.OpenFile, file, 1<<20)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if slices.ContainsFunc(bytes.Fields(text), func(word []byte) bool { return bytes.HasSuffix(word, []byte(toolfolder.LockName)) }) {
		return "", nil
	}
	if len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
		text = append(text, '\n')
	}
	return file, atomicfile.Write(file, append(text, toolfolder.LockName+" merge=union\n"...))
}
