package process_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/process"
)

const patience = 30 * time.Second

var self = sync.OnceValue(func() []byte {
	path, _ := os.Executable()
	program, _ := os.ReadFile(path)
	return program
})

func load(t *testing.T, config process.Config) tiers.Runner {
	t.Helper()
	if config.Dir == "" {
		config.Dir = t.TempDir()
	}
	r, err := process.New(config).Load(t.Context(), newTool(""))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := r.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

func (o order) call() tiers.Call {
	input, _ := json.Marshal(o)
	return tiers.Call{Input: input}
}

func ask(t *testing.T, r tiers.Runner, o order) (a answer) {
	t.Helper()
	result, err := r.Run(t.Context(), o.call())
	if err := errors.Join(err, json.Unmarshal(result.Output, &a)); err != nil {
		t.Fatal(err)
	}
	return a
}

// begin starts a call that reports a process id and does not end by itself.
func begin(ctx context.Context, t *testing.T, r tiers.Runner, call tiers.Call) (pid int, ended <-chan error) {
	t.Helper()
	pids, errs := make(chan int, 1), make(chan error, 1)
	call.Watch = func(e tiers.Event) {
		if e.Progress != nil {
			pids <- int(e.Progress.Done)
		}
	}
	go func() {
		_, err := r.Run(ctx, call)
		errs <- err
	}()
	select {
	case pid = <-pids:
	case err := <-errs:
		t.Fatal(err)
	}
	return pid, errs
}

func needsProc(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it looks at processes through /proc")
	}
}

func running(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func eventually(t *testing.T, what string, within time.Duration, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(within); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("after %s, it is not so that %s", within, what)
		}
	}
}

func TestOneProcessServesCallAfterCall(t *testing.T) {
	t.Setenv("CANARY", "the worker's")
	stdin, feed, _ := os.Pipe()
	_, _ = feed.WriteString("the worker's input")
	feed.Close()
	defer func(own *os.File) { os.Stdin = own }(os.Stdin)
	os.Stdin = stdin
	r := load(t, process.Config{})

	first := ask(t, r, order{Do: "surroundings"})
	if first.Text != "[]false" {
		t.Errorf("its environment and input are %s", first.Text)
	}
	// This is past gRPC's own limit, each way.
	next := ask(t, r, order{Text: strings.Repeat("y", 5<<20), Size: 5 << 20, Value: []byte(`1152921504606846977`)})
	if next.PID != first.PID || next.Calls != 2 || len(next.Text) != 5<<20 || string(next.Value) != "1152921504606846977" {
		t.Errorf("process %d then gave call %d of process %d, with %s", first.PID, next.Calls, next.PID, next.Value)
	}
	for i := range 200 {
		result, err := r.Run(t.Context(), order{Do: "log", Text: fmt.Sprint(i)}.call())
		if want := fmt.Sprint(i, "\xff\xfe\x00A"); err != nil || string(result.Log) != want || !result.Warm {
			t.Fatalf("the log is %q, want %q: %v", result.Log, want, err)
		}
	}
}

func TestFailuresHaveTheirCodes(t *testing.T) {
	r := load(t, process.Config{})
	for _, c := range []struct {
		order     order
		code      tiers.Code
		words     string
		restarted bool
	}{
		{order{Do: "fail", Text: "no such row"}, tiers.ToolError, "no such row", false},
		{order{Do: "refuse", Text: "too short"}, tiers.InvalidInput, "too short", false},
		{order{Size: 6 << 20}, tiers.OutputLimit, "limits.output", false},
		{order{Size: 7 << 20}, tiers.OutputLimit, "limits.output", false},
		{order{Do: "panic", Text: "oh no"}, tiers.Crashed, "panic: oh no", true},
		{order{Do: "exit"}, tiers.ToolError, "status 3", true},
		{order{Do: "hoard"}, tiers.MemoryLimit, "limits.memory", true},
	} {
		if c.code == tiers.MemoryLimit && (runtime.GOOS != "linux" || testing.Short()) {
			continue
		}
		before := ask(t, r, order{})
		_, err := r.Run(t.Context(), c.order.call())
		if !errors.Is(err, c.code) || !strings.Contains(err.Error(), c.words) || tiers.AsError(err).Retryable {
			t.Errorf("%+v: got %.300v, want %s with %q", c.order, err, c.code, c.words)
		}
		if after := ask(t, r, order{}); (after.PID != before.PID) != c.restarted {
			t.Errorf("%+v: process %d was followed by %d", c.order, before.PID, after.PID)
		}
	}
}

func TestDeadlineEndsOneProcessAndItsChildren(t *testing.T) {
	needsProc(t)
	r := load(t, process.Config{})
	ctx, cancel := context.WithCancel(t.Context())
	bystander, waited := begin(ctx, t, r, order{Do: "wait"}.call())
	late := ask(t, r, order{}).PID
	call := order{Do: "spawn"}.call()
	call.Deadline = time.Now().Add(2 * time.Second)
	child, ended := begin(t.Context(), t, r, call)
	if err := <-ended; !errors.Is(err, tiers.Timeout) || running(late) || !running(bystander) {
		t.Errorf("got %v; its process runs: %t; the other: %t", err, running(late), running(bystander))
	}
	eventually(t, "its child has ended", patience, func() bool { return !running(child) })
	cancel()
	if err := <-waited; !errors.Is(err, tiers.Cancelled) {
		t.Errorf("the other call: %v", err)
	}

	ctx, cancel = context.WithCancel(t.Context())
	deaf, ended := begin(ctx, t, r, order{Do: "stick"}.call())
	cancel()
	if err := <-ended; !errors.Is(err, tiers.Cancelled) || running(deaf) {
		t.Errorf("got %v, and its process runs: %t", err, running(deaf))
	}
}

func TestKilledPluginFailsOneCall(t *testing.T) {
	needsProc(t)
	r := load(t, process.Config{Refresh: 20 * time.Millisecond})
	kill := func(pid int) {
		p, _ := os.FindProcess(pid)
		if err := p.Kill(); err != nil {
			t.Fatal(err)
		}
	}
	pid, ended := begin(t.Context(), t, r, order{Do: "stick"}.call())
	kill(pid)
	if err := <-ended; !errors.Is(err, tiers.Crashed) || !strings.Contains(err.Error(), "killed") {
		t.Errorf("got %v", err)
	}
	eventually(t, "another is ready with no call", patience, func() bool { return r.(tiers.Pooled).Warm() == 1 })
	idle := ask(t, r, order{}).PID
	kill(idle)
	eventually(t, "it is reaped", patience, func() bool { _, err := os.Stat(fmt.Sprint("/proc/", idle)); return err != nil })
	ask(t, r, order{})
}

func TestPluginDiesWithItsWorker(t *testing.T) {
	needsProc(t)
	dir := t.TempDir()
	sockets, err := os.MkdirTemp("/tmp", "sockets")
	if err != nil {
		t.Fatal(err)
	}
	worker := exec.CommandContext(t.Context(), "/proc/self/exe")
	worker.Env, worker.Stderr = []string{workerVariable + "=" + dir, "TMPDIR=" + sockets}, os.Stderr
	out, _ := worker.StdoutPipe()
	if err := worker.Start(); err != nil {
		t.Fatal(err)
	}
	var pid int
	if _, err := fmt.Fscan(out, &pid); err != nil || !running(pid) {
		t.Fatalf("process %d: %v", pid, err)
	}
	_ = worker.Process.Kill()
	_ = worker.Wait()
	eventually(t, "the plugin has ended", 2*time.Second, func() bool { return !running(pid) })
	if err := os.Remove(sockets); err != nil {
		t.Errorf("a socket was left: %v", err)
	}
	old, _ := filepath.Glob(filepath.Join(dir, "work-*"))
	load(t, process.Config{Dir: dir})
	if _, err := os.Stat(old[0]); !os.IsNotExist(err) {
		t.Errorf("the next worker left its copy: %v", err)
	}
}

func TestBadStartsSayWhy(t *testing.T) {
	script, egress := newTool(""), newTool("")
	script.Folder[0].Data = []byte("not a program")
	egress.Grants.Egress = []manifests.Egress{{Host: "api.example.com"}}
	failing := func(string) (process.Options, error) {
		return process.Options{Settings: map[string]string{"fail": "yes", "token": "hunter2"}, Secrets: []string{"hunter2"}}, nil
	}
	for _, c := range []struct {
		tool   *manifests.Tool
		config process.Config
		words  string
	}{
		{newTool("noisy"), process.Config{}, `printed "Connecting to the database" to standard output`},
		{newTool("fails"), process.Config{}, "no configuration"},
		{newTool("hangs"), process.Config{Startup: 200 * time.Millisecond}, "not ready within 200ms"},
		{newTool(""), process.Config{Options: failing}, "cannot connect with [secret]"},
		{script, process.Config{}, "did not start"},
		{egress, process.Config{}, "grants.egress"},
		{&manifests.Tool{}, process.Config{}, "not a plugin"},
	} {
		c.config.Dir = t.TempDir()
		if _, err := process.New(c.config).Load(t.Context(), c.tool); err == nil || !strings.Contains(err.Error(), c.words) {
			t.Errorf("got %v, want %q", err, c.words)
		}
		if left, _ := filepath.Glob(filepath.Join(c.config.Dir, "work-*")); len(left) > 0 {
			t.Errorf("%q: %s was left", c.words, left)
		}
	}
}

func TestChangedCopyDoesNotRun(t *testing.T) {
	dir := t.TempDir()
	r := load(t, process.Config{Dir: dir, Refresh: time.Hour})
	copies, _ := filepath.Glob(filepath.Join(dir, "work-*", "tool", "bin", "probe"))
	_, _ = r.Run(t.Context(), order{Do: "exit"}.call())
	// It would still run, as what follows a program is ignored.
	if err := errors.Join(os.Remove(copies[0]), os.WriteFile(copies[0], []byte(string(self())+"more"), 0o700)); err != nil {
		t.Fatal(err)
	}
	if _, err := r.Run(t.Context(), order{}.call()); !errors.Is(err, tiers.TierUnavailable) || !strings.Contains(err.Error(), "checksum") {
		t.Errorf("got %v", err)
	}
}

func TestSettingsRotateAndStaySecret(t *testing.T) {
	var token atomic.Value
	token.Store("first-token")
	r := load(t, process.Config{Refresh: 10 * time.Millisecond, Options: func(string) (process.Options, error) {
		now := token.Load().(string)
		return process.Options{Settings: map[string]string{"token": now}, Secrets: []string{now}}, nil
	}})
	result, err := r.Run(t.Context(), order{Do: "leak"}.call())
	if string(result.Log) != "[secret]" || tiers.AsError(err).Message != "bad token [secret]" {
		t.Errorf("the log is %q, and the error %v", result.Log, err)
	}
	token.Store("second-token")
	eventually(t, "the new value is in use", patience, func() bool { return ask(t, r, order{Do: "setting", Text: "token"}).Text == "second-token" })
}

func TestProcessesAreBounded(t *testing.T) {
	r := load(t, process.Config{Refresh: 10 * time.Millisecond, Linger: 50 * time.Millisecond,
		Options: func(string) (process.Options, error) { return process.Options{Processes: 2}, nil }})
	ctx, cancel := context.WithCancel(t.Context())
	one, first := begin(ctx, t, r, order{Do: "wait"}.call())
	other, second := begin(ctx, t, r, order{Do: "wait"}.call())
	call := order{}.call()
	call.Deadline = time.Now().Add(300 * time.Millisecond)
	if _, err := r.Run(t.Context(), call); one == other || !errors.Is(err, tiers.Timeout) || !tiers.AsError(err).Retryable {
		t.Errorf("beside processes %d and %d, a third call got %v", one, other, err)
	}
	cancel()
	_, _ = <-first, <-second
	eventually(t, "only one is kept", patience, func() bool { return r.(tiers.Pooled).Warm() == 1 })
}
