//go:build linux

// Package cgroup finds, limits, freezes, kills and removes control groups, on
// cgroup v1 and v2 alike.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// unified is the key of a v2 group's one folder.
const unified = ""

// needed are the v1 controllers that a sandbox cannot do without.
var needed = []string{"memory", "cpu", "pids", "freezer"}

// A Group is a control group's folders: on v1 one for each controller, on v2 one in all.
type Group map[string]string

// Mounts are the host's cgroup filesystems.
type Mounts []*mountinfo.Info

// FindMounts lists the host's cgroup filesystems.
func FindMounts() (Mounts, error) {
	return mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
}

// Of returns the group that a process is in.
func (m Mounts) Of(pid int) (Group, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return nil, err
	}
	return m.parse(string(text))
}

func (m Mounts) parse(procCgroup string) (Group, error) {
	g := Group{}
	for line := range strings.Lines(procCgroup) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 {
			continue
		}
		for controller := range strings.SplitSeq(fields[1], ",") {
			if dir := m.folder(controller, fields[2]); dir != "" {
				g[controller] = dir
			}
		}
	}
	if g["memory"] == "" && g[unified] != "" {
		return Group{unified: g[unified]}, nil
	}
	delete(g, unified) // a hybrid host's v2 tree has none of the controllers
	for _, controller := range needed {
		if g[controller] == "" {
			return nil, fmt.Errorf("the %s cgroup controller is not mounted", controller)
		}
	}
	return g, nil
}

func (m Mounts) folder(controller, path string) string {
	for _, mount := range m {
		serves := mount.FSType == "cgroup2"
		if controller != unified {
			serves = !serves && slices.Contains(strings.Split(mount.VFSOptions, ","), controller)
		}
		if below, err := filepath.Rel(mount.Root, path); serves && err == nil && filepath.IsLocal(below) {
			return filepath.Join(mount.Mountpoint, below)
		}
	}
	return ""
}

func (g Group) v2() bool { return g[unified] != "" }

func (g Group) dir(controller string) string {
	if g.v2() {
		return g[unified]
	}
	return g[controller]
}

// dirs are the folders of the needed controllers.
func (g Group) dirs() []string {
	var dirs []string
	for _, controller := range needed {
		if dir := g.dir(controller); dir != "" && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// Named reports whether the group has this name for every controller that matters.
func (g Group) Named(name string) bool {
	return len(g) > 0 && !slices.ContainsFunc(g.dirs(), func(dir string) bool { return filepath.Base(dir) != name })
}

// Child names a group beneath g. It does not make it.
func (g Group) Child(name string) Group {
	child := Group{}
	for controller, dir := range g {
		child[controller] = filepath.Join(dir, name)
	}
	return child
}

// Create makes the group, and those above it that are missing.
func (g Group) Create() error {
	for _, dir := range g.dirs() {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// Add moves a process into the group.
func (g Group) Add(pid int) error {
	for _, dir := range g.dirs() {
		if err := write(dir, "cgroup.procs", strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

// Freeze stops the group's processes from being scheduled, or lets them go on.
func (g Group) Freeze(frozen bool) error {
	switch {
	case g.v2() && frozen:
		return write(g[unified], "cgroup.freeze", "1")
	case g.v2():
		return write(g[unified], "cgroup.freeze", "0")
	case frozen:
		return write(g["freezer"], "freezer.state", "FROZEN")
	default:
		return write(g["freezer"], "freezer.state", "THAWED")
	}
}

// Kill sends SIGKILL to every process in the group, frozen or not.
func (g Group) Kill() {
	if dir := g.dir("freezer"); dir != "" {
		kill(dir)
	}
}

func kill(dir string) {
	if write(dir, "cgroup.kill", "1") == nil {
		return
	}
	text, _ := read(dir, "cgroup.procs")
	for field := range strings.FieldsSeq(text) {
		if pid, err := strconv.Atoi(field); err == nil && pid > 1 && pid != os.Getpid() {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	_ = write(dir, "freezer.state", "THAWED") // on v1 a frozen process cannot die
}

// Remove kills all that is in the group and beneath it, and removes them. A group that is gone is no error.
func (g Group) Remove() error { return remove(slices.Collect(maps.Values(g))) }

// RemoveChildren is [Group.Remove] for each child whose name starts with prefix.
func (g Group) RemoveChildren(prefix string) error {
	var dirs []string
	for _, dir := range g {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
				dirs = append(dirs, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return remove(dirs)
}

func remove(dirs []string) error {
	deadline := time.Now().Add(20 * time.Second)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		var errs []error
		for _, dir := range dirs {
			errs = append(errs, removeTree(dir))
		}
		if err := errors.Join(errs...); !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause) // the killed have yet to exit
	}
}

func removeTree(dir string) error {
	err := os.Remove(dir)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	kill(dir)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			_ = removeTree(filepath.Join(dir, entry.Name())) // dir stays busy for as long as this fails
		}
	}
	return err
}

func read(dir, file string) (string, error) {
	text, err := os.ReadFile(filepath.Join(dir, file))
	return strings.TrimSpace(string(text)), err
}

// write never creates the file: a missing one is a controller that is off.
func write(dir, file, value string) error {
	if dir == "" {
		return fmt.Errorf("no cgroup has %s: %w", file, fs.ErrNotExist)
	}
	f, err := os.OpenFile(filepath.Join(dir, file), os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
