//go:build linux

package agent

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

// receiveFiles fills /in through the working directory, and then leaves that for good.
func receiveFiles(from io.Reader, files []wire.File) error {
	for _, file := range files {
		if dir := path.Dir(file.Name); dir != "." {
			if err := os.MkdirAll(dir, 0o755); err != nil {
				return err
			}
		}
		f, err := os.OpenFile(file.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
		if err != nil {
			return err
		}
		if err := errors.Join(copyExactly(f, from, file.Size), f.Close()); err != nil {
			return err
		}
	}
	return os.Chdir("/")
}

// listOutput lists /out, in order. It stops one file past the ceiling, which the host then names.
func listOutput(m *manifests.Manifest) (files []wire.File, _ *tiers.Error) {
	err := fs.WalkDir(os.DirFS(wire.OutDir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		switch {
		case err != nil:
			return err
		case len(name) > wire.MaxNameSize || !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return r < ' ' }):
			return fmt.Errorf("the name %.80q is too long, is not UTF-8 or has a control character", name)
		case !info.IsDir() && !info.Mode().IsRegular():
			return fmt.Errorf("%.80q is a link or a special file; write a copy instead", name)
		case info.Mode()&0o500 != 0o500 && info.IsDir() || info.Mode()&0o400 == 0:
			if err := os.Chmod(path.Join(wire.OutDir, name), 0o700); err != nil {
				return err
			}
		}
		if !info.IsDir() {
			files = append(files, wire.File{Name: name, Size: info.Size()})
		}
		if len(files) > wire.MaxFiles {
			return fs.SkipAll
		}
		return nil
	})
	if err != nil {
		return nil, tiers.Errorf(tiers.InvalidOutput, "tool %q left a file in /out that cannot be returned: %v", m.Name, err)
	}
	return files, nil
}

func sendFiles(to io.Writer, files []wire.File) error {
	for _, file := range files {
		f, err := os.OpenFile(path.Join(wire.OutDir, file.Name), os.O_RDONLY|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		if err := errors.Join(copyExactly(to, f, file.Size), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

func copyExactly(to io.Writer, from io.Reader, size int64) error {
	n, err := pump(to, io.LimitReader(from, size))
	if err == nil && n < size {
		return io.ErrUnexpectedEOF
	}
	return err
}

// pump is io.Copy with a buffer that grows with the job: in a sandbox both a
// system call and a fresh page of memory are dear.
func pump(to io.Writer, from io.Reader) (total int64, _ error) {
	buffer := make([]byte, 2<<10)
	for {
		n, readErr := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return total, err
			}
			total += int64(n)
		}
		if readErr == io.EOF {
			return total, nil
		} else if readErr != nil {
			return total, readErr
		}
		if n == len(buffer) && n < 120<<10 {
			buffer = make([]byte, 120<<10)
		}
	}
}
