// Package vmimage makes what a microVM boots from: its kernel, initramfs and disks.
// Each is kept in an installation under the digest of what it was made from.
package vmimage

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/erofs/go-erofs"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/internal/units"
)

// MaxDisk bounds the files on one disk, in bytes.
const MaxDisk = imageref.MaxSize

// A Tree is a folder of the host's, and where it goes on a disk.
type Tree struct{ Source, Target string }

// RootDisk returns the disk of one of the installation's images, and makes it if there is none.
func RootDisk(ctx context.Context, dir install.Dir, root string) (string, error) {
	// The name of an image's folder is its digest.
	folder, err := dir.Ensure(ctx, "disks/erofs1-"+filepath.Base(filepath.Dir(root)), func(folder string) error {
		// As with the image, a private one is not for other users to read.
		return errors.Join(os.Chmod(folder, 0o700), WriteDisk(ctx, filepath.Join(folder, "root.img"), Tree{root, "/"}))
	})
	if err != nil {
		return "", fmt.Errorf("making a disk of the image: %w", err)
	}
	return filepath.Join(folder, "root.img"), nil
}

// WriteDisk makes an erofs image that every user can read. Links are copied, never followed, and special files are left out.
func WriteDisk(ctx context.Context, file string, trees ...Tree) (err error) {
	out, err := os.OpenFile(file, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Chmod(0o444), out.Close()) }()
	disk := erofs.Create(out, erofs.WithTempDir(filepath.Dir(file)))
	err = walk(ctx, trees, func(root *os.Root, name, target string, info fs.FileInfo) error {
		return addEntry(disk, root, name, target, info)
	})
	return errors.Join(err, disk.Close())
}

// Fingerprint changes when a file in the trees does. It reads none of them.
func Fingerprint(ctx context.Context, trees ...Tree) (string, error) {
	sum := sha256.New()
	err := walk(ctx, trees, func(_ *os.Root, _, target string, info fs.FileInfo) error {
		_, err := fmt.Fprintf(sum, "%q %d %d %d\n", target, info.Mode(), info.Size(), info.ModTime().UnixNano())
		return err
	})
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

// Digest names the contents of the trees, and says how many bytes their files hold.
func Digest(ctx context.Context, trees ...Tree) (digest string, size int64, _ error) {
	sums := map[string]string{}
	err := walk(ctx, trees, func(root *os.Root, name, target string, info fs.FileInfo) (err error) {
		var data []byte
		var link string
		if info.Mode().IsRegular() {
			data, err = root.ReadFile(name)
		} else if info.Mode().Type() == fs.ModeSymlink {
			link, err = root.Readlink(name)
		}
		size += int64(len(data))
		sums[target] = fmt.Sprintf("%d %q %x", info.Mode(), link, sha256.Sum256(data))
		return err
	})
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", sums))), size, err // a map prints in order
}

func walk(ctx context.Context, trees []Tree, visit func(root *os.Root, name, target string, info fs.FileInfo) error) error {
	const maxEntries = 500_000
	var size, entries int64
	for _, tree := range trees {
		root, err := os.OpenRoot(tree.Source)
		if err != nil {
			return err
		}
		err = walkFolder(root, ".", func(name string, info fs.FileInfo) error {
			if entries++; info.Mode().IsRegular() {
				size += info.Size()
			}
			if size > MaxDisk || entries > maxEntries {
				return fmt.Errorf("%s passes the ceiling of %s or %d files on a microVM's disk", tree.Target, units.Size(MaxDisk), maxEntries)
			}
			return errors.Join(ctx.Err(), visit(root, name, path.Join(tree.Target, name), info))
		})
		if err := errors.Join(err, root.Close()); err != nil {
			return err
		}
	}
	return nil
}

// walkFolder is [fs.WalkDir] without its refusal of names that are not UTF-8.
func walkFolder(root *os.Root, name string, visit func(string, fs.FileInfo) error) error {
	info, err := root.Lstat(name)
	if err == nil {
		err = visit(name, info)
	}
	if err != nil || !info.IsDir() {
		return err
	}
	folder, err := root.Open(name)
	if err != nil {
		return err
	}
	children, err := folder.Readdirnames(-1)
	folder.Close()
	for _, child := range children {
		if err == nil {
			err = walkFolder(root, path.Join(name, child), visit)
		}
	}
	return err
}

func addEntry(disk *erofs.Writer, root *os.Root, name, target string, info fs.FileInfo) (err error) {
	switch {
	case info.IsDir():
		err = disk.Mkdir(target, info.Mode())
	case info.Mode().IsRegular():
		err = addFile(disk, root, name, target, info)
	case info.Mode().Type() == fs.ModeSymlink:
		var link string
		if link, err = root.Readlink(name); err == nil {
			err = disk.Symlink(link, target)
		}
	default:
		return nil
	}
	if err != nil {
		return err
	}
	// The owner matters: it decides what of a mount the tool's user can read.
	uid, gid := owner(info)
	return errors.Join(disk.Chown(target, uid, gid), disk.Chtimes(target, info.ModTime(), info.ModTime()))
}

func addFile(disk *erofs.Writer, root *os.Root, name, target string, info fs.FileInfo) error {
	from, err := root.Open(name)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := disk.Create(target)
	if err != nil {
		return err
	}
	_, err = to.ReadFrom(io.LimitReader(from, info.Size()))
	return errors.Join(err, to.Chmod(info.Mode().Perm()), to.Close())
}
