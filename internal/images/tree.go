package images

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/internal/units"
)

const (
	maxPathLength = 2048
	maxLinkHops   = 40

	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
)

// A tree unpacks untrusted archive entries, as root, into an empty folder.
//
// It keeps its own map of what it wrote, and follows links in that map as the
// sandbox will, with the folder as "/". So the kernel is never asked to follow
// one, and os.Root is a second line of defence.
//
// Owners are dropped, and every mode becomes 0644 or 0755: whoever the sandbox
// runs as can read it all, and nothing is setuid. Devices and pipes are dropped.
type tree struct {
	ctx  context.Context
	root *os.Root
	top  *node
	// layer counts the layers applied. A whiteout hides only what an earlier one wrote.
	layer int

	maxSize, size int64
	entries       int
}

// A node is a folder if it has children, a symbolic link if it has a target, and else a file.
type node struct {
	path     string
	parent   *node
	children map[string]*node
	target   string
	layer    int
}

func newTree(ctx context.Context, dir string, maxSize int64) (*tree, error) {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	top := &node{path: ".", children: map[string]*node{}}
	top.parent = top
	return &tree{ctx: ctx, root: root, top: top, maxSize: maxSize}, nil
}

func (t *tree) close() { _ = t.root.Close() }

// add applies one entry.
func (t *tree) add(entry *tar.Header, contents io.Reader) error {
	if err := t.ctx.Err(); err != nil {
		return err
	}
	if err := t.count(); err != nil {
		return err
	}
	if err := t.apply(entry, contents); err != nil {
		return fmt.Errorf("entry %.200q: %w", entry.Name, err)
	}
	return nil
}

func (t *tree) count() error {
	if t.entries++; t.entries > imageref.MaxEntries {
		return fmt.Errorf("the image is over the ceiling of %d files", imageref.MaxEntries)
	}
	return nil
}

func (t *tree) apply(entry *tar.Header, contents io.Reader) error {
	if entry.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	dir, name, err := t.locate(entry.Name)
	if err != nil || name == "." {
		return err
	}
	if name == opaqueWhiteout {
		return t.hideChildren(dir)
	}
	if hidden, ok := strings.CutPrefix(name, whiteoutPrefix); ok {
		return t.hide(dir.children[hidden])
	}
	old := dir.children[name]
	if entry.Typeflag == tar.TypeDir && old != nil && old.children != nil {
		old.layer = t.layer
		return nil
	}
	if err := t.remove(old); err != nil {
		return err
	}
	switch entry.Typeflag {
	case tar.TypeDir:
		_, err := t.mkdir(dir, name)
		return err
	case tar.TypeReg, tar.TypeGNUSparse:
		return t.write(t.attach(dir, name), entry, contents)
	case tar.TypeSymlink:
		return t.symlink(t.attach(dir, name), entry.Linkname)
	case tar.TypeLink:
		return t.hardLink(dir, name, entry.Linkname)
	default:
		return nil
	}
}

// locate returns the folder that holds an entry, made if need be, and its name there.
func (t *tree) locate(entryName string) (*node, string, error) {
	clean := path.Clean(strings.TrimLeft(entryName, "/"))
	if clean == ".." || strings.HasPrefix(clean, "../") {
		return nil, "", errors.New("its path leads outside the image")
	}
	hops := 0
	dir, err := t.descend(t.top, path.Dir(clean), &hops)
	return dir, path.Base(clean), err
}

func (t *tree) descend(dir *node, folders string, hops *int) (*node, error) {
	if path.IsAbs(folders) {
		dir = t.top
	}
	for name := range strings.SplitSeq(folders, "/") {
		var err error
		switch child := dir.children[name]; {
		case name == "" || name == ".":
		case name == "..":
			dir = dir.parent
		case child == nil:
			if err = t.count(); err == nil {
				dir, err = t.mkdir(dir, name)
			}
		case child.children != nil:
			dir, child.layer = child, t.layer
		case child.target == "":
			err = fmt.Errorf("%.200q is not a folder", child.path)
		case *hops == maxLinkHops:
			err = errors.New("its path has too many symbolic links")
		default:
			*hops++
			dir, err = t.descend(dir, child.target, hops)
		}
		if err != nil {
			return nil, err
		}
	}
	return dir, nil
}

func (t *tree) attach(dir *node, name string) *node {
	n := &node{path: path.Join(dir.path, name), parent: dir, layer: t.layer}
	dir.children[name] = n
	return n
}

func (t *tree) mkdir(dir *node, name string) (*node, error) {
	n := t.attach(dir, name)
	if len(n.path) > maxPathLength {
		return nil, fmt.Errorf("its path is longer than %d bytes", maxPathLength)
	}
	n.children = map[string]*node{}
	if err := t.root.Mkdir(n.path, 0o755); err != nil {
		return nil, err
	}
	return n, t.root.Chmod(n.path, 0o755)
}

func (t *tree) write(n *node, entry *tar.Header, contents io.Reader) error {
	if entry.Size > t.maxSize-t.size {
		return t.tooLarge()
	}
	t.size += entry.Size
	mode := os.FileMode(0o644)
	if entry.Mode&0o111 != 0 {
		mode = 0o755
	}
	file, err := t.root.OpenFile(n.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, contents, entry.Size)
	if err := errors.Join(err, file.Chmod(mode), file.Close()); err != nil {
		return err
	}
	// Python trusts its bytecode only while the source's time is unchanged.
	return t.root.Chtimes(n.path, entry.ModTime, entry.ModTime)
}

func (t *tree) tooLarge() error {
	return fmt.Errorf("the image is over the ceiling of %s unpacked", units.Size(t.maxSize))
}

func (t *tree) symlink(n *node, target string) error {
	n.target = target
	return t.root.Symlink(target, n.path)
}

func (t *tree) hardLink(dir *node, name, target string) error {
	sourceDir, sourceName, err := t.locate(target)
	if err != nil {
		return err
	}
	source := sourceDir.children[sourceName]
	switch {
	case source == nil || source.children != nil || dir.children[name] != nil:
		return fmt.Errorf("it links to %.200q, which is no file of the image", target)
	case source.target != "":
		return t.symlink(t.attach(dir, name), source.target)
	default:
		return t.root.Link(source.path, t.attach(dir, name).path)
	}
}

func (t *tree) remove(n *node) error {
	if n == nil {
		return nil
	}
	delete(n.parent.children, path.Base(n.path))
	return t.root.RemoveAll(n.path)
}

// hide removes what earlier layers put at or below n.
func (t *tree) hide(n *node) error {
	if n == nil || n.layer < t.layer {
		return t.remove(n)
	}
	return t.hideChildren(n)
}

func (t *tree) hideChildren(dir *node) error {
	for _, child := range dir.children {
		if err := t.hide(child); err != nil {
			return err
		}
	}
	return nil
}

// mountPoints are where a sandbox mounts its own filesystems. Each is made a real,
// empty folder, so no runtime writes into a shared image or follows a link in it.
var mountPoints = []string{"dev", "in", "mnt", "out", "proc", "sys", "tmp", "tool", "toolhost"}

func (t *tree) makeMountPoints() error {
	for _, name := range mountPoints {
		if err := t.remove(t.top.children[name]); err != nil {
			return err
		}
		if _, err := t.mkdir(t.top, name); err != nil {
			return err
		}
	}
	return nil
}
