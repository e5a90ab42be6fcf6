//go:build linux && !amd64

package qemu

// ticks is never called, as the tier needs x86-64.
func ticks() int64 { return 0 }
