//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"
)

// A measure is one resource, and by how much it may grow. Go keeps the threads and some of the heap that its busiest moment took.
type measure struct {
	name  string
	slack func(before int) int
}

var measures = []measure{
	{"memory (MiB)", func(before int) int { return before / 4 }},
	{"threads", func(before int) int { return before / 4 }},
	{"descriptors", exactly},
	{"processes", exactly},
	{"mounts", exactly},
	{"cgroups", exactly},
	{"disk (KiB)", func(int) int { return 256 }}, // containerd's database does not shrink
}

func exactly(int) int { return 0 }

// A census has a figure for each of the measures.
type census []int

// census counts without asking the workers. Memory, threads and descriptors are those
// of the worker that is never killed, and of its driver process. The rest cover both workers.
func (f *fleet) census() census {
	var memory, threads, descriptors int
	all := processes()
	for _, p := range descendants(all, f.steady.Process.Pid) {
		if program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", p.pid)); program == f.program {
			open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.pid))
			memory, threads, descriptors = memory+p.privateKiB, threads+p.threads, descriptors+len(open)
		}
	}
	mounts, _ := os.ReadFile("/proc/self/mounts")
	var disk int64
	_ = filepath.WalkDir(f.path("workers"), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				disk += info.Sys().(*syscall.Stat_t).Blocks / 2
			}
		}
		return nil
	})
	var cgroups int
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.Contains(path, "toolhost") {
			cgroups++
		}
		return nil
	})
	return census{memory >> 10, threads, descriptors, len(descendants(all, os.Getpid())) - 1, bytes.Count(mounts, []byte("\n")), cgroups, int(disk)}
}

// settle waits for the pools to shrink: until nothing is above before or, without one, until the counts have stopped changing.
func (f *fleet) settle(ctx context.Context, before census) census {
	const quiet, atMost = 45, 240 // seconds
	now, same := f.census(), 0
	for range atMost {
		if ctx.Err() != nil || same >= quiet && (before == nil || before.compare(io.Discard, now) == nil) {
			break
		}
		time.Sleep(time.Second)
		next := f.census()
		if same++; !slices.Equal(next[2:6], now[2:6]) {
			same = 0
		}
		now = next
	}
	return now
}

func (c census) String() string {
	var parts []string
	for i, m := range measures {
		parts = append(parts, fmt.Sprint(m.name, " ", c[i]))
	}
	return strings.Join(parts, ", ")
}

// compare prints both, and returns what has grown.
func (c census) compare(w io.Writer, after census) (err error) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\n\tbefore\tafter")
	for i, m := range measures {
		fmt.Fprintf(table, "%s\t%d\t%d\n", m.name, c[i], after[i])
		if after[i] > c[i]+m.slack(c[i]) {
			err = errors.Join(err, fmt.Errorf("%s grew from %d to %d", m.name, c[i], after[i]))
		}
	}
	return errors.Join(err, table.Flush())
}

type process struct {
	pid, parent, threads, privateKiB int
	zombie                           bool
}

func processes() (all []process) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		fields := map[string]int{}
		for line := range strings.Lines(string(status)) {
			if words := strings.Fields(line); len(words) > 1 {
				fields[words[0]], _ = strconv.Atoi(words[1])
			}
		}
		all = append(all, process{
			pid: pid, parent: fields["PPid:"], threads: fields["Threads:"], privateKiB: fields["RssAnon:"] + fields["RssShmem:"],
			zombie: bytes.Contains(status, []byte("State:\tZ")),
		})
	}
	return all
}

// descendants returns a process and all below it. A zombie counts, unless it is the soak's to reap.
func descendants(all []process, pid int) (found []process) {
	for _, p := range all {
		if p.pid == pid {
			found = append(found, p)
		} else if p.parent == pid && (!p.zombie || pid != os.Getpid()) {
			found = append(found, descendants(all, p.pid)...)
		}
	}
	return found
}
