package vmimage

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/toolhost/toolhost/internal/install"
)

const (
	kernelRecord = "kernel.json"
	modulesDir   = "modules"
)

// wanted are the drivers of a guest, in an order that they can load in. Any that a kernel has no module for must be built in.
var wanted = []string{"virtio_mmio", "virtio_blk", "crc32c_generic", "erofs", "virtio_console", "vmw_vsock_virtio_transport", "vsock_loopback"}

// A Kernel is the one that guests boot.
type Kernel struct {
	// Entry is its name in the installation, which ends in its digest.
	Entry string `json:"entry"`
	// Origin is a note of where it came from.
	Origin string `json:"origin"`
	// Path is the uncompressed ELF file, which both VMMs take.
	Path string `json:"-"`
}

// InstalledKernel returns the kernel that setup last chose.
func InstalledKernel(dir install.Dir) (k Kernel, _ error) {
	found, err := dir.Load(kernelRecord, &k)
	if err != nil {
		return Kernel{}, err
	}
	k.Path = dir.Path(k.Entry + "/vmlinux")
	if _, err := os.Stat(k.Path); !found || err != nil {
		return Kernel{}, fmt.Errorf("no guest kernel is installed in %s (run `toolhost setup` as root)", dir)
	}
	return k, nil
}

// A Decompressor runs the named program, one of gzip, lz4, xz and zstd, to decompress data.
type Decompressor func(program string, data []byte) ([]byte, error)

// InstallKernel makes a vmlinux or a bzImage the kernel of the tools loaded from now on.
// Its modules are looked for anywhere beneath a folder, if one is named.
func InstallKernel(ctx context.Context, dir install.Dir, image, modules, origin string, decompress Decompressor) (Kernel, error) {
	data, err := os.ReadFile(image)
	if err != nil {
		return Kernel{}, err
	}
	if data, err = unpackKernel(data, decompress); err != nil {
		return Kernel{}, fmt.Errorf("%s: %w", image, err)
	}
	set := moduleSet{decompress: decompress}
	if modules != "" {
		if err := set.gather(modules); err != nil {
			return Kernel{}, err
		}
	}
	sum := sha256.New()
	sum.Write(data)
	for _, module := range set.ordered {
		sum.Write(module.data)
	}
	k := Kernel{Entry: fmt.Sprintf("kernels/%.16x", sum.Sum(nil)), Origin: origin}
	_, err = dir.Ensure(ctx, k.Entry, func(folder string) error {
		errs := []error{writeForAll(filepath.Join(folder, "vmlinux"), data), os.Mkdir(filepath.Join(folder, modulesDir), 0o755)}
		for i, module := range set.ordered {
			errs = append(errs, writeForAll(filepath.Join(folder, modulesDir, fmt.Sprintf("%02d-%s.ko", i, module.name)), module.data))
		}
		return errors.Join(errs...)
	})
	if err == nil {
		err = dir.Save(kernelRecord, k)
	}
	if err != nil {
		return Kernel{}, err
	}
	return InstalledKernel(dir)
}

// unpackKernel returns the ELF file that data is or holds.
func unpackKernel(data []byte, decompress Decompressor) (_ []byte, err error) {
	// These are offsets in the header of Linux's x86 boot protocol.
	const setupSectors, magic, payloadOffset, payloadLength = 0x1f1, 0x202, 0x248, 0x24c
	if len(data) > payloadLength+4 && string(data[magic:magic+4]) == "HdrS" {
		start := (int64(data[setupSectors])+1)*512 + int64(binary.LittleEndian.Uint32(data[payloadOffset:]))
		end := start + int64(binary.LittleEndian.Uint32(data[payloadLength:]))
		if end > int64(len(data)) || end-start < 8 {
			return nil, errors.New("the bzImage is cut short")
		}
		if compressor(data[start:end]) != "gzip" {
			end -= 4 // the size, which only gzip has as part of its own format
		}
		if data, err = expand(data[start:end], decompress); err != nil {
			return nil, err
		}
	}
	if file, err := elf.NewFile(bytes.NewReader(data)); err != nil || file.Machine != elf.EM_X86_64 || file.Type != elf.ET_EXEC {
		return nil, errors.New("it is not an x86-64 Linux kernel; give a vmlinux or a bzImage")
	}
	return data, nil
}

func compressor(data []byte) string {
	for magic, program := range map[string]string{"\x1f\x8b": "gzip", "\x02\x21\x4c\x18": "lz4", "\xfd7zXZ": "xz", "\x28\xb5\x2f\xfd": "zstd"} {
		if bytes.HasPrefix(data, []byte(magic)) {
			return program
		}
	}
	return ""
}

func expand(data []byte, decompress Decompressor) ([]byte, error) {
	if program := compressor(data); program != "" {
		return decompress(program, data)
	}
	return data, nil
}

type module struct {
	name string
	data []byte
}

// A moduleSet orders modules by what each says that it needs, since a package comes with no modules.dep.
type moduleSet struct {
	decompress Decompressor
	files      map[string]string
	ordered    []module
}

func (s *moduleSet) gather(dir string) error {
	s.files = map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return fmt.Errorf("reading the modules in %s: %w", dir, err)
		}
		if name, _, found := strings.Cut(entry.Name(), ".ko"); found && entry.Type().IsRegular() {
			s.files[strings.ReplaceAll(name, "-", "_")] = filepath.Join(dir, path)
		}
		return nil
	})
	for _, name := range wanted {
		err = errors.Join(err, s.add(name))
	}
	return err
}

func (s *moduleSet) add(name string) error {
	file := s.files[name]
	if file == "" {
		return nil
	}
	delete(s.files, name)
	data, err := os.ReadFile(file)
	if err == nil {
		data, err = expand(data, s.decompress)
	}
	if err != nil {
		return err
	}
	object, err := elf.NewFile(bytes.NewReader(data))
	if err != nil || object.Section(".modinfo") == nil {
		return fmt.Errorf("%s is not a kernel module", file)
	}
	info, err := object.Section(".modinfo").Data()
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, found := strings.CutPrefix(field, "depends="); found {
			for needed := range strings.SplitSeq(list, ",") {
				err = errors.Join(err, s.add(strings.ReplaceAll(needed, "-", "_")))
			}
		}
	}
	s.ordered = append(s.ordered, module{name, data})
	return err
}
