//go:build linux

package cgroup

import (
	"bytes"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// stat returns the fields of /proc/PID/stat that follow the name, or nil if the process is gone.
func stat(pid int) [][]byte {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if fields := bytes.Fields(text[bytes.LastIndexByte(text, ')')+1:]); len(fields) > 28 {
		return fields
	}
	return nil
}

// ParentOf returns a process's parent, or zero if it is gone.
func ParentOf(pid int) (parent int) {
	if fields := stat(pid); fields != nil {
		parent, _ = strconv.Atoi(string(fields[1]))
	}
	return parent
}

// Exiting reports that a process is gone, or on its way. On cgroup v1 a frozen one stays, with its SIGKILL pending.
func Exiting(pid int) bool {
	const flagExiting = 0x4 // PF_EXITING
	fields := stat(pid)
	if fields == nil {
		return true
	}
	flags, _ := strconv.ParseUint(string(fields[6]), 10, 64)
	pending, _ := strconv.ParseUint(string(fields[28]), 10, 64)
	return flags&flagExiting != 0 || pending&(1<<(unix.SIGKILL-1)) != 0
}

// Unified is the one folder of a v2 group. On v1 it is empty.
func (g Group) Unified() string { return g[unified] }
