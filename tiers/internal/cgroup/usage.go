//go:build linux

package cgroup

// PeakMemory is the most memory that the group has held, or zero if the kernel does not say, as on v2 before Linux 5.19.
func (g Group) PeakMemory() int64 {
	if g.v2() {
		return number(g[unified], "memory.peak")
	}
	return number(g["memory"], "memory.max_usage_in_bytes")
}
