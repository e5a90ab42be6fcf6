package main

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// patience covers a cold build and compile on a loaded machine.
const patience = 5 * time.Minute

// A process is the toolhost command, run as a user runs it.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr sharedBuffer
	ended          chan struct{}
}

type sharedBuffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *sharedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *sharedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// launch starts toolhost with none of the developer's NATS settings. Arguments of the form NAME=value before the command are its environment.
func launch(t *testing.T, stdin io.Reader, args ...string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "NATS_") })
	env = append(env, "XDG_CONFIG_HOME="+t.TempDir(), "TOOLHOST_STATE=")
	for strings.Contains(args[0], "=") {
		env, args = append(env, args[0]), args[1:]
	}
	p := &process{t: t, cmd: exec.CommandContext(ctx, "toolhost", args...), ended: make(chan struct{})}
	p.cmd.Env, p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = env, stdin, &p.stdout, &p.stderr
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer cancel()
		_ = p.cmd.Wait() // exits checks the status
		close(p.ended)
	}()
	t.Cleanup(func() { <-p.ended })
	return p
}

// exits waits for the process, and checks its status and that its output matches each pattern.
func (p *process) exits(status int, stdout, stderr string) {
	p.t.Helper()
	<-p.ended
	if p.cmd.ProcessState.ExitCode() != status ||
		!regexp.MustCompile(stdout).MatchString(p.stdout.String()) || !regexp.MustCompile(stderr).MatchString(p.stderr.String()) {
		p.t.Errorf("%.300s: %v, want status %d\nstdout, want %#q:\n%.1000s\nstderr, want %#q:\n%.3000s",
			p.cmd, p.cmd.ProcessState, status, stdout, &p.stdout, stderr, &p.stderr)
	}
}

// await returns once done is true. The process must not end first.
func (p *process) await(what string, done func() bool) {
	p.t.Helper()
	for !done() {
		select {
		case <-p.ended:
			p.t.Fatalf("%s ended before %s: %v\n%s", p.cmd, what, p.cmd.ProcessState, &p.stderr)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (p *process) awaitLog(text string) {
	p.t.Helper()
	p.await("it logged "+text, func() bool { return strings.Contains(p.stderr.String(), text) })
}

func (p *process) signal(s syscall.Signal) {
	p.t.Helper()
	if runtime.GOOS == "windows" {
		p.t.Skip("Windows has no signals to send")
	}
	if err := p.cmd.Process.Signal(s); err != nil {
		p.t.Fatal(err)
	}
}

func writeFile(t *testing.T, dir, name, data string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(data), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}
