//go:build !linux

package pages

import "bytes"

// Best returns the fastest method that works here.
func Best() Method { return Copy }

// Take makes a snapshot of memory.
func Take(memory []byte, _ Method) (Snapshot, error) { return copied(bytes.Clone(memory)), nil }

// A Region is a linear memory for an engine that does not bring its own.
type Region struct{ data []byte }

// Reserve returns an empty region that can grow to limit bytes.
func Reserve(_ int64) (*Region, error) { return &Region{data: []byte{}}, nil }

// Grow returns the region at a greater size. It may move.
func (r *Region) Grow(size int) []byte {
	r.data = append(r.data, make([]byte, size-len(r.data))...)
	return r.data
}

// Free releases the region.
func (r *Region) Free() { r.data = nil }
