//go:build linux

// Package vmm is what the tier asks of a virtual machine monitor, and the cell in which one runs.
package vmm

import (
	"context"
	"fmt"
	"io"
	"os"
)

// A Monitor starts virtual machines. None of its waits outlasts the cell's process.
type Monitor interface {
	// Identity changes whenever the monitor's snapshots may no longer fit it, or it has been patched.
	Identity() string
	// Stream says how a guest is reached, as a value of wake.StreamVariable.
	Stream() string
	// Overhead is the memory that it needs beside the guest's.
	Overhead() int64
	// Charge is the most that a cell's cgroup is charged for so many bytes of the guest's memory.
	Charge(bytes int64) int64
	// Boot starts a guest from its kernel.
	Boot(ctx context.Context, cell *Cell, guest Guest) (VM, error)
	// Open readies a snapshot for restoring. Afterwards the two files can be removed. It may keep files of its own in the empty folder.
	Open(state, memory, folder string) (Snapshot, error)
}

// A Guest describes a virtual machine. It has two read-only disks and a stream, and no other device but its console.
type Guest struct {
	Kernel, Initramfs string
	// Args are added to the monitor's own on the kernel's command line.
	Args string
	Root string
	// Blank stands in at boot for the disk of a tool's folders, and is larger than any.
	Blank  string
	Memory int64
	CPUs   int
}

// A VM is a guest that is running. It lives as long as its cell.
type VM interface {
	// Dial returns the stream to the guest, and waits for that to listen if it has to.
	Dial(ctx context.Context) (io.ReadWriter, error)
	// Save stops a booted guest for good, and returns its devices' state and its memory. The cell owns the files.
	Save(ctx context.Context) (state, memory *os.File, err error)
}

// A Snapshot starts clones, which share its memory until they write to it.
type Snapshot interface {
	// Restore resumes the guest that was saved, with the disk folders in place of the blank one.
	Restore(ctx context.Context, cell *Cell, guest Guest, folders string) (VM, error)
	// Close follows the end of every clone.
	Close() error
}

// Stamp tells a file from the one that replaces it.
func Stamp(file string) string {
	info, err := os.Stat(file)
	if err != nil {
		return file + " is gone"
	}
	return fmt.Sprintf("%s, %d bytes, of %d", file, info.Size(), info.ModTime().UnixNano())
}

// The most that a guest may read from each disk in a second.
const (
	DiskBytes    = 256 << 20
	DiskRequests = 20_000
)
