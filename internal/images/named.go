package images

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"

	"github.com/toolhost/toolhost/internal/imageref"
)

var (
	entryName  = regexp.MustCompile(`^[a-z]+-[0-9a-f]{64}$`)
	digestName = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
)

// Name returns what [Store.Named] knows the image by.
func (img Image) Name() string { return filepath.Base(filepath.Dir(img.Root)) }

// Named returns an installed image. The name may come from anyone.
func (s Store) Named(name string) (img Image, found bool, err error) {
	if !entryName.MatchString(name) {
		return Image{}, false, nil
	}
	return s.load("images/" + name)
}

// Installed returns the image of a manifest's run.image, and of its pin if it is kept in the tool's
// folder. It fetches nothing and reads no tool's folder, so its arguments may come from anyone.
func (s Store) Installed(ctx context.Context, image, pin string) (img Image, found bool, err error) {
	switch {
	case pin != "":
		return s.byDigest("local", pin)
	case image == "":
		image = imageref.Base
		fallthrough
	case image == imageref.Base || image == imageref.Python:
		img, err = s.Builtin(image)
		return img, err == nil, err
	}
	ref := imageref.Ref{Kind: imageref.Registry, Name: image}
	if at := len(image) - len("sha256:") - 2*sha256.Size; at > 0 && image[at-1] == '@' && digestName.MatchString(image[at:]) {
		return s.byDigest("registry", image[at:])
	}
	s.noPull, s.Update = true, false
	if img, err = s.pull(ctx, ref); errors.Is(err, errNoPull) {
		return Image{}, false, nil
	}
	return img, err == nil, err
}

func (s Store) byDigest(kind, digest string) (Image, bool, error) {
	if !digestName.MatchString(digest) {
		return Image{}, false, nil
	}
	return s.load(entry(kind, digest))
}

// Uploaded returns the image that [Store.Upload] made of the archive with this digest.
func (s Store) Uploaded(digest string) (img Image, found bool, err error) {
	return s.byDigest("upload", digest)
}

// Upload installs a root filesystem from a tar archive, under the digest of the bytes that it read.
func (s Store) Upload(ctx context.Context, archive io.Reader) (Image, error) {
	spool, err := os.CreateTemp(s.Dir.Path("images"), ".upload-")
	if err != nil {
		return Image{}, err
	}
	defer spool.Close()
	if err := os.Remove(spool.Name()); err != nil {
		return Image{}, err
	}
	hash := sha256.New()
	// An archive that is cut off here is not whole, and is refused as it is unpacked.
	size, err := io.Copy(io.MultiWriter(spool, hash), io.LimitReader(archive, 2*imageref.MaxSize))
	if err != nil {
		return Image{}, err
	}
	return s.ensure(ctx, "upload", fmt.Sprintf("sha256:%x", hash.Sum(nil)), func(root *tree, _ string) ([]string, error) {
		return nil, eachEntry(tar.NewReader(io.NewSectionReader(spool, 0, size)), root.add)
	})
}
