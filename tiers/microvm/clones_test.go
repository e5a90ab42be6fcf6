//go:build linux

package microvm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/microvm/internal/snapshot"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// checkClones has a tool look around before it reads its input, and so before the call can have set anything.
func checkClones(t *testing.T, r *rig, clones int) {
	tool := shell()
	tool.Run.Command = []string{"sh", "-c", `read -r id < /proc/sys/kernel/random/boot_id; seen=$(date +%s; od -An -N16 -tx8 /dev/urandom); read -r line; echo $seen $id $line`}
	began := time.Now().Unix()
	runner := r.load(tool)
	var seen sync.Map
	var calls sync.WaitGroup
	for i := range clones {
		calls.Go(func() {
			result, err := runner.Run(t.Context(), tiers.Call{Input: fmt.Appendln(nil, i)})
			var clock int64
			var random, more, id string
			var answer int
			if n, _ := fmt.Sscan(string(result.Output), &clock, &random, &more, &id, &answer); n != 5 || answer != i || clock < began-1 || clock > time.Now().Unix()+1 {
				t.Errorf("call %d, after %d: %q, %v", i, began, result.Output, err)
			}
			for _, value := range []string{random, id} {
				if _, again := seen.LoadOrStore(value, true); again {
					t.Errorf("two clones drew %q", value)
				}
			}
		})
	}
	calls.Wait()
}

func TestClonesShareNoEntropyOrClock(t *testing.T) {
	r := qemuRig(t, sandbox.Config{Pool: sandbox.PoolConfig{Min: 1, Max: 2}})
	r.prepare()
	time.Sleep(time.Duration(rounds(3, 10)) * time.Second) // so that the snapshot's own time is wrong
	checkClones(t, r, rounds(3, 50))
}

func TestQEMUIsConfined(t *testing.T) {
	r := qemuRig(t, sandbox.Config{})
	template := r.prepare()
	users := map[string]bool{"0": true}
	for range 2 {
		started, err := template.Start(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer started.Destroy() //nolint:errcheck // the test is over
		proc := fmt.Sprint("/proc/", started.(*box).cell.PID())
		status, _ := os.ReadFile(proc + "/status")
		match := regexp.MustCompile(`(?s)Uid:\t(\d+).*CapPrm:\t0+\n.*NoNewPrivs:\t1\nSeccomp:\t2\n`).FindSubmatch(status)
		if match == nil || users[string(match[1])] {
			t.Fatalf("it needs a user of its own, no capability, and seccomp:\n%s", status)
		}
		users[string(match[1])] = true
		environment, _ := os.ReadFile(proc + "/environ")
		ours, _ := os.Readlink("/proc/self/ns/net")
		if theirs, err := os.Readlink(proc + "/ns/net"); err != nil || theirs == ours || len(environment) > 0 {
			t.Errorf("it has the host's network, or the environment %q; %v", environment, err)
		}
		// It holds the memory that later clones start from, open for writing.
		shared := 0
		descriptors, _ := os.ReadDir(proc + "/fd")
		for _, fd := range descriptors {
			if target, _ := os.Readlink(proc + "/fd/" + fd.Name()); strings.Contains(target, "toolhost-guest") {
				shared++
				if file, err := os.OpenFile(proc+"/fd/"+fd.Name(), os.O_RDWR, 0); err == nil {
					if _, err := file.WriteAt([]byte{0}, 0); err == nil {
						t.Error("the snapshot can be changed")
					}
					file.Close()
				}
			}
		}
		if shared == 0 {
			t.Error("the snapshot is not among its files")
		}
	}
}

func TestReloadFindsWhatHasChanged(t *testing.T) {
	reference := openFolder(t)
	facts := writeFile(t, reference+"/facts", "old", 0o644)
	writeFile(t, reference+"/private", "root's", 0o600)
	r := qemuRig(t, sandbox.Config{Mounts: map[string]string{"reference": reference}, MaxFileBytes: 1 << 20})
	tool := shell()
	tool.Grants = manifests.Grants{Filesystem: manifests.ReadOnly, Mounts: []string{"reference"}}
	runner := r.load(tool)
	stale := func() bool { return runner.(tiers.Perishable).Stale(t.Context()) }
	if stale() {
		t.Error("it is stale as soon as it is loaded")
	}
	r.kernelArgs = "patched"
	if !stale() {
		t.Error("it does not notice another guest")
	}
	r.kernelArgs = ""
	writeFile(t, facts, "newer", 0o644)
	if !stale() {
		t.Error("it does not notice a change to its mount")
	}
	if got := r.run(r.load(tool), "cat /mnt/reference/*; true"); got != "newer" {
		t.Errorf("it read %q", got)
	}
}

// A stingy driver gives so little memory that the guest's kernel runs out before the agent sees a limit passed.
type stingy struct{ *driver }

func (s stingy) Prepare(ctx context.Context, spec sandbox.Spec) (sandbox.Template, error) {
	spec.Memory /= 2
	return s.driver.Prepare(ctx, spec)
}

// One guest, which panics when it is out of memory, serves for both faults, as a boot is dear.
func TestUnfitSnapshotAndGuestPanic(t *testing.T) {
	r := qemuRig(t, sandbox.Config{})
	r.kernelArgs = "sysctl.vm.panic_on_oom=2"
	plantUnfitSnapshot(t, r)
	var err error
	if r.loader, err = sandbox.New(stingy{r.driver}, r.instance.Dir, sandbox.Config{Logger: r.log, Pool: sandbox.PoolConfig{Memory: 1 << 30}}); err != nil {
		t.Fatal(err)
	}
	runner := r.load(shell())
	r.wantLogged("a snapshot cannot be restored; making it again")

	_, err = runner.Run(t.Context(), tiers.Call{Input: []byte("exec dd if=/dev/zero of=/dev/null bs=1G")})
	wantError(t, err, "crashed", "its kernel panicked")
	r.wantLogged("Kernel panic - not syncing: Out of memory")
	if got := r.run(runner, "echo hi"); got != "hi\n" {
		t.Errorf("the next call printed %q", got)
	}
}

// plantUnfitSnapshot stores one whose checksum is sound, and which no VMM can restore.
func plantUnfitSnapshot(t *testing.T, r *rig) {
	guest, err := (&template{driver: r.driver, spec: r.shellSpec(), memory: 1}).newestGuest(t.Context())
	junk, noJunk := os.Open(writeFile(t, t.TempDir()+"/junk", "junk", 0o644))
	store := snapshot.Store{Dir: r.dir}
	if err := errors.Join(err, noJunk, store.Discard(t.Context(), r.key(guest))); err != nil {
		t.Fatal(err)
	}
	defer junk.Close()
	if _, _, _, err = store.Get(t.Context(), r.key(guest), func(save func(state, memory *os.File) error) error { return save(junk, junk) }); err != nil {
		t.Fatal(err)
	}
}

// checkBadKernels boots each again and again, and must have the operator told why and nothing left.
func checkBadKernels(t *testing.T, r *rig, words string) {
	bad := *r.prepare()
	for range rounds(1, 70) {
		for kernel, words := range map[string]string{writeFile(t, r.instance.Path("junk"), "junk", 0o444): words, "/no/such/kernel": "no such file"} {
			bad.guest.Kernel = kernel
			bad.key = r.key(bad.guest)
			_, err := r.bases.acquire(t.Context(), &bad)
			wantError(t, err, "its guest did not boot", words)
			r.wantLogged(words)
		}
	}
	r.wantNoCells()
}

func TestBadKernel(t *testing.T) { checkBadKernels(t, qemuRig(t, sandbox.Config{}), "kernel") }

func TestBootedGuestHasEntropyAndTime(t *testing.T) {
	needMachines(t)
	t.Parallel()
	checkClones(t, newRig(t, Config{VMM: QEMU, AllowEmulation: true, NoSnapshots: true}, thisHost), 1)
}
