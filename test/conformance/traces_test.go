package conformance

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// traces finds what one tier has on the host, without asking the tier. It knows
// them by the tier's folder, and by the names of the folders that were in it.
type traces struct {
	dir   string
	marks []string

	mu      sync.Mutex
	sockets []string // outside the folder, and named by a file in it
}

func watch(dir string) *traces {
	tr := &traces{dir: dir}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		tr.marks = append(tr.marks, entry.Name())
	}
	return tr
}

// A process is one of the tier's.
type process struct {
	pid, parent int
	name        string
	// sandboxed means that it is in the cgroup of one sandbox.
	sandboxed bool
	cgroups   string
	ticks     int
}

// marked reports whether text names the tier, or with suffix "-" one of its sandboxes.
func (tr *traces) marked(text, suffix string) bool {
	return slices.ContainsFunc(tr.marks, func(mark string) bool { return strings.Contains(text, mark+suffix) })
}

func (tr *traces) processes() (found []process) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		read := func(file string) string {
			text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
			return string(text)
		}
		cgroups, command := read("cgroup"), read("cmdline")
		if !tr.marked(cgroups, "") && !tr.marked(command, "") {
			continue
		}
		stat := read("stat")
		fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
		if len(fields) < 13 || fields[0] == "Z" || fields[0] == "X" {
			continue // it has ended
		}
		number := func(i int) int { n, _ := strconv.Atoi(fields[i]); return n }
		name, _, _ := strings.Cut(command, "\x00")
		found = append(found, process{pid: pid, parent: number(1), name: filepath.Base(name), cgroups: cgroups, sandboxed: tr.marked(cgroups, "-"), ticks: number(11) + number(12)})
	}
	return found
}

func (tr *traces) sandboxed() []process {
	return slices.DeleteFunc(tr.processes(), func(p process) bool { return !p.sandboxed })
}

// ticks is the CPU time of the tier's sandboxes, in hundredths of a second.
func (tr *traces) ticks() (total int) {
	for _, p := range tr.sandboxed() {
		total += p.ticks
	}
	return total
}

// all lists the tier's processes, cgroups, mounts, files and sockets.
func (tr *traces) all() (found []string) {
	if len(tr.marks) == 0 {
		return nil
	}
	for _, p := range tr.processes() {
		found = append(found, fmt.Sprint("process ", p.pid, " ", p.name))
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && tr.marked(path, "") {
			found = append(found, "cgroup "+path)
		}
		return nil
	})
	mounts, _ := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(mounts)) {
		if tr.marked(line, "") {
			found = append(found, "mount "+line)
		}
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	_ = filepath.WalkDir(tr.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !tr.marked(path, "") {
			return nil
		}
		found = append(found, "file "+path)
		if entry.Name() == "address" {
			address, _ := os.ReadFile(path)
			tr.sockets = append(tr.sockets, strings.TrimPrefix(string(address), "unix://"))
		}
		return nil
	})
	for _, socket := range tr.sockets {
		if _, err := os.Lstat(socket); err == nil {
			found = append(found, "socket "+socket)
		}
	}
	return found
}

// since lists what the tier has now, and did not have before.
func (tr *traces) since(before []string) []string {
	return slices.DeleteFunc(tr.all(), func(trace string) bool { return slices.Contains(before, trace) })
}
