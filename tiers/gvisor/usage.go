//go:build linux

package gvisor

// PeakMemory implements [sandbox.Measured].
func (b *box) PeakMemory() int64 { return b.group.PeakMemory() }
