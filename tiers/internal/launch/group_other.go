//go:build !linux

package launch

import (
	"os"
	"syscall"
)

// attributes has no parent-death signal to ask for here. A plugin exits when its connection ends.
func attributes(bool) *syscall.SysProcAttr { return nil }

func killGroup(leader *os.Process) { _ = leader.Kill() }
