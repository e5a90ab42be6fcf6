// Package images turns a manifest's run.image into a root folder that any
// sandbox can mount. Each is unpacked once, kept under its digest and never changed.
package images

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/manifests"
)

const defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// An Image is a root filesystem, ready to mount read-only.
type Image struct {
	// Root is readable by every user, has no setuid file or device, and has each mount point.
	Root string `json:"-"`
	// Digest names the contents, as "sha256:...".
	Digest string `json:"digest"`
	// Env is the environment that the image asks for. It always has PATH.
	Env []string `json:"env"`
}

// A Store holds the images of an installation. The zero value is ready for concurrent use.
type Store struct {
	Dir install.Dir
	// Logger is told of progress. Nil is quiet.
	Logger *slog.Logger
	// MaxSize bounds an unpacked image. Zero means [imageref.MaxSize].
	MaxSize int64
	// Update asks the registry again what a tag stands for. Otherwise the first answer holds.
	Update bool

	noPull bool
}

// ForTool returns the image that a tool runs in, and fetches or unpacks it if need be.
func (s Store) ForTool(ctx context.Context, tool *manifests.Tool) (Image, error) {
	dir := filepath.Dir(tool.Path)
	if tool.ImageDigest != "" {
		return s.local(ctx, dir, path.Clean(tool.Run.Image), tool.ImageDigest)
	}
	ref, err := imageref.Parse(dir, tool.Run.Image)
	if err != nil {
		return Image{}, err
	}
	if ref.Kind == imageref.Local {
		return Image{}, errChanged(ref.Name)
	}
	s.noPull = tool.Run.NoPull
	return s.Resolve(ctx, dir, ref)
}

// Resolve returns an image as it is now. A local one is looked for in dir.
func (s Store) Resolve(ctx context.Context, dir string, ref imageref.Ref) (Image, error) {
	switch ref.Kind {
	case imageref.Builtin:
		return s.Builtin(ref.Name)
	case imageref.Local:
		digest, err := imageref.Digest(dir, ref.Name)
		if err != nil {
			return Image{}, err
		}
		return s.local(ctx, dir, ref.Name, digest)
	default:
		img, err := s.pull(ctx, ref)
		if err != nil {
			return Image{}, fmt.Errorf("image %q: %w", ref.Name, err)
		}
		return img, nil
	}
}

// entry is an image's name in the installation. Each kind of source computes
// digests in its own way, so each has its own names.
func entry(kind, digest string) string {
	return "images/" + kind + "-" + strings.TrimPrefix(digest, "sha256:")
}

// A filler unpacks an image and returns its environment. It may use the path
// staging, which does not yet exist, for files of its own.
type filler func(root *tree, staging string) (env []string, err error)

func (s Store) ensure(ctx context.Context, kind, digest string, fill filler) (Image, error) {
	name := entry(kind, digest)
	_, err := s.Dir.Ensure(ctx, name, func(dir string) error {
		// A private image is not for the machine's other users to read.
		if err := os.Chmod(dir, 0o700); err != nil {
			return err
		}
		root, err := s.newTree(ctx, filepath.Join(dir, "root"))
		if err != nil {
			return err
		}
		defer root.close()
		staging := filepath.Join(dir, "staging")
		env, err := fill(root, staging)
		if err != nil {
			return err
		}
		if len(root.top.children) == 0 {
			return errors.New("it holds no files")
		}
		record, err := json.Marshal(Image{Digest: digest, Env: cleanEnv(env)})
		return errors.Join(err, root.makeMountPoints(), os.RemoveAll(staging),
			os.WriteFile(filepath.Join(dir, "image.json"), record, 0o644))
	})
	if err != nil {
		return Image{}, err
	}
	img, found, err := s.load(name)
	if err == nil && !found {
		err = fmt.Errorf("%s is damaged (delete it and run `toolhost setup`)", s.Dir.Path(name))
	}
	return img, err
}

func (s Store) load(name string) (Image, bool, error) {
	img := Image{Root: s.Dir.Path(name + "/root")}
	found, err := s.Dir.Load(name+"/image.json", &img)
	return img, found, err
}

// cleanEnv drops what no process could be given, and adds PATH if there is none.
func cleanEnv(env []string) []string {
	env = slices.DeleteFunc(slices.Clone(env), func(v string) bool {
		return strings.Index(v, "=") < 1 || strings.Contains(v, "\x00")
	})
	if !slices.ContainsFunc(env, func(v string) bool { return strings.HasPrefix(v, "PATH=") }) {
		env = append(env, defaultPath)
	}
	return env
}

func (s Store) newTree(ctx context.Context, dir string) (*tree, error) {
	return newTree(ctx, dir, cmp.Or(s.MaxSize, imageref.MaxSize))
}

func (s Store) progress(message string, args ...any) {
	if s.Logger != nil {
		s.Logger.Info(message, args...)
	}
}
