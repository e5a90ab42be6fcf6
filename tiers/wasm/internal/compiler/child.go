package compiler

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/tiers/wasm/internal/engine"
	"github.com/toolhost/toolhost/tiers/wasm/internal/program"
)

// An engine's compiler can be neither interrupted nor limited, so it runs in a
// copy of this program, which finds its job in this variable.
const (
	jobVariable = "TOOLHOST_WASM_COMPILE"
	childName   = "toolhost-compile"
)

// Limits bound the compiling of one module.
type Limits struct {
	Time   time.Duration
	Memory int64
}

type job struct {
	Engine string
	Dir    string
	Limits Limits
}

// RunIfChild does a compile job and exits, if this process was started for one.
func RunIfChild(engines []engine.Engine) {
	var j job
	if len(os.Args) != 1 || os.Args[0] != childName || json.Unmarshal([]byte(os.Getenv(jobVariable)), &j) != nil {
		return
	}
	done := make(chan error, 2)
	go func() { done <- watch(j.Limits) }()
	go func() { done <- j.run(engines) }()
	if err := <-done; err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func (j job) run(engines []engine.Engine) error {
	original, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	if len(original) < 16<<20 {
		debug.SetGCPercent(400) // there is room, and collecting is a third of wazero's work
	}
	for _, e := range engines {
		if e.Name() != j.Engine {
			continue
		}
		// The rewriter goes first for its messages, which name an unsupported feature on any engine.
		rewritten, err := program.Rewrite(original)
		if err != nil {
			return err
		}
		if err := e.Validate(original); err != nil {
			return fmt.Errorf("not a valid WebAssembly 2.0 module: %w", err)
		}
		return e.Compile(rewritten, j.Dir)
	}
	return fmt.Errorf("no engine named %q", j.Engine)
}

// watch returns once the process has passed a limit. It also ends a child whose parent has died.
func watch(limits Limits) error {
	start, before := time.Now(), residentBytes()
	for {
		time.Sleep(10 * time.Millisecond)
		if residentBytes()-before > limits.Memory {
			return fmt.Errorf("compiling the module needs more than the ceiling of %s; make its functions smaller", units.Size(limits.Memory))
		}
		if time.Since(start) > limits.Time {
			return tooSlow(limits)
		}
	}
}

func tooSlow(limits Limits) error {
	return fmt.Errorf("compiling the module takes longer than the ceiling of %s; make it smaller", limits.Time)
}

func residentBytes() int64 {
	var size, resident int64
	if text, err := os.ReadFile("/proc/self/statm"); err == nil {
		if _, err := fmt.Sscan(string(text), &size, &resident); err == nil {
			return resident * int64(os.Getpagesize())
		}
	}
	sample := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

func (j job) spawn(ctx context.Context, module []byte) error {
	self, err := executable()
	if err != nil {
		return fmt.Errorf("finding this program, to compile with: %w", err)
	}
	description, err := json.Marshal(j)
	if err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, j.Limits.Time)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(bounded, self)
	cmd.Args = []string{childName}
	cmd.Env = []string{jobVariable + "=" + string(description), "GOCOVERDIR=" + os.Getenv("GOCOVERDIR"), "GORACE=atexit_sleep_ms=0"}
	cmd.Stdin, cmd.Stderr = bytes.NewReader(module), &stderr
	switch err := cmd.Run(); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case bounded.Err() != nil:
		return tooSlow(j.Limits)
	case cmd.ProcessState.ExitCode() == 1:
		return errors.New(firstLine(stderr.String()))
	default:
		return fmt.Errorf("the compiler failed: %w: %s", err, firstLine(stderr.String()))
	}
}

// executable prefers the running image to its path, where an upgrade may have put another.
func executable() (string, error) {
	const running = "/proc/self/exe"
	if _, err := os.Stat(running); err == nil && runtime.GOOS == "linux" {
		return running, nil
	}
	return os.Executable()
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return fmt.Sprintf("%.500s", line)
}
