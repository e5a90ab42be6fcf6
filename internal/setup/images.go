package setup

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/install"
)

// How a builtin image's origin begins.
const (
	fromPackages = "packages "
	fromOperator = "operator "
)

func (in *installer) images(ctx context.Context) error {
	for _, r := range recipes {
		img, err := in.image(ctx, r)
		if errors.Is(err, errNoApt) {
			err = fmt.Errorf("%w to make it with (bring your own: `toolhost setup --image %s=IMAGE`)", err, r.name)
		}
		if err != nil {
			return fmt.Errorf("image %s: %w", r.name, err)
		}
		in.Logger.Info("image "+r.name+" is ready", "digest", img.Digest)
	}
	return nil
}

func (in *installer) image(ctx context.Context, r recipe) (images.Image, error) {
	img, origin, err := in.store.BuiltinOrigin(r.name)
	switch source := in.Images[r.name]; {
	case source != "" && source != r.name:
		origin = fromOperator + source
		img, err = in.operatorsImage(ctx, source)
	case source == "" && err == nil && (strings.HasPrefix(origin, fromOperator) || origin == r.origin() && !in.Update):
		return img, nil
	default:
		origin = r.origin()
		err = in.step("making the image "+r.name, false, func() (err error) {
			img, err = in.makeImage(ctx, r)
			return err
		})
	}
	if err != nil {
		return images.Image{}, err
	}
	return img, in.store.SetBuiltin(r.name, img, origin)
}

// operatorsImage takes any path of the host's, which a manifest may not name.
func (in *installer) operatorsImage(ctx context.Context, source string) (images.Image, error) {
	dir := "."
	if path, err := filepath.EvalSymlinks(source); err == nil {
		if path, err = filepath.Abs(path); err != nil {
			return images.Image{}, err
		}
		dir, source = filepath.Dir(path), "./"+filepath.Base(path)
	} else if filepath.IsAbs(source) || strings.HasPrefix(source, ".") {
		return images.Image{}, err
	}
	ref, err := imageref.Parse(dir, source)
	if err != nil {
		return images.Image{}, err
	}
	return in.store.Resolve(ctx, dir, ref)
}

func (in *installer) makeImage(ctx context.Context, r recipe) (images.Image, error) {
	// The lock on setup keeps this folder ours.
	downloads := in.Dir.Path("downloads")
	if err := os.RemoveAll(downloads); err != nil {
		return images.Image{}, err
	}
	defer os.RemoveAll(downloads)
	debs, err := in.apt.download(ctx, downloads, r.packages)
	if err != nil {
		return images.Image{}, err
	}
	digest := sha256.New()
	fmt.Fprintln(digest, r.origin())
	var list strings.Builder
	for _, deb := range debs {
		data, err := os.ReadFile(deb)
		if err != nil {
			return images.Image{}, err
		}
		fmt.Fprintf(&list, "%x  %s\n", sha256.Sum256(data), filepath.Base(deb))
	}
	fmt.Fprint(digest, list.String())

	return in.store.Build(ctx, fmt.Sprintf("sha256:%x", digest.Sum(nil)), func(b images.Builder) error {
		var errs []error
		for _, name := range usrFolders {
			errs = append(errs, b.Add(&tar.Header{Typeflag: tar.TypeDir, Name: "usr/" + name}, nil), addLink(b, name, "usr/"+name))
		}
		for _, deb := range debs {
			if err := addPackage(ctx, b, deb); err != nil {
				return fmt.Errorf("%s: %w", filepath.Base(deb), err)
			}
		}
		for name, target := range r.links {
			errs = append(errs, addLink(b, name, target))
		}
		for name, text := range etcFiles {
			errs = append(errs, addFile(b, name, text))
		}
		errs = append(errs, addFile(b, "etc/toolhost-packages", list.String()))
		for _, command := range r.commands {
			errs = append(errs, runInside(ctx, b.Root(), command))
		}
		return errors.Join(errs...)
	})
}

func addLink(b images.Builder, name, target string) error {
	return b.Add(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}, nil)
}

func addFile(b images.Builder, name, text string) error {
	return b.Add(&tar.Header{Typeflag: tar.TypeReg, Name: name, Size: int64(len(text)), ModTime: time.Now()}, strings.NewReader(text))
}

func addPackage(ctx context.Context, b images.Builder, deb string) error {
	archive, err := install.Output(exec.CommandContext(ctx, "dpkg-deb", "--fsys-tarfile", deb))
	if err != nil {
		return err
	}
	return b.AddArchive(bytes.NewReader(archive), func(entry *tar.Header) bool {
		name := strings.TrimPrefix(entry.Name, "./")
		// A folder's entry would replace a link into /usr. Files make the folders they need.
		return entry.Typeflag != tar.TypeDir &&
			!slices.ContainsFunc(leftOut, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
}
