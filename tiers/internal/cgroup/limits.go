//go:build linux

package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Period is the CPU accounting period, in microseconds.
const Period = 100_000

// selfLeaf is where a process moves on v2, on which only a group without processes can have limited children.
const selfLeaf = "toolhost-self"

// swapsFile lists the host's swap devices below a heading.
var swapsFile = "/proc/swaps"

// Quota is the CPU time that so many cores have in each [Period].
func Quota(cores float64) int64 { return max(1000, int64(cores*Period)) }

// Delegate readies g, the caller's own group, to have children with limits,
// and returns the group to make them in.
func (g Group) Delegate() (Group, error) {
	if !g.v2() {
		return g, nil
	}
	if filepath.Base(g[unified]) == selfLeaf {
		g = Group{unified: filepath.Dir(g[unified])}
	}
	const mend = "run toolhost in a cgroup of its own: `systemd-run --scope -p Delegate=yes toolhost ...`, or Delegate=yes in its unit"
	available, err := read(g[unified], "cgroup.controllers")
	if err != nil {
		return nil, err
	}
	for _, controller := range []string{"memory", "cpu", "pids"} {
		if !slices.Contains(strings.Fields(available), controller) {
			return nil, fmt.Errorf("the cgroup %s lacks the %s controller; %s", g[unified], controller, mend)
		}
	}
	if err = g.Share(); errors.Is(err, unix.EBUSY) {
		if procs, _ := read(g[unified], "cgroup.procs"); procs != strconv.Itoa(os.Getpid()) {
			return nil, fmt.Errorf("the cgroup %s holds other processes, so it cannot have children with limits; %s", g[unified], mend)
		}
		leaf := g.Child(selfLeaf)
		err = errors.Join(leaf.Create(), leaf.Add(os.Getpid()), g.Share())
	}
	return g, err
}

// Share lets the group's children have limits.
func (g Group) Share() error {
	if !g.v2() {
		return nil
	}
	return write(g[unified], "cgroup.subtree_control", "+memory +cpu +pids")
}

// CheckLimits says why a group like g could not be limited, if it could not.
func (g Group) CheckLimits() error {
	files := map[string]string{"memory.limit_in_bytes": "memory", "cpu.cfs_quota_us": "cpu", "pids.max": "pids"}
	if g.v2() {
		files = map[string]string{"memory.max": "memory", "cpu.max": "cpu", "pids.max": "pids"}
	}
	for file, controller := range files {
		if _, err := read(g.dir(controller), file); err != nil {
			return fmt.Errorf("the kernel offers no %s limit: %w", controller, err)
		}
	}
	_, err := read(g.dir("memory"), g.swapFile())
	return swapError(err)
}

func (g Group) swapFile() string {
	if g.v2() {
		return "memory.swap.max"
	}
	return "memory.memsw.limit_in_bytes"
}

// swapError forgives a kernel that does not count swap only if it has none.
func swapError(err error) error {
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if swaps, _ := os.ReadFile(swapsFile); strings.Count(string(swaps), "\n") > 1 {
		return errors.New("the host has swap that cgroups do not count, so a memory limit would not hold; boot with swapaccount=1, or run `swapoff -a`")
	}
	return nil
}

// SetMemory limits the group's memory and swap together.
func (g Group) SetMemory(bytes int64) error {
	dir, limit := g.dir("memory"), strconv.FormatInt(bytes, 10)
	file, swap := "memory.limit_in_bytes", limit
	if g.v2() {
		file, swap = "memory.max", "0"
	}
	err := swapError(write(dir, g.swapFile(), swap))
	if errors.Is(err, unix.EINVAL) { // on v1 the limit on both can never be the lower
		return errors.Join(write(dir, file, limit), write(dir, g.swapFile(), swap))
	} else if err != nil {
		return err
	}
	return write(dir, file, limit)
}

// SetCPU limits the group to so many cores.
func (g Group) SetCPU(cores float64) error {
	if g.v2() {
		return write(g[unified], "cpu.max", fmt.Sprint(Quota(cores), " ", Period))
	}
	return errors.Join(
		write(g["cpu"], "cpu.cfs_period_us", strconv.Itoa(Period)),
		write(g["cpu"], "cpu.cfs_quota_us", strconv.FormatInt(Quota(cores), 10)))
}

// Weigh gives the group as much of a busy CPU as so many of its parent's threads,
// with which it competes one by one on v1. On v2 those are in a group of their own.
func (g Group) Weigh(threads int) error {
	if g.v2() {
		return nil
	}
	return write(g["cpu"], "cpu.shares", strconv.Itoa(1024*min(threads, 256)))
}

// SetThreads limits the number of the group's threads.
func (g Group) SetThreads(n int64) error {
	return write(g.dir("pids"), "pids.max", strconv.FormatInt(n, 10))
}

// MaxCPU is the most cores that a child of g can be given: v1 refuses more than an ancestor has.
func (g Group) MaxCPU() float64 {
	cores := math.Inf(1)
	for dir := g["cpu"]; len(dir) > 1; dir = filepath.Dir(dir) {
		if quota, period := number(dir, "cpu.cfs_quota_us"), number(dir, "cpu.cfs_period_us"); quota > 0 && period > 0 {
			cores = min(cores, float64(quota)/float64(period))
		}
	}
	return cores
}

// MaxMemory is the most memory that g can use, by its own limit, its ancestors' and the machine's size.
func (g Group) MaxMemory() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only for a bad pointer
	bytes := int64(info.Totalram) * int64(info.Unit)
	for dir := g.dir("memory"); len(dir) > 1; dir = filepath.Dir(dir) {
		if limit := max(number(dir, "memory.max"), number(dir, "memory.limit_in_bytes")); limit > 0 {
			bytes = min(bytes, limit)
		}
	}
	return bytes
}

// OutOfMemory reports whether the kernel has killed a process of the group for want of memory.
func (g Group) OutOfMemory() bool {
	file := "memory.oom_control"
	if g.v2() {
		file = "memory.events"
	}
	text, _ := read(g.dir("memory"), file)
	for line := range strings.Lines(text) {
		if count, ok := strings.CutPrefix(strings.TrimSpace(line), "oom_kill "); ok {
			return count != "0"
		}
	}
	return false
}

// number is the number in a file, or zero.
func number(dir, file string) int64 {
	text, _ := read(dir, file)
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
