package pages

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// maxResident is the most that Restore copies back. Past it, mapping again is cheaper.
	maxResident = 2 << 20
	// idleResident is the most that Trim leaves.
	idleResident = 256 << 10
	// trimEvery keeps one large call from slowing all later ones, as resident pages only add up.
	trimEvery = 1024
)

// Best returns the fastest method that works here, which it finds by trying.
func Best() Method { return best() }

var best = sync.OnceValue(func() Method {
	size := os.Getpagesize()
	region, err := Reserve(int64(4 * size))
	if err != nil {
		return Copy
	}
	defer region.Free()
	memory := region.Grow(4 * size)
	snapshot, err := takeMapped(bytes.Repeat([]byte{1}, len(memory)), Scan)
	if err != nil {
		return Copy
	}
	defer snapshot.Close()
	a := &mappedMemory{mapped: snapshot, memory: memory}
	if a.remap() != nil {
		return Copy
	}
	memory[2*size] += memory[0] // one page read, one written, two untouched
	if found, complete, err := a.scanner.written(memory); err != nil || !complete ||
		len(found) != 1 || found[0].offsets(memory) != [2]int{2 * size, 3 * size} {
		return Remap
	}
	return Scan
})

// Take makes a snapshot of memory.
func Take(memory []byte, method Method) (Snapshot, error) {
	if method == Copy || len(memory) == 0 {
		return copied(bytes.Clone(memory)), nil
	}
	return takeMapped(memory, method)
}

// mapped is a snapshot in a sealed file, which memories map copy-on-write.
type mapped struct {
	method Method
	file   *os.File
	data   []byte
}

func takeMapped(memory []byte, method Method) (_ *mapped, err error) {
	fd, err := unix.MemfdCreate("toolhost-snapshot", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("making a snapshot: %w", err)
	}
	s := &mapped{method: method, file: os.NewFile(uintptr(fd), "snapshot")}
	if err = writeSparse(s.file, memory); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err == nil {
		s.data, err = unix.Mmap(fd, 0, len(memory), unix.PROT_READ, unix.MAP_PRIVATE)
	}
	if err != nil {
		return nil, fmt.Errorf("making a snapshot: %w", errors.Join(err, s.file.Close()))
	}
	return s, nil
}

// writeSparse leaves holes for stretches of zeros, so that they take no memory.
func writeSparse(file *os.File, memory []byte) error {
	zeros := make([]byte, 64<<10)
	for at := 0; at < len(memory); at += len(zeros) {
		chunk := memory[at:min(at+len(zeros), len(memory))]
		if bytes.Equal(chunk, zeros[:len(chunk)]) {
			continue
		}
		if _, err := file.WriteAt(chunk, int64(at)); err != nil {
			return err
		}
	}
	return file.Truncate(int64(len(memory)))
}

func (s *mapped) Attach(memory []byte) (Attachment, error) {
	if len(memory) != len(s.data) {
		return nil, fmt.Errorf("a snapshot of %d bytes does not fit a memory of %d", len(s.data), len(memory))
	}
	a := &mappedMemory{mapped: s, memory: memory}
	return a, a.remap()
}

func (s *mapped) Close() {
	_ = unix.Munmap(s.data)
	_ = s.file.Close()
}

type mappedMemory struct {
	*mapped
	memory   []byte
	scanner  scanner
	resident int // bytes that are this memory's own
	restores int
}

func (a *mappedMemory) remap() error {
	a.resident = 0
	_, err := unix.MmapPtr(int(a.file.Fd()), 0, unsafe.Pointer(&a.memory[0]), uintptr(len(a.memory)),
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_FIXED|unix.MAP_NORESERVE)
	if err != nil {
		return fmt.Errorf("mapping a snapshot: %w", err)
	}
	return nil
}

func (a *mappedMemory) Restore() error {
	a.restores++
	if a.method != Scan || a.restores%trimEvery == 0 && a.resident > idleResident {
		return a.remap()
	}
	found, complete, err := a.scanner.written(a.memory)
	if err != nil || !complete {
		return a.remap()
	}
	a.resident = 0
	for _, r := range found {
		at := r.offsets(a.memory)
		a.resident += copy(a.memory[at[0]:at[1]], a.data[at[0]:at[1]])
	}
	return nil
}

func (a *mappedMemory) Trim() error {
	if a.resident > idleResident {
		return a.remap()
	}
	return nil
}
