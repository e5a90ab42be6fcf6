//go:build linux

package microvm

import (
	"context"
	"errors"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/microvm/internal/snapshot"
	"github.com/toolhost/toolhost/tiers/microvm/internal/standin"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// TestFirecrackerOnItsStandIn also tests the guest's vsock listener, which all its calls go through.
// It is not parallel, so that it can count goroutines.
func TestFirecrackerOnItsStandIn(t *testing.T) {
	needMachines(t)
	if os.Getenv(standin.SpecsVariable) == "" {
		t.Log(standin.SpecsVariable + " is not set, so requests are not held to Firecracker's API descriptions")
	}
	dir := openFolder(t)
	if err := standin.Install(dir, "1.14.4"); err != nil {
		t.Fatal(err)
	}
	r := newRig(t, Config{Config: sandbox.Config{Pool: sandbox.PoolConfig{Max: 1}}}, pretendHost(t, dir, "vmx"))
	if r.emulated || !strings.HasPrefix(r.why, "Firecracker 1.14.4") {
		t.Fatalf("it chose %s", r.why)
	}
	template := r.prepare()
	// No later run has this Firecracker.
	t.Cleanup(func() { _ = snapshot.Store{Dir: r.dir}.Discard(context.Background(), template.base.key) })
	before := runtime.NumGoroutine()
	step := func(name string, test func(*testing.T, *rig)) {
		t.Run(name, func(t *testing.T) {
			outer := r.t
			r.t = t
			t.Cleanup(func() { r.t = outer })
			test(t, r)
		})
	}
	withFault := func(t *testing.T, fault string) {
		file := writeFile(t, dir+"/"+fault, "", 0o644)
		t.Cleanup(func() { os.Remove(file) })
	}

	step("clones", func(t *testing.T, r *rig) { checkClones(t, r, rounds(2, 20)) })
	step("a large input", func(t *testing.T, r *rig) {
		tool := shell()
		tool.Run.Command = []string{"cat"}
		input := strings.Repeat("0123456789abcdef", 1<<16)
		if result, err := r.load(tool).Run(t.Context(), tiers.Call{Input: []byte(input)}); string(result.Output) != input {
			t.Errorf("%d bytes came back, %v", len(result.Output), err)
		}
	})
	step("bad kernel", func(t *testing.T, r *rig) { checkBadKernels(t, r, "invalid kernel image") })
	step("the jailer fails", func(t *testing.T, _ *rig) {
		withFault(t, standin.JailerFails)
		_, err := template.Start(t.Context())
		wantError(t, err, standin.JailerFails)
	})
	step("a silent clone is dropped", func(t *testing.T, _ *rig) {
		withFault(t, standin.Deaf)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := template.Start(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
	})
	for range rounds(0, 10) {
		step("a new snapshot", func(t *testing.T, r *rig) {
			if err := template.base.open(t.Context(), template, template.base.current.Load()); err != nil {
				t.Fatal(err)
			}
			checkClones(t, r, 20)
		})
	}
	r.wantNoCells()
	for deadline := time.Now().Add(20 * time.Second); runtime.NumGoroutine() > before; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("there were %d goroutines, and now %d", before, runtime.NumGoroutine())
		}
	}
}
