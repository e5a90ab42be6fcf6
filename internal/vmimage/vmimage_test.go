//go:build linux

package vmimage

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/erofs/go-erofs"

	"github.com/toolhost/toolhost/internal/install"
)

// vmlinux is an ELF header, and then some text.
func vmlinux(text string) []byte {
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: 1}
	copy(header.Ident[:], "\x7fELF\x02\x01\x01")
	data, _ := binary.Append(nil, binary.LittleEndian, header)
	return append(data, text...)
}

const lz4Magic = "\x02\x21\x4c\x18"

// bzImage holds a kernel as [unwrap] would have compressed it.
func bzImage(kernel []byte) []byte {
	data := make([]byte, 1024)
	data[0x1f1] = 1
	copy(data[0x202:], "HdrS")
	binary.LittleEndian.PutUint32(data[0x24c:], uint32(len(lz4Magic)+len(kernel)+4))
	return append(append(append(data, lz4Magic...), kernel...), "size, and then more"...)
}

func unwrap(_ string, data []byte) ([]byte, error) {
	return bytes.TrimPrefix(data, []byte(lz4Magic)), nil
}

func FuzzUnpackKernel(f *testing.F) {
	f.Add(vmlinux(""))
	f.Add(bzImage(vmlinux("x")))
	f.Add(bzImage(vmlinux("x"))[:1030])
	f.Fuzz(func(t *testing.T, data []byte) {
		if kernel, err := unpackKernel(data, unwrap); err == nil && (!bytes.HasPrefix(kernel, []byte("\x7fELF")) || !bytes.Contains(data, kernel)) {
			t.Errorf("it found %.20q", kernel)
		}
	})
}

func TestOperatorsKernel(t *testing.T) {
	dir, files := install.Dir(t.TempDir()), t.TempDir()
	bring := func(image []byte, modules string) (Kernel, error) {
		if err := os.WriteFile(files+"/kernel", image, 0o600); err != nil {
			t.Fatal(err)
		}
		return InstallKernel(t.Context(), dir, files+"/kernel", modules, "test", unwrap)
	}
	if _, err := InstalledKernel(dir); err == nil || !strings.Contains(err.Error(), "toolhost setup") {
		t.Errorf("with none installed: %v", err)
	}
	first, err := bring(vmlinux("old"), "")
	patched, patchErr := bring(bzImage(vmlinux("patched")), "")
	if got, _ := os.ReadFile(patched.Path); errors.Join(err, patchErr) != nil || first.Path == patched.Path || !bytes.Equal(got, vmlinux("patched")) {
		t.Fatalf("%+v and then %+v: %v, %v", first, patched, err, patchErr)
	}
	if err := os.WriteFile(files+"/erofs.ko", []byte("junk"), 0o600); err != nil {
		t.Fatal(err)
	}
	for words, bad := range map[string]struct {
		image   []byte
		modules string
	}{
		"give a vmlinux or a bzImage": {[]byte("#!/bin/sh"), ""}, "cut short": {bzImage(vmlinux(""))[:1030], ""},
		"not a kernel module": {vmlinux(""), files}, "reading the modules": {vmlinux(""), files + "/missing"},
	} {
		if _, err := bring(bad.image, bad.modules); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
		if now, err := InstalledKernel(dir); now != patched {
			t.Errorf("a refusal left %+v, %v", now, err)
		}
	}
}

func TestDiskHoldsNothingFromOutside(t *testing.T) {
	source, outside := t.TempDir(), filepath.Join(t.TempDir(), "canary")
	err := errors.Join(os.WriteFile(outside, []byte("the host's secret"), 0o644), os.Symlink(outside, source+"/link"), syscall.Mkfifo(source+"/pipe", 0o644),
		os.WriteFile(source+"/a b", []byte("facts"), 0o755), os.Chmod(source+"/a b", 0o755|fs.ModeSetuid), os.WriteFile(source+"/\xff", nil, 0o644))
	tree, file := Tree{source, "/mnt/x"}, filepath.Join(t.TempDir(), "disk")
	if err := errors.Join(err, WriteDisk(t.Context(), file, tree)); err != nil {
		t.Fatal(err)
	}
	image, _ := os.ReadFile(file)
	disk, err := erofs.Open(bytes.NewReader(image))
	if err != nil {
		t.Fatal(err)
	}
	entries, _ := fs.ReadDir(disk, "mnt/x")
	facts, _ := fs.ReadFile(disk, "mnt/x/a b")
	if info, err := fs.Stat(disk, "mnt/x/a b"); err != nil || info.Mode()&(fs.ModeSetuid|0o7777) != 0o755 || string(facts) != "facts" || len(entries) != 3 || bytes.Contains(image, []byte("secret")) {
		t.Errorf("it holds %v, with %q in %v; %v", entries, facts, info, err)
	}

	before, _, _ := Digest(t.Context(), tree)
	if err := os.WriteFile(source+"/a b", []byte("FACTS"), 0o755); err != nil {
		t.Fatal(err)
	}
	if after, size, err := Digest(t.Context(), tree); after == before || size != 5 {
		t.Errorf("the digest is still %s, of %d bytes; %v", after, size, err)
	}
	if err := os.Truncate(source+"/a b", MaxDisk+1); err != nil {
		t.Fatal(err)
	}
	if _, err := Fingerprint(t.Context(), tree); err == nil || !strings.Contains(err.Error(), "/mnt/x passes the ceiling of 8 GiB") {
		t.Errorf("past the ceiling: %v", err)
	}
}
