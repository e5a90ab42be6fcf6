package process

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/toolhost/toolhost/internal/pluginrpc"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/launch"
	"github.com/toolhost/toolhost/tiers/internal/outcome"
)

const (
	// grace lets a handler act on the end of its context, as by cancelling a query, before its process is killed.
	grace = 100 * time.Millisecond
	// lastWords bounds the wait for the rest of a log, and for the status of a process that has hung up.
	lastWords = 2 * time.Second
	// maxMessage bounds an error in the plugin's words.
	maxMessage = 8 << 10
	// copies counts those of JSON, gRPC and TLS, and as many again for garbage.
	copies = 8
	// sampleEvery is how often the memory of a process is looked at during a call.
	sampleEvery = 10 * time.Millisecond
)

// An instance is one process of a plugin.
type instance struct {
	*launch.Process
	manifest *manifests.Manifest
	options  Options
	stderr   *stderr
	// baseline is its memory once it had started. The tool's limit comes on top of that,
	// and of the copies that are made of its largest input and output on their way.
	baseline, largest int64
	idleSince         time.Time
}

// start returns a process whose open function has succeeded.
func (r *runner) start(caller context.Context) (*instance, error) {
	ctx, cancel := context.WithTimeout(caller, r.config.Startup)
	defer cancel()
	in := &instance{manifest: r.manifest, idleSince: time.Now()}
	err := r.launch(ctx, in)
	if err == nil {
		in.baseline = memoryOf(in.PID())
		return in, nil
	}
	switch {
	case caller.Err() != nil:
		return nil, caller.Err()
	case ctx.Err() != nil:
		err = fmt.Errorf("it was not ready within %s", r.config.Startup)
	}
	if in.stderr != nil {
		in.stderr.await(lastWords)
		if log := bytes.TrimSpace(in.stderr.end()); len(log) > 0 {
			err = fmt.Errorf("%w: %s", err, strings.ToValidUTF8(string(log), "\uFFFD"))
		}
	}
	return nil, notStarted(r.manifest, err)
}

func (r *runner) launch(ctx context.Context, in *instance) (err error) {
	if in.options, err = r.config.Options(r.manifest.Name); err != nil {
		return err
	}
	r.settings.Store(&in.options.Settings)
	program := filepath.Join(r.folder(), filepath.FromSlash(r.manifest.Run.Plugin))
	if same, _ := (&plugin.SecureConfig{Checksum: r.checksum, Hash: sha256.New()}).Check(program); !same {
		return errors.New("the worker's copy of it no longer has the checksum that was approved; restart the worker")
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	in.stderr = newStderr(ours, in.options.Secrets, r.config.Logger)
	in.Process, err = launch.Start(ctx, launch.Program{Service: pluginrpc.Tool, Path: program, Args: []string{program}, Dir: r.folder(), Stderr: theirs})
	if theirs.Close(); err != nil {
		return err
	}
	spare := context.AfterFunc(ctx, in.Kill)
	if err = in.open(); !spare() && err == nil {
		err = ctx.Err()
	}
	if err != nil {
		in.close()
		return err
	}
	in.stderr.await(lastWords)
	if log := in.stderr.end(); len(log) > 0 {
		r.config.Logger.Info("a plugin started", "log", string(log))
	}
	return nil
}

func (in *instance) open() error {
	stream, err := pluginrpc.Tool.Open(context.Background(), in.Conn, pluginrpc.ToolOpen, in.options.Settings)
	var reply []byte
	if err == nil {
		reply, err = stream.Receive()
	}
	switch {
	case err != nil || len(reply) == 0:
		return errors.New(in.death())
	case reply[0] != pluginrpc.Succeeded:
		return errors.New(in.message(reply[1:]))
	}
	return nil
}

// call runs one call. After any failure but the tool's own, or a cancellation that it heeded, the process is dead.
func (in *instance) call(caller context.Context, call tiers.Call) (tiers.Result, error) {
	m := in.manifest
	ctx, cancel := context.WithDeadline(caller, call.Deadline)
	defer cancel()
	in.stderr.begin(call)
	in.largest = max(in.largest, int64(len(call.Input)))
	stopWatching := in.watchMemory()
	reply, err := pluginrpc.Tool.Invoke(ctx, in.Conn, pluginrpc.ToolCall, call.Input,
		grpc.MaxCallRecvMsgSize(int(min(m.Limits.Output+4*maxMessage+16, 1<<31-1))))

	deadline, _ := ctx.Deadline()
	late := time.Until(deadline) <= 0 || status.Code(err) == codes.DeadlineExceeded
	cancelled := errors.Is(caller.Err(), context.Canceled) && err != nil
	tooLong := status.Code(err) == codes.ResourceExhausted
	var cause string
	switch {
	case late || cancelled:
		if heeded := in.stderr.await(grace); !heeded || late {
			in.Kill()
			in.stderr.await(lastWords)
		}
	case !tooLong && (err != nil || len(reply) == 0):
		cause = in.death()
		in.stderr.await(lastWords)
	case !in.stderr.await(lastWords):
		in.Kill() // or the rest of this log would go into the next call's
	}
	result := tiers.Result{Memory: stopWatching(), Log: in.stderr.end()}

	switch {
	case in.overLimit(result.Memory):
		return result, outcome.OutOfMemory(m)
	case late || cancelled:
		return result, outcome.Interrupted(caller, m)
	case cause != "" && in.Fate().ExitCode() > 0 && !panicked(result.Log):
		return result, outcome.Exited(m, in.Fate().ExitCode(), result.Log)
	case cause != "":
		return result, outcome.Crash(m, cause, result.Log)
	case tooLong || reply[0] == pluginrpc.Succeeded && int64(len(reply)-1) > m.Limits.Output:
		return result, outcome.TooMuchOutput(m)
	case reply[0] == pluginrpc.Refused:
		return result, tiers.Errorf(tiers.InvalidInput, "%s", in.message(reply[1:]))
	case reply[0] != pluginrpc.Succeeded:
		return result, tiers.Errorf(tiers.ToolError, "%s", in.message(reply[1:]))
	}
	result.Output = reply[1:]
	return result, nil
}

// panicked tells the exit status 2 of Go's runtime from a program's own.
func panicked(log []byte) bool {
	return bytes.Contains(log, []byte("\ngoroutine ")) && (bytes.Contains(log, []byte("panic: ")) || bytes.Contains(log, []byte("fatal error: ")))
}

// watchMemory kills the process if it passes its limit. The function that it returns gives the most that it saw.
func (in *instance) watchMemory() (stop func() int64) {
	var peak atomic.Int64
	done, ended := make(chan struct{}), make(chan struct{})
	sample := func() {
		if in.alive() {
			peak.Store(max(peak.Load(), memoryOf(in.PID())))
		}
		if in.overLimit(peak.Load()) {
			in.Kill()
		}
	}
	first := time.AfterFunc(sampleEvery, func() {
		defer close(ended)
		for {
			sample()
			select {
			case <-done:
				return
			case <-time.After(sampleEvery):
			}
		}
	})
	return func() int64 {
		if close(done); !first.Stop() {
			<-ended
		}
		sample()
		return peak.Load()
	}
}

func (in *instance) overLimit(memory int64) bool {
	limits := in.manifest.Limits
	return memory-in.baseline-copies*(in.largest+limits.Output) > limits.Memory
}

// death ends a process that has stopped answering, and says what became of it.
func (in *instance) death() string {
	select {
	case <-in.Exited():
		return fmt.Sprintf("its process ended (%s)", in.Fate())
	case <-time.After(lastWords):
		in.Kill()
		return "its process stopped answering"
	}
}

func (in *instance) message(text []byte) string {
	text = in.stderr.redact(text)
	return strings.ToValidUTF8(string(text[:min(len(text), maxMessage)]), "\uFFFD")
}

func (in *instance) alive() bool {
	select {
	case <-in.Exited():
		return false
	default:
		return true
	}
}

func (in *instance) close() {
	in.Kill()
	in.Close()
}

// memoryOf returns the resident bytes of a process that no file backs. It is zero on systems with no /proc.
func memoryOf(pid int) int64 {
	var size, resident, shared int64
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	_, _ = fmt.Sscan(string(text), &size, &resident, &shared)
	return (resident - shared) * int64(os.Getpagesize())
}
