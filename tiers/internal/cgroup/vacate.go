//go:build linux

package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Vacate moves a process and its descendants to the leaf that [Group.Delegate] would move
// this one to, if they are all that the group holds. Only cgroup v2 needs it.
func (g Group) Vacate(head int) error {
	if !g.v2() || filepath.Base(g[unified]) == selfLeaf {
		return nil
	}
	text, err := read(g[unified], "cgroup.procs")
	if err != nil {
		return err
	}
	var family []int
	for field := range strings.FieldsSeq(text) {
		pid, _ := strconv.Atoi(field)
		if !descends(pid, head) {
			return fmt.Errorf("the cgroup %s holds other processes", g[unified])
		}
		family = append(family, pid)
	}
	leaf := g.Child(selfLeaf)
	errs := []error{leaf.Create()}
	for _, pid := range family {
		errs = append(errs, leaf.Add(pid))
	}
	return errors.Join(errs...)
}

func descends(pid, head int) bool {
	for pid > 0 && pid != head {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		var state string
		pid = 0
		_, _ = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &pid)
	}
	return pid == head
}
