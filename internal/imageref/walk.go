package imageref

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"

	"github.com/toolhost/toolhost/internal/units"
)

// The ceilings of one image, unless the operator sets others.
const (
	MaxSize    = 8 << 30
	MaxEntries = 500_000
)

// A Visitor is handed one file, folder or symbolic link, and a file's contents.
type Visitor func(entry *tar.Header, contents io.Reader) error

// Digest returns "sha256:" and the digest of a [Local] image: of its names,
// contents, link targets and executable bits, but not its times or owners.
func Digest(toolDir, name string) (string, error) {
	return Walk(toolDir, name, func(*tar.Header, io.Reader) error { return nil })
}

// Walk visits a [Local] image in order, starting with "." for the image itself,
// and returns the [Digest] of the very bytes that it handed over.
func Walk(toolDir, name string, visit Visitor) (string, error) {
	root, err := os.OpenRoot(toolDir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	w := walker{root: root, visit: visit, hash: sha256.New()}
	info, err := root.Stat(name)
	if err == nil {
		err = w.walk(name, ".", info)
	}
	if err != nil {
		return "", fmt.Errorf("image %q: %w", name, err)
	}
	return fmt.Sprintf("sha256:%x", w.hash.Sum(nil)), nil
}

type walker struct {
	root    *os.Root
	visit   Visitor
	hash    hash.Hash
	size    int64
	entries int
}

// walk visits the entry at path in the tool's folder, which the image calls name.
func (w *walker) walk(path, name string, info fs.FileInfo) error {
	entry := &tar.Header{Name: name, ModTime: info.ModTime()}
	switch {
	case info.IsDir():
		entry.Typeflag = tar.TypeDir
	case info.Mode().IsRegular():
		entry.Typeflag, entry.Size, entry.Mode = tar.TypeReg, info.Size(), 0o644
		if info.Mode()&0o111 != 0 {
			entry.Mode = 0o755
		}
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := w.root.Readlink(path)
		if err != nil {
			return err
		}
		entry.Typeflag, entry.Linkname = tar.TypeSymlink, target
	default:
		return nil // Devices, pipes and sockets are no part of an image.
	}
	w.entries++
	if w.size += entry.Size; w.size > MaxSize || w.entries > MaxEntries {
		return fmt.Errorf("it is over the ceiling of %s or %d files", units.Size(MaxSize), MaxEntries)
	}
	fmt.Fprintf(w.hash, "%c %q %o %d %q\n", entry.Typeflag, name, entry.Mode, entry.Size, entry.Linkname)
	if entry.Typeflag == tar.TypeReg {
		return w.file(path, entry)
	}
	if err := w.visit(entry, nil); err != nil || !info.IsDir() {
		return err
	}
	children, err := fs.ReadDir(w.root.FS(), path)
	if err != nil {
		return err
	}
	for _, child := range children {
		info, err := child.Info()
		if err != nil {
			return err
		}
		if err := w.walk(path+"/"+child.Name(), name+"/"+child.Name(), info); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) file(path string, entry *tar.Header) error {
	file, err := w.root.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	limited := &io.LimitedReader{R: file, N: entry.Size}
	contents := io.TeeReader(limited, w.hash)
	if err := w.visit(entry, contents); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, contents); err != nil {
		return err
	}
	if limited.N != 0 {
		return fmt.Errorf("%q changed while it was read", path)
	}
	return nil
}
