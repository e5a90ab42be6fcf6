package launch

import (
	"os"
	"syscall"
)

// attributes gives the program a session of its own, which has no terminal to read and gets no Ctrl-C.
func attributes(tidiesUp bool) *syscall.SysProcAttr {
	if tidiesUp {
		return &syscall.SysProcAttr{Setsid: true}
	}
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}

func killGroup(leader *os.Process) { _ = syscall.Kill(-leader.Pid, syscall.SIGKILL) }
