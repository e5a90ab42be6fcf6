package vmimage

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/toolhost/toolhost/internal/install"
)

// Initramfs returns the archive that has the agent as init, and the kernel's modules. It makes it if there is none.
func Initramfs(ctx context.Context, dir install.Dir, kernel Kernel, agent string) (string, error) {
	// The names of both folders are digests.
	key := sha256.Sum256(fmt.Appendf(nil, "1 %s %s", kernel.Entry, filepath.Base(filepath.Dir(agent))))
	folder, err := dir.Ensure(ctx, fmt.Sprintf("initramfs/%x", key[:16]), func(folder string) error {
		program, err := os.ReadFile(agent)
		if err != nil {
			return err
		}
		var archive cpio
		archive.add("dev", modeFolder|0o755, nil)
		archive.add("dev/console", modeConsole|0o600, nil)
		archive.add("init", modeFile|0o755, program)
		archive.add(modulesDir, modeFolder|0o755, nil)
		modules, _ := os.ReadDir(filepath.Join(filepath.Dir(kernel.Path), modulesDir))
		for _, module := range modules {
			data, err := os.ReadFile(filepath.Join(filepath.Dir(kernel.Path), modulesDir, module.Name()))
			if err != nil {
				return err
			}
			archive.add(modulesDir+"/"+module.Name(), modeFile|0o644, data)
		}
		archive.add("TRAILER!!!", 0, nil)
		return writeForAll(filepath.Join(folder, "initramfs"), archive)
	})
	if err != nil {
		return "", fmt.Errorf("making the initramfs: %w", err)
	}
	return filepath.Join(folder, "initramfs"), nil
}

// writeForAll makes a file that a VMM's user can read, whatever the umask.
func writeForAll(file string, data []byte) error {
	if err := os.WriteFile(file, data, 0o644); err != nil {
		return err
	}
	return os.Chmod(file, 0o644)
}

const (
	modeFolder  = 0o040000
	modeFile    = 0o100000
	modeConsole = 0o020000
)

// A cpio is an archive in the "newc" format, the only one that Linux boots from.
type cpio []byte

func (c *cpio) add(name string, mode int, data []byte) {
	major, minor := 0, 0
	if mode&^0o777 == modeConsole {
		major, minor = 5, 1
	}
	*c = append(*c, "070701"...)
	// Inode, mode, user, group, links, time, size, the device that it is on, the one that it is, the name's size, checksum.
	for _, field := range []int{len(*c), mode, 0, 0, 1, 0, len(data), 0, 0, major, minor, len(name) + 1, 0} {
		*c = fmt.Appendf(*c, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), data} {
		*c = append(*c, part...)
		*c = append(*c, make([]byte, -len(*c)&3)...)
	}
}
