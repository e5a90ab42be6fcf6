//go:build linux

package microvm

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/microvm/internal/standin"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// What every tier must do is in test/conformance. These tests are of what only this one has.

func TestMain(m *testing.M) {
	standin.RunIfChild()
	os.Exit(m.Run())
}

// rounds is the length of a loop: short, or long with TOOLHOST_SOAK=1.
func rounds(short, long int) int {
	if os.Getenv("TOOLHOST_SOAK") == "1" {
		return long
	}
	return short
}

// openFolder has a short path, and a VMM's user can run what is in it.
func openFolder(t *testing.T) string {
	dir, err := os.MkdirTemp("/var/tmp", "vm")
	if err = errors.Join(err, os.Chmod(dir, 0o755)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func writeFile(t *testing.T, path, text string, mode os.FileMode) string {
	if err := errors.Join(os.WriteFile(path, []byte(text), mode), os.Chmod(path, mode)); err != nil {
		t.Fatal(err)
	}
	return path
}

// pretendHost has these processor flags, a plain file for /dev/kvm, and no programs but those in dir.
// So no real VMM is ever told that it has KVM.
func pretendHost(t *testing.T, dir, flags string) host {
	return host{
		cpuinfo: writeFile(t, dir+"/cpuinfo", "flags\t: fpu "+flags+"\n", 0o644), kvm: writeFile(t, dir+"/kvm", "", 0o666), patience: 2 * time.Minute,
		lookPath: func(name string) (string, error) {
			_, err := os.Stat(filepath.Join(dir, name))
			return filepath.Join(dir, name), err
		},
	}
}

// A rig is a driver under test, with the operator's log.
type rig struct {
	*driver
	t      *testing.T
	loader *sandbox.Tier

	mu     sync.Mutex
	logged strings.Builder
}

func (r *rig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logged.Write(p)
}

func (r *rig) wantLogged(words string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !strings.Contains(r.logged.String(), words) {
		r.t.Errorf("the log lacks %q:\n%s", words, &r.logged)
	}
}

func needMachines(t *testing.T) {
	installtest.RequireQEMU(t)
	if testing.Short() {
		t.Skip("it boots virtual machines")
	}
}

func newRig(t *testing.T, config Config, h host) *rig {
	r := &rig{t: t}
	config.RunDir, config.Logger = openFolder(t), slog.New(slog.NewTextHandler(r, nil))
	var err error
	if r.driver, err = newDriver(t.Context(), config, h); err == nil {
		r.loader, err = r.tier(config)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		r.wantNoCells()
		err := r.Close()
		if left, _ := os.ReadDir(config.RunDir); err != nil || len(left) > 0 {
			t.Errorf("closing left %v, %v", left, err)
		}
	})
	return r
}

func qemuRig(t *testing.T, config sandbox.Config) *rig {
	needMachines(t)
	t.Parallel()
	return newRig(t, Config{VMM: QEMU, AllowEmulation: true, Config: config}, thisHost)
}

// wantNoCells looks for folders and cgroups. No process outlives its cgroup.
func (r *rig) wantNoCells() {
	r.t.Helper()
	left, _ := filepath.Glob(r.instance.Path("sandbox-*"))
	for _, dir := range r.instance.Cgroup {
		groups, _ := filepath.Glob(filepath.Join(dir, "*"+r.instance.ID+"*"))
		left = append(left, groups...)
	}
	if len(left) > 0 {
		r.t.Errorf("left behind: %q", left)
	}
}

// shell runs its input as a script.
func shell() *manifests.Tool {
	run := manifests.Run{Command: []string{"sh", "-c", `read -r line; eval "$line"`}, Image: "base"}
	tool := &manifests.Tool{Manifest: manifests.Manifest{Name: "probe", Run: run, Limits: manifests.DefaultLimits()}}
	tool.Limits.Timeout = 2 * time.Minute
	return tool
}

func (r *rig) load(tool *manifests.Tool) tiers.Runner {
	r.t.Helper()
	runner, err := r.loader.Load(r.t.Context(), tool)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() {
		if err := runner.Close(); err != nil {
			r.t.Error(err)
		}
	})
	return runner
}

func (r *rig) run(runner tiers.Runner, script string) string {
	r.t.Helper()
	result, err := runner.Run(r.t.Context(), tiers.Call{Input: []byte(script)})
	if err != nil || result.Emulated != r.emulated {
		r.t.Fatalf("%s: %v; emulated: %t", script, err, result.Emulated)
	}
	return string(result.Output)
}

// shellSpec has the image and the size of [shell], and so its snapshot.
func (r *rig) shellSpec() sandbox.Spec {
	image, err := images.Store{}.Builtin("base")
	agent, noAgent := r.dir.Agent(r.t.Context(), nil)
	if err := errors.Join(err, noAgent); err != nil {
		r.t.Fatal(err)
	}
	return sandbox.Spec{Root: image.Root, Agent: agent, Folders: []sandbox.Folder{{Source: r.t.TempDir(), Target: "/tool"}}, Memory: 88 << 20, CPU: 1, Processes: 88}
}

// prepare makes a template to start sandboxes from by hand.
func (r *rig) prepare() *template {
	r.t.Helper()
	prepared, err := r.Prepare(r.t.Context(), r.shellSpec())
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { prepared.Close() })
	return prepared.(*template)
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v; want an error with %q", err, word)
		}
	}
}
