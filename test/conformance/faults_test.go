//go:build linux

package conformance

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// noLeaks runs a test between two looks at the host, which must see the same.
func noLeaks(t *testing.T, tr *tier, test func(*testing.T)) {
	// What a tier makes once, for its first sandbox, is no leak.
	t.Run("first", func(t *testing.T) { tr.load(t, anyShell()).want("echo hi", "hi\n") })
	settled := func() bool { return len(tr.traces.processes()) <= 1 } // at most its daemon
	eventually(t, "the first sandbox has gone", settled)
	before := tr.traces.all()
	t.Run("faults", test)
	var left []string
	defer func() {
		if len(left) > 0 {
			t.Errorf("left behind: %q", left)
		}
	}()
	eventually(t, "nothing is left", func() bool {
		left = tr.traces.since(before)
		return len(left) == 0
	})
}

// duringCall does something to the sandbox of a call that is spinning, and returns the call's error.
func duringCall(t *testing.T, r *runner, timeout time.Duration, fault func(sandbox []process)) error {
	r.awaitWarm()
	var spinning atomic.Bool
	ended := make(chan error, 1)
	go func() {
		_, err := r.Run(t.Context(), tiers.Call{
			Input: []byte("echo spinning >&2; while :; do :; done"), Deadline: time.Now().Add(timeout), Watch: func(tiers.Event) { spinning.Store(true) },
		})
		ended <- err
	}()
	eventually(t, "the call is running", func() bool { return len(ended) > 0 || spinning.Load() })
	r.awaitWarm() // starting a sandbox takes CPU too
	before := map[int]int{}
	for _, p := range r.tier.traces.sandboxed() {
		before[p.pid] = p.ticks
	}
	busy := func(p process) bool { ticks, known := before[p.pid]; return known && p.ticks > ticks+8 }
	eventually(t, "its sandbox is known", func() bool {
		return len(ended) > 0 || slices.ContainsFunc(r.tier.traces.sandboxed(), busy)
	})
	r.tier.traces.all() // notes its sockets
	all := r.tier.traces.sandboxed()
	i := slices.IndexFunc(all, busy)
	if i < 0 {
		t.Fatalf("the call ended too soon: %v", <-ended)
	}
	fault(slices.DeleteFunc(slices.Clone(all), func(p process) bool { return p.cgroups != all[i].cgroups }))
	var err error
	promptly(t, func() { err = <-ended })
	return err
}

func signalAll(signal syscall.Signal) func([]process) {
	return func(processes []process) {
		for _, p := range processes {
			_ = syscall.Kill(p.pid, signal)
		}
	}
}

func TestSandboxFaults(t *testing.T) {
	eachAlone(t, commands|sandboxes, func(t *testing.T, tr *tier) {
		noLeaks(t, tr, func(t *testing.T) {
			r := tr.load(t, anyShell())
			checkError(t, "a killed sandbox", duringCall(t, r, time.Minute, signalAll(syscall.SIGKILL)), tiers.Crashed, "sandbox died")
			checkError(t, "a stopped sandbox", duringCall(t, r, 15*time.Second, func(sandbox []process) {
				// Not their children, which a sandbox's kernel would notice.
				signalAll(syscall.SIGSTOP)(slices.DeleteFunc(slices.Clone(sandbox), func(p process) bool {
					return slices.ContainsFunc(sandbox, func(parent process) bool { return parent.pid == p.parent })
				}))
			}), tiers.Timeout, "ran out of time")
			if tr.can&shims != 0 {
				checkError(t, "a killed parent", duringCall(t, r, time.Minute, func(sandbox []process) {
					signalAll(syscall.SIGKILL)(slices.DeleteFunc(tr.traces.processes(), func(p process) bool {
						return p.sandboxed || !slices.ContainsFunc(sandbox, func(child process) bool { return child.parent == p.pid })
					}))
				}), tiers.Crashed, "was killed")
			}
			r.want("echo hi", "hi\n")
		})
	})
}

func TestTierOutlivesItsDaemon(t *testing.T) {
	eachAlone(t, commands|sandboxes, func(t *testing.T, tr *tier) {
		r := tr.load(t, anyShell())
		r.awaitWarm()
		tr.traces.all()
		signalAll(syscall.SIGKILL)(slices.DeleteFunc(tr.traces.processes(), func(p process) bool { return p.parent != os.Getpid() }))
		for range 3 {
			r.want("echo hi", "hi\n")
		}
	})
}

func TestBadInputLeavesNothing(t *testing.T) {
	eachAlone(t, commands|files|sandboxes, func(t *testing.T, tr *tier) {
		noLeaks(t, tr, func(t *testing.T) {
			load := func(ctx context.Context, image string, command ...string) error {
				tool := newTool(manifests.Run{Command: command, Image: image}, nil)
				tool.Path = filepath.Join(t.TempDir(), "tool.yaml")
				tool.Folder = []manifests.FolderEntry{{Path: "plain", Mode: 0o644}}
				r, err := tr.Load(ctx, tool)
				if err == nil {
					err = r.Close()
				}
				return err
			}
			checkError(t, "no image", load(t.Context(), "./missing.tar", "sh"), tiers.TierUnavailable, "missing.tar")
			checkError(t, "not executable", load(t.Context(), "base", "./plain"), tiers.ToolError, "chmod +x")

			r := tr.load(t, anyShell(scratch, func(tool *manifests.Tool) { tool.Limits.Scratch = 1 << 20 }))
			var calls sync.WaitGroup
			for worker := range 2 {
				calls.Go(func() {
					for i := range rounds(2, 20) {
						run := func(script string, timeout time.Duration) error {
							_, err := r.Run(t.Context(), tiers.Call{Input: []byte(script), Deadline: time.Now().Add(timeout)})
							return err
						}
						if err := run("sleep 300 &", time.Minute); err != nil {
							t.Error(err)
						}
						checkError(t, "a full disk", run("cat /dev/zero > /out/x", time.Minute), tiers.DiskLimit, "limits.scratch")
						// These end at some other step of a start each time.
						step := time.Duration(1+(2*i+worker)*67%400) * time.Millisecond
						checkError(t, "a timeout", run("sleep 300", step), tiers.Timeout, "ran out of time")
						ctx, cancel := context.WithTimeout(t.Context(), step)
						if err := load(ctx, "base", "sh"); err != nil && ctx.Err() == nil {
							t.Error(err)
						}
						cancel()
						checkError(t, "no program", load(t.Context(), "base", "missing"), tiers.ToolError, `no program "missing"`)
					}
				})
			}
			calls.Wait()
		})
	})
}

func TestCommandGetsNoMoreThanItsCPU(t *testing.T) {
	eachAlone(t, commands|sandboxes|pooled, func(t *testing.T, tr *tier) {
		r := tr.load(t, anyShell(func(tool *manifests.Tool) { tool.Limits.CPU = 0.2 }))
		_ = duringCall(t, r, time.Minute, func(sandbox []process) {
			r.awaitWarm() // so that the refill is not counted
			start, before := time.Now(), tr.traces.ticks()
			time.Sleep(2 * time.Second)
			if cores := float64(tr.traces.ticks()-before) / 100 / time.Since(start).Seconds(); cores <= 0 || cores > 0.3 {
				t.Errorf("it used %.2f cores", cores)
			}
			signalAll(syscall.SIGKILL)(sandbox)
		})
	})
}

func TestIdlePoolUsesNoCPU(t *testing.T) {
	eachAlone(t, commands|sandboxes|pooled, func(t *testing.T, tr *tier) {
		// This one waits for its input, and spins all the same.
		r := tr.load(t, shell("(sleep 1; while :; do :; done) & cat"))
		r.awaitWarm()
		time.Sleep(time.Second) // for the sandbox that was probed to go
		before := tr.traces.ticks()
		time.Sleep(2 * time.Second)
		if after := tr.traces.ticks(); before == 0 || after > before {
			t.Errorf("its sandboxes had used %d ticks, and now %d", before, after)
		}

		signalAll(syscall.SIGKILL)(tr.traces.sandboxed())
		r.want("a sandbox that died in the pool gets no call", "a sandbox that died in the pool gets no call")
	})
}

func TestNextStartClearsAKilledWorker(t *testing.T) {
	eachAlone(t, commands|sandboxes, func(t *testing.T, neighbour *tier) {
		if neighbour.can&tidiesUp != 0 {
			t.Skip("a killed worker leaves it nothing to clear")
		}
		r := neighbour.load(t, anyShell())
		bystander := filepath.Join(neighbour.dir, "0123456789")
		if err := os.Mkdir(bystander, 0o700); err != nil {
			t.Fatal(err)
		}

		runtime.LockOSThread() // for the parent-death signal
		defer runtime.UnlockOSThread()
		worker := exec.Command(os.Args[0], neighbour.dir)
		worker.Env, worker.Stderr = append(os.Environ(), workerVariable+"="+neighbour.name), os.Stderr
		worker.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		stdout, _ := worker.StdoutPipe()
		if err := worker.Start(); err != nil {
			t.Fatal(err)
		}
		line, _ := bufio.NewReader(stdout).ReadString('\n')
		_ = worker.Process.Kill()
		_ = worker.Wait()
		orphans := watch(neighbour.dir)
		orphans.marks = slices.DeleteFunc(orphans.marks, func(mark string) bool {
			return slices.Contains(neighbour.traces.marks, mark) || mark == filepath.Base(bystander)
		})
		// A sandbox with no shim dies with its worker, unless it is parked, and leaves its cgroup and its folder.
		if line != "ready\n" || len(orphans.all()) == 0 || neighbour.can&shims != 0 && len(orphans.sandboxed()) == 0 {
			t.Errorf("the worker said %q and left no sandbox, so this proves nothing", line)
		}
		if neighbour.can&(shims|pooled) == 0 {
			eventually(t, "its sandboxes have died with it", func() bool { return len(orphans.sandboxed()) == 0 })
		}

		next, err := neighbour.open(neighbour.dir, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer next.Close()
		if left := orphans.all(); len(left) > 0 {
			t.Errorf("left behind: %q", left)
		}
		if _, err := os.Stat(bystander); err != nil {
			t.Errorf("a folder that was no worker's: %v", err)
		}
		r.want("echo hi", "hi\n")
	})
}
