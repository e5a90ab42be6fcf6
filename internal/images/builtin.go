package images

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"path/filepath"
)

// A builtinRecord says which image a builtin name stands for.
type builtinRecord struct {
	Entry  string `json:"entry"`
	Origin string `json:"origin"`
}

func builtinName(name string) string { return "images/" + name + ".json" }

// Builtin returns the image that setup last installed as base or python.
func (s Store) Builtin(name string) (Image, error) {
	img, _, err := s.BuiltinOrigin(name)
	return img, err
}

// BuiltinOrigin is [Store.Builtin], with the origin given to [Store.SetBuiltin].
func (s Store) BuiltinOrigin(name string) (img Image, origin string, err error) {
	var record builtinRecord
	found, err := s.Dir.Load(builtinName(name), &record)
	if found {
		img, found, err = s.load(record.Entry)
	}
	if err == nil && !found {
		err = fmt.Errorf("the image %q is not installed in %s (run `toolhost setup` as root)", name, s.Dir)
	}
	return img, record.Origin, err
}

// SetBuiltin makes a builtin name stand for one of the store's images, for the
// tools loaded from now on. Origin is a note of how it was made.
func (s Store) SetBuiltin(name string, img Image, origin string) error {
	entry := "images/" + filepath.Base(filepath.Dir(img.Root))
	return s.Dir.Save(builtinName(name), builtinRecord{Entry: entry, Origin: origin})
}

// A Builder puts an image together for [Store.Build].
type Builder struct{ tree *tree }

// Root is the folder that is being filled.
func (b Builder) Root() string { return b.tree.root.Name() }

// Add adds one entry, and the folders above it.
func (b Builder) Add(entry *tar.Header, contents io.Reader) error { return b.tree.add(entry, contents) }

// AddArchive adds the entries of a tar archive that keep accepts.
func (b Builder) AddArchive(archive io.Reader, keep func(*tar.Header) bool) error {
	return b.tree.readArchive(archive, func(entry *tar.Header, contents io.Reader) error {
		if !keep(entry) {
			return nil
		}
		return b.Add(entry, contents)
	})
}

// Build returns the image that fill makes. The digest must cover all that goes into it.
func (s Store) Build(ctx context.Context, digest string, fill func(Builder) error) (Image, error) {
	return s.ensure(ctx, "built", digest, func(root *tree, _ string) ([]string, error) {
		return nil, fill(Builder{root})
	})
}
