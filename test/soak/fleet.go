//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/internal/atomicfile"
	"github.com/toolhost/toolhost/internal/natsserver"
)

// A fleet is a NATS server in this process, and two workers as a user would start them.
type fleet struct {
	dir, program string
	server       *server.Server
	conn         *nats.Conn
	// steady runs throughout, and victim is killed again and again.
	steady, victim *exec.Cmd
	// kills is odd while a kill is under way.
	kills   atomic.Int64
	reloads int

	mu   sync.Mutex
	errs error
}

func startFleet(ctx context.Context, tiers []string) (_ *fleet, err error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("sandboxes need root")
	}
	// Orphans then come to this process, where they can be counted.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, err
	}
	f := &fleet{}
	if f.dir, err = os.MkdirTemp("/var/tmp", "soak"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, f.close(true))
		}
	}()
	go f.reap(ctx)
	f.program = f.path("toolhost")
	if err := errors.Join(os.Chmod(f.dir, 0o755), f.prepare(ctx, tiers)); err != nil {
		return nil, err
	}
	if f.server, err = natsserver.Start(&server.Options{Host: "127.0.0.1", Port: -1, StoreDir: f.path("nats")}, slog.Default()); err != nil {
		return nil, err
	}
	if f.conn, err = nats.Connect(f.server.ClientURL()); err != nil {
		return nil, err
	}
	if f.steady, err = f.startWorker(ctx, "steady"); err != nil {
		return nil, err
	}
	f.victim, err = f.startWorker(ctx, "victim")
	return f, err
}

func (f *fleet) path(names ...string) string { return filepath.Join(f.dir, filepath.Join(names...)) }

// prepare builds toolhost, and builds and approves the tools.
func (f *fleet) prepare(ctx context.Context, tiers []string) error {
	if err := run(ctx, "go", "build", "-o", f.program, "./cmd/toolhost"); err != nil {
		return err
	}
	for tool, needs := range map[string][]string{"module": {"wasm", "gvisor", "microvm"}, "shell": {"gvisor", "microvm"}, "plugin": {"process"}} {
		if !slices.ContainsFunc(needs, func(tier string) bool { return slices.Contains(tiers, tier) }) {
			continue
		}
		source := filepath.Join("test/soak/testdata", tool)
		if err := run(ctx, f.program, "build", source); err != nil {
			return err
		}
		if err := os.CopyFS(f.path("tools", tool), os.DirFS(source)); err != nil {
			return err
		}
	}
	return errors.Join(f.writePolicy(), run(ctx, f.program, "approve", f.path("tools"), "--by", "soak"))
}

// writePolicy gives the tools a timeout that differs each time, so that every one of them is loaded anew.
func (f *fleet) writePolicy() error {
	policy := fmt.Sprintf("allowed_tiers: [process, wasm, gvisor, microvm]\nlimits: {timeout: %dms}\n", 19_000+f.reloads%1000)
	return atomicfile.Write(f.path("policy.yaml"), []byte(policy))
}

func (f *fleet) reload() {
	f.reloads++
	f.fail(errors.Join(f.writePolicy(), f.steady.Process.Signal(syscall.SIGHUP)))
}

func (f *fleet) killAndRestart(ctx context.Context) {
	f.kills.Add(1)
	err := f.victim.Process.Kill()
	_ = f.victim.Wait()
	time.Sleep(time.Second) // for NATS to notice
	f.kills.Add(1)
	next, startErr := f.startWorker(ctx, "victim")
	if f.fail(errors.Join(err, startErr)); next != nil {
		f.victim = next
	}
}

// startWorker returns once the worker is serving.
func (f *fleet) startWorker(ctx context.Context, name string) (*exec.Cmd, error) {
	log, err := os.OpenFile(f.path(name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	starts := func() int {
		text, _ := os.ReadFile(log.Name())
		return bytes.Count(text, []byte("msg=serving"))
	}
	earlier := starts()
	worker := exec.Command(f.program, "serve", f.path("tools"), "--policy", f.path("policy.yaml"), "--nats", f.server.ClientURL(), "--no-context",
		"--state", f.path("workers", name), "--sandbox-dir", f.path("workers", "run"), "--allow-emulation")
	worker.Stderr = log
	worker.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := worker.Start(); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(5 * time.Minute); starts() == earlier; time.Sleep(100 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) || exited(worker) {
			return worker, fmt.Errorf("the worker %s did not start; see %s", name, log.Name())
		}
	}
	return worker, nil
}

func exited(worker *exec.Cmd) bool {
	return !slices.ContainsFunc(processes(), func(p process) bool { return p.pid == worker.Process.Pid && !p.zombie })
}

// reap collects the orphans that have ended, such as shims. A child of our own is left to its Wait, which is quicker.
func (f *fleet) reap(ctx context.Context) {
	var seen []process
	every(ctx, 2*time.Second, func() {
		zombies := slices.DeleteFunc(processes(), func(p process) bool { return !p.zombie || p.parent != os.Getpid() })
		for _, p := range zombies {
			if slices.Contains(seen, p) {
				_, _ = unix.Wait4(p.pid, nil, unix.WNOHANG, nil)
			}
		}
		seen = zombies
	})
}

func (f *fleet) fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.errs = errors.Join(f.errs, err)
}

func (f *fleet) failure() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.errs
}

// close stops the fleet, and checks that no process of it is left. After a failure it keeps the logs.
func (f *fleet) close(failed bool) (err error) {
	for _, worker := range []*exec.Cmd{f.steady, f.victim} {
		if worker != nil {
			err = errors.Join(err, worker.Process.Signal(syscall.SIGTERM), worker.Wait())
		}
	}
	if f.conn != nil {
		f.conn.Close()
	}
	if f.server != nil {
		natsserver.Stop(f.server)
	}
	time.Sleep(time.Second)
	if left := descendants(processes(), os.Getpid()); len(left) > 1 {
		err = errors.Join(err, fmt.Errorf("%d processes outlived the workers", len(left)-1))
	}
	if failed || err != nil {
		return errors.Join(err, fmt.Errorf("the workers' logs are in %s", f.dir))
	}
	return os.RemoveAll(f.dir)
}

func run(ctx context.Context, program string, args ...string) error {
	if out, err := exec.CommandContext(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", filepath.Base(program), args[0], err, out)
	}
	return nil
}
