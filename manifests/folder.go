package manifests

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/internal/toolfolder"
	"github.com/toolhost/toolhost/internal/yamlfile"
)

const (
	maxFolderEntries = 100_000
	maxFolderDepth   = 64
)

// leftOut reports whether a file is neither pinned nor given to the tool. The
// manifest is pinned by its meaning, so its comments must be out of the tool's reach.
func leftOut(name string) bool {
	return toolfolder.IsManifest(name) || name == toolfolder.TestsName || name == toolfolder.LockName ||
		strings.HasPrefix(name, "."+toolfolder.LockName) ||
		slices.Contains([]string{".git", ".DS_Store", "__pycache__"}, path.Base(name))
}

type folderWalk struct {
	root           *os.Root
	image          string // a path to leave out
	files          []FolderEntry
	entries        int
	bytes, ceiling int64
}

func (r Reader) readFolder(root *os.Root, tool *Tool) *Error {
	walk := folderWalk{root: root, ceiling: cmp.Or(r.MaxFolder, DefaultMaxFolder)}
	image, err := imageref.Parse(root.Name(), tool.Run.Image)
	if err == nil && image.Kind == imageref.Local {
		walk.image = image.Name
		tool.ImageDigest, err = imageref.Digest(root.Name(), image.Name)
	}
	if err != nil {
		return &Error{Message: err.Error()}
	}
	if err := walk.add(".", nil); err != nil {
		return &Error{Message: err.Error()}
	}
	slices.SortFunc(walk.files, func(a, b FolderEntry) int { return strings.Compare(a.Path, b.Path) })
	if plugin := tool.Run.Plugin; plugin != "" && !slices.ContainsFunc(walk.files, func(f FolderEntry) bool { return f.Path == plugin }) {
		return &Error{Message: fmt.Sprintf("%q does not exist; build it, or correct its name", plugin), Err: fs.ErrNotExist}
	}
	digest := sha256.New()
	fmt.Fprintln(digest, "toolhost folder 1")
	for _, file := range walk.files {
		fmt.Fprintf(digest, "%o %x %s\x00", uint32(file.Mode), sha256.Sum256(file.Data), file.Path)
	}
	if tool.ImageDigest != "" {
		fmt.Fprintf(digest, "image %s\x00", tool.ImageDigest)
	}
	tool.Folder, tool.Digest = walk.files, fmt.Sprintf("sha256:%x", digest.Sum(nil))
	return nil
}

// add reads a file or a folder. A link that stays inside is read as a copy of its target.
func (w *folderWalk) add(name string, parents []fs.FileInfo) error {
	if w.entries++; w.entries > maxFolderEntries || len(parents) > maxFolderDepth {
		return fmt.Errorf("the folder is past the ceiling of %d files or %d levels; put libraries in an image", maxFolderEntries, maxFolderDepth)
	}
	info, err := w.root.Stat(name)
	if err != nil {
		return errors.New(describeReadError(name, err, "folder"))
	}
	if !info.IsDir() {
		return w.addFile(name, info)
	}
	if slices.ContainsFunc(parents, func(parent fs.FileInfo) bool { return os.SameFile(parent, info) }) {
		return fmt.Errorf("%q is a link to a folder that contains it; remove it", name)
	}
	children, err := fs.ReadDir(w.root.FS(), name)
	if err != nil {
		return errors.New(describeReadError(name, err, "folder"))
	}
	for _, child := range children {
		if childName := path.Join(name, child.Name()); !leftOut(childName) && childName != w.image {
			if err := w.add(childName, append(parents, info)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *folderWalk) addFile(name string, info fs.FileInfo) error {
	data, err := yamlfile.ReadFile(w.root.OpenFile, name, w.ceiling-w.bytes)
	if _, ok := errors.AsType[*yamlfile.CeilingError](err); ok {
		name, err = "the folder", &yamlfile.CeilingError{Ceiling: w.ceiling}
	}
	if err != nil {
		return errors.New(describeReadError(name, err, "folder"))
	}
	mode := fs.FileMode(0o644)
	if info.Mode()&0o100 != 0 {
		mode = 0o755
	}
	w.bytes += int64(len(data))
	w.files = append(w.files, FolderEntry{Path: name, Mode: mode, Data: data})
	return nil
}
