//go:build linux

package gvisor

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

func runDir(t *testing.T) string {
	installtest.Require(t)
	dir, err := os.MkdirTemp("/var/tmp", "gvisor")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := os.Remove(dir); err != nil {
			t.Errorf("something was left: %v", err)
		}
	})
	return dir
}

func TestUnavailableNamesTheMend(t *testing.T) {
	dir := runDir(t)
	for words, config := range map[string]Config{
		"toolhost setup":  {RunDir: dir, Config: sandbox.Config{InstallDir: t.TempDir()}},
		"at most 48":      {RunDir: filepath.Join(t.TempDir(), strings.Repeat("x", 48))},
		"does not answer": {RunDir: dir, Address: filepath.Join(dir, "nobody.sock")},
		"min <= max":      {RunDir: dir, Config: sandbox.Config{Pool: sandbox.PoolConfig{Min: 1}}},
	} {
		if _, err := New(t.Context(), config); !errors.Is(err, tiers.TierUnavailable) || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want tier_unavailable with %q", err, words)
		}
	}
}

// The operator's containerd here is another driver's private one.
func TestExistingContainerd(t *testing.T) {
	config := Config{RunDir: runDir(t)}.withDefaults()
	operator, err := newDriver(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer operator.Close()
	containers := func() int {
		list, err := operator.client.Containers(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return len(list)
	}
	config.Address = operator.daemon.socket
	tier, err := New(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer tier.Close()
	tool := &manifests.Tool{Manifest: manifests.Manifest{Name: "cat", Run: manifests.Run{Command: []string{"cat"}, Image: "base"}, Limits: manifests.DefaultLimits()}}
	r, err := tier.Load(t.Context(), tool)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()

	// Another user of it dies with a sandbox parked, which here means that it lets go of its lock.
	killed, err := newDriver(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer killed.client.Close()
	template, _ := killed.Prepare(t.Context(), baseSpec(t))
	orphan, err := template.Start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	killed.instance.Unlock()
	if err := orphan.Park(); err != nil || containers() != 2 {
		t.Errorf("%d containers, %v", containers(), err)
	}
	Sweep(t.Context(), config)
	if _, err := os.Stat(orphan.(*box).group["memory"] + orphan.(*box).group[""]); containers() != 1 || !os.IsNotExist(err) {
		t.Errorf("%d containers are left, and of its cgroup %v", containers(), err)
	}
	if result, err := r.Run(t.Context(), tiers.Call{Input: []byte("hi")}); string(result.Output) != "hi" {
		t.Errorf("got %q, %v", result.Output, err)
	}
}

func baseSpec(t *testing.T) sandbox.Spec {
	image, imageErr := images.Store{}.Builtin("base")
	agent, err := install.Dir("").Agent(t.Context(), nil)
	if err := errors.Join(imageErr, err); err != nil {
		t.Fatal(err)
	}
	return sandbox.Spec{Root: image.Root, Agent: agent, Memory: 64 << 20, CPU: 1, Processes: 32}
}

func TestSeccompDeniesByDefault(t *testing.T) {
	profile, err := seccomp()
	if err != nil || profile.DefaultAction != specs.ActErrno {
		t.Fatalf("the default is %q, %v", profile.DefaultAction, err)
	}
	const namespaces = unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC |
		unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWTIME
	never := []string{"unshare", "setns", "clone3", "mount", "fsopen", "open_tree", "chroot", "pivot_root", "ptrace", "process_vm_writev",
		"pidfd_getfd", "bpf", "userfaultfd", "keyctl", "io_uring_setup", "io_uring_enter", "memfd_create"}
	for _, rule := range profile.Syscalls {
		for _, name := range rule.Names {
			if rule.Action == specs.ActAllow && slices.Contains(never, name) {
				t.Errorf("%s is allowed", name)
			}
			if name == "clone" && !slices.Equal(rule.Args, []specs.LinuxSeccompArg{{Op: specs.OpMaskedEqual, Value: namespaces}}) {
				t.Errorf("clone is allowed with %v", rule.Args)
			}
		}
	}
}
