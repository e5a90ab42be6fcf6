//go:build linux

package cgroup

import (
	"crypto/rand"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/install/installtest"
)

func TestParse(t *testing.T) {
	v1 := Mounts{
		{FSType: "cgroup", Root: "/docker/x", Mountpoint: "/c/memory", VFSOptions: "rw,memory"},
		{FSType: "cgroup", Root: "/", Mountpoint: "/c/cpu,cpuacct", VFSOptions: "rw,cpu,cpuacct"},
		{FSType: "cgroup", Root: "/", Mountpoint: "/c/pids", VFSOptions: "rw,pids"},
		{FSType: "cgroup", Root: "/", Mountpoint: "/c/freezer", VFSOptions: "rw,freezer"},
		{FSType: "cgroup2", Root: "/", Mountpoint: "/c/unified"},
	}
	const hybrid = "4:memory:/docker/x/y\n3:cpu,cpuacct:/a:b\n2:pids:/\n1:freezer:/\n0::/s\n"
	want := Group{"memory": "/c/memory/y", "cpu": "/c/cpu,cpuacct/a:b", "cpuacct": "/c/cpu,cpuacct/a:b", "pids": "/c/pids", "freezer": "/c/freezer"}
	if got, err := v1.parse(hybrid); !maps.Equal(got, want) {
		t.Errorf("v1: %v, %v", got, err)
	}
	if _, err := v1[:2].parse(hybrid); err == nil || !strings.Contains(err.Error(), "pids") {
		t.Errorf("without pids: %v", err)
	}
	v2 := Mounts{{FSType: "cgroup2", Root: "/", Mountpoint: "/c"}}
	if got, err := v2.parse("0::/system.slice/toolhost.service\n"); !maps.Equal(got, Group{unified: "/c/system.slice/toolhost.service"}) {
		t.Errorf("v2: %v, %v", got, err)
	}
}

// folderWith stands in for a v2 group, whose controllers a v1 host cannot offer.
func folderWith(t *testing.T, files map[string]string) Group {
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Group{unified: dir}
}

func TestLimitsOnV2(t *testing.T) {
	g := folderWith(t, map[string]string{"memory.max": "max", "memory.swap.max": "max", "cpu.max": "max 100000", "pids.max": "max",
		"cgroup.controllers": "cpuset cpu memory pids", "cgroup.subtree_control": "", "memory.events": "max 9\noom 1\noom_kill 1\n"})
	_, err := g.Delegate()
	for _, err := range []error{err, g.CheckLimits(), g.SetMemory(1 << 20), g.SetCPU(0.5), g.SetThreads(7)} {
		if err != nil {
			t.Error(err)
		}
	}
	for file, want := range map[string]string{"memory.max": "1048576", "memory.swap.max": "0", "cpu.max": "50000 100000", "pids.max": "7", "cgroup.subtree_control": "+memory +cpu +pids"} {
		if got, _ := read(g[unified], file); got != want {
			t.Errorf("%s is %q, want %q", file, got, want)
		}
	}
	if !g.OutOfMemory() || g.MaxMemory() != 1<<20 {
		t.Errorf("out of memory %t, at most %d", g.OutOfMemory(), g.MaxMemory())
	}
}

func TestLimitThatWouldNotHoldIsRefused(t *testing.T) {
	refused := func(err error, words string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want an error with %q", err, words)
		}
	}
	_, err := folderWith(t, map[string]string{"cgroup.controllers": "cpu pids"}).Delegate()
	refused(err, "lacks the memory controller")
	refused(folderWith(t, map[string]string{"memory.max": "", "pids.max": ""}).CheckLimits(), "no cpu limit")

	const heading = "Filename Type Size Used Priority\n"
	g := folderWith(t, map[string]string{"memory.max": "", "cpu.max": "", "pids.max": "", "none": heading, "some": heading + "/swap file 1 0 -2\n"})
	defer func(file string) { swapsFile = file }(swapsFile)
	if swapsFile = filepath.Join(g[unified], "none"); g.CheckLimits() != nil || g.SetMemory(1) != nil {
		t.Error("a host without swap was refused")
	}
	swapsFile = filepath.Join(g[unified], "some")
	refused(g.CheckLimits(), "swapoff")
	refused(g.SetMemory(1), "swapoff")
}

// A hybrid host has a v2 tree too, which can freeze and kill though it cannot limit.
func TestFreezeKillAndRemove(t *testing.T) {
	installtest.Require(t)
	mounts, err := FindMounts()
	if err != nil {
		t.Fatal(err)
	}
	own, err := mounts.Of(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	parents := []Group{own}
	text, _ := os.ReadFile("/proc/self/cgroup")
	if _, path, ok := strings.Cut(string(text), "0::"); ok && !own.v2() && mounts.folder(unified, strings.TrimSpace(path)) != "" {
		parents = append(parents, Group{unified: mounts.folder(unified, strings.TrimSpace(path))})
	}
	for _, parent := range parents {
		name := "toolhost-test-" + rand.Text()
		g := parent.Child(name).Child("inner")
		t.Cleanup(func() { _ = parent.RemoveChildren(name) })
		cat := exec.Command("cat")
		in, _ := cat.StdinPipe()
		out, _ := cat.StdoutPipe()
		for _, err := range []error{g.Create(), cat.Start(), g.Add(cat.Process.Pid), g.Freeze(true)} {
			if err != nil {
				t.Fatal(err)
			}
		}
		echoes := func(wait time.Duration) bool {
			_, _ = in.Write([]byte("x"))
			_ = out.(*os.File).SetReadDeadline(time.Now().Add(wait))
			n, _ := out.Read(make([]byte, 8))
			return n > 0
		}
		if time.Sleep(200 * time.Millisecond); echoes(200 * time.Millisecond) {
			t.Errorf("v2 %t: a frozen process ran", g.v2())
		}
		if g.Freeze(false) != nil || !echoes(time.Minute) || g.Freeze(true) != nil {
			t.Errorf("v2 %t: a thawed process did not run", g.v2())
		}
		if err := parent.RemoveChildren(name); err != nil {
			t.Fatal(err)
		}
		if _, err := os.Stat(parent.Child(name).dir("memory")); !os.IsNotExist(err) || cat.Wait() == nil {
			t.Errorf("v2 %t: the group or its process is left", g.v2())
		}
	}
}
