package images

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/toolhost/toolhost/internal/imageref"
)

// local unpacks an image from a tool's folder. Even a plain root folder is
// copied, so that what runs is what was pinned, whatever happens to the original.
func (s Store) local(ctx context.Context, toolDir, name, pin string) (Image, error) {
	return s.ensure(ctx, "local", pin, func(root *tree, staging string) ([]string, error) {
		s.progress("unpacking image", "path", name)
		digest, err := imageref.Walk(toolDir, name, func(entry *tar.Header, contents io.Reader) error {
			if entry.Name == "." && entry.Typeflag == tar.TypeReg {
				return root.addLayer(contents)
			}
			return root.add(entry, contents)
		})
		if err != nil {
			return nil, err
		}
		if digest != pin {
			return nil, errChanged(name)
		}
		env, err := s.expand(ctx, root, staging)
		if err != nil {
			return nil, fmt.Errorf("image %q: %w", name, err)
		}
		return env, nil
	})
}

func errChanged(name string) error {
	return fmt.Errorf("image %q has changed since the tool was read (load the tool again)", name)
}

// expand replaces a tree that holds a saved image with the files of its layers.
// Any other tree is a root filesystem already.
func (s Store) expand(ctx context.Context, root *tree, staging string) ([]string, error) {
	saved, found, err := readSaved(root.root.FS())
	if err != nil || !found {
		return nil, err
	}
	dir := root.root.Name()
	if err := os.Rename(dir, staging); err != nil {
		return nil, err
	}
	staged := root.root
	fresh, err := s.newTree(ctx, dir)
	if err != nil {
		return nil, err
	}
	defer staged.Close()
	*root = *fresh
	for _, layer := range saved.layers {
		if err := addSavedLayer(root, staged.FS(), layer); err != nil {
			return nil, fmt.Errorf("layer %.100q: %w", layer, err)
		}
	}
	return saved.env, nil
}

func addSavedLayer(root *tree, saved fs.FS, name string) error {
	file, err := saved.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(root.addLayer(file), file.Close())
}
