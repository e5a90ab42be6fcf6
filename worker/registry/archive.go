package registry

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/klauspost/compress/zstd"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/manifests"
)

// maxEntries is what a tool's folder and an image in it may hold together.
const maxEntries = imageref.MaxEntries + 200_000

// pack writes files as a compressed tar archive. It keeps no times or owners, so the same files give the same bytes.
func pack(w io.Writer, files []manifests.FolderEntry, more func(*tar.Writer) error) error {
	compressed, err := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(compressed)
	for _, file := range files {
		if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: file.Path, Mode: int64(file.Mode), Size: int64(len(file.Data))}); err != nil {
			return err
		}
		if _, err := archive.Write(file.Data); err != nil {
			return err
		}
	}
	if more != nil {
		err = more(archive)
	}
	return errors.Join(err, archive.Close(), compressed.Close())
}

// packCode leaves out a module's source, which no approval covers.
func packCode(w io.Writer, folder string, tool *manifests.Tool) error {
	if tool.Run.Wasm != "" {
		return pack(w, []manifests.FolderEntry{{Path: tool.Run.Wasm, Mode: 0o644, Data: tool.Module}}, nil)
	}
	return pack(w, tool.Folder, func(archive *tar.Writer) error {
		if tool.ImageDigest == "" {
			return nil
		}
		image := path.Clean(tool.Run.Image)
		digest, err := imageref.Walk(folder, image, func(entry *tar.Header, contents io.Reader) error {
			err := archive.WriteHeader(&tar.Header{
				Typeflag: entry.Typeflag, Name: path.Join(image, entry.Name), Linkname: entry.Linkname, Mode: entry.Mode, Size: entry.Size,
			})
			if err == nil && contents != nil {
				_, err = io.Copy(archive, contents)
			}
			return err
		})
		if err == nil && digest != tool.ImageDigest {
			return errChanged
		}
		return err
	})
}

// unpack writes an untrusted archive into a folder, and nowhere else. It takes the bytes that it writes from room.
func unpack(r io.Reader, into *os.Root, room *int64) error {
	compressed, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
	if err != nil {
		return err
	}
	defer compressed.Close()
	archive := tar.NewReader(compressed)
	for count := 0; ; count++ {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if !fs.ValidPath(entry.Name) || entry.Name == "." {
			return fmt.Errorf("%.80q is not a name inside the tool's folder", entry.Name)
		}
		// Even an empty file takes room.
		if *room -= min(entry.Size, *room) + 512; *room < 0 || count > maxEntries {
			return errors.New("it is past this worker's ceilings")
		}
		if err := unpackEntry(into, entry, archive); err != nil {
			return err
		}
	}
}

func unpackEntry(into *os.Root, entry *tar.Header, contents io.Reader) error {
	if err := into.MkdirAll(path.Dir(entry.Name), 0o755); err != nil {
		return err
	}
	switch entry.Typeflag {
	case tar.TypeDir:
		return into.MkdirAll(entry.Name, 0o755)
	case tar.TypeSymlink:
		return into.Symlink(entry.Linkname, entry.Name)
	case tar.TypeReg:
		_ = into.Remove(entry.Name) // a schema's file can be in both of a tool's archives
		file, err := into.OpenFile(entry.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644|fs.FileMode(entry.Mode&0o111))
		if err != nil {
			return err
		}
		_, err = io.Copy(file, contents)
		return errors.Join(err, file.Close())
	default:
		return fmt.Errorf("%.80q is no file, folder or link", entry.Name)
	}
}
