package pages

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// A Region is a linear memory for an engine that does not bring its own.
// It never moves, and a snapshot can be attached to it.
type Region struct{ data []byte }

// Reserve returns an empty region that can grow to limit bytes.
func Reserve(limit int64) (*Region, error) {
	data, err := unix.Mmap(-1, 0, int(max(limit, 1)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("reserving %d bytes of address space: %w", limit, err)
	}
	return &Region{data}, nil
}

// Grow returns the region at a greater size.
func (r *Region) Grow(size int) []byte { return r.data[:size] }

// Free releases the region. Doing so twice is harmless.
func (r *Region) Free() {
	if r.data != nil {
		_ = unix.Munmap(r.data) // fails only for what Mmap did not return
		r.data = nil
	}
}
