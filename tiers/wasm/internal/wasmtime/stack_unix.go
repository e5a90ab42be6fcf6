//go:build cgo && unix

package wasmtime

import (
	"fmt"
	"syscall"
)

// checkThreadStack makes sure that a guest meets its own stack limit before
// its thread's, which would end the process. Threads are sized by `ulimit -s`.
func checkThreadStack() error {
	const needed = maxStack + 512<<10
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_STACK, &limit); err == nil && limit.Cur < needed {
		return fmt.Errorf("threads have %d KiB of stack, and Wasmtime needs %d; raise `ulimit -s`", limit.Cur>>10, needed>>10)
	}
	return nil
}
