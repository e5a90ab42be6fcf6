package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/outcome"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

const (
	// moduleGrace lets the engine, which stops a module at the deadline itself, hand over the log and the fuel.
	moduleGrace = 100 * time.Millisecond
	// cutMark is room for the line that says how much of a log was cut.
	cutMark = 40
	// maxMessage bounds an error in the agent's words.
	maxMessage = 8 << 10
)

// A reply is what the agent sent during a call.
type reply struct {
	exit   wire.Exit
	output []byte
	log    outcome.Log
	files  []tiers.File
}

// bind readies the sandbox for its call. The call has not been sent, so after an error another sandbox can take it.
func (s *session) bind(call tiers.Call) error {
	space := spaceFor(call.Files)
	if s.manifest.Run.Wasm != "" && len(call.Input) > 1<<20 {
		space += int64(len(call.Input)) // the agent holds a module's input, where it streams a command's
	}
	if err := s.box.Bind(space); err != nil {
		cause := s.report("a sandbox could not take its call", err)
		return tiers.Errorf(tiers.TierUnavailable, "the sandbox for tool %q could not take the call: %s", s.manifest.Name, cause)
	}
	return nil
}

// call runs the sandbox's one call. Every error is a [*tiers.Error], and after one the sandbox has been killed.
func (s *session) call(ctx context.Context, call tiers.Call, maxFileBytes int64) (tiers.Result, error) {
	killAt, r := call.Deadline, reply{log: outcome.Log{Limit: call.LogLimit}}
	if s.manifest.Run.Wasm != "" {
		killAt = killAt.Add(moduleGrace)
		r.log.Limit = cmp.Or(call.LogLimit, tiers.DefaultLogLimit) + cutMark // the engine has cut it already
	}
	defer s.serveEgress(ctx, call)()
	stopped, err := s.within(ctx, killAt, func() error { return s.converse(call, maxFileBytes, &r) })
	result := tiers.Result{Log: r.log.Bytes(), Fuel: r.exit.Fuel}
	if stopped || err == nil && !r.failed() && time.Now().After(call.Deadline) {
		s.Kill()
		return result, outcome.Interrupted(ctx, s.manifest)
	}
	if err != nil || r.failed() {
		return result, s.failure(err, r.exit, result.Log)
	}
	result.Output, result.Files = r.output, r.files
	return result, nil
}

func (r *reply) failed() bool { return r.exit.Error != nil || r.exit.Status != 0 || r.exit.Signal != 0 }

// converse sends the call and gathers the reply. The first thing to go wrong kills the sandbox, which ends the rest.
func (s *session) converse(call tiers.Call, maxFileBytes int64, r *reply) (first error) {
	var once sync.Once
	check := func(err error) {
		if err != nil {
			once.Do(func() { first = err })
			s.Kill()
		}
	}
	var streams sync.WaitGroup
	streams.Go(func() { check(s.sendInput(call.Input)) })
	streams.Go(func() { check(s.readOutput(r)) })
	streams.Go(func() { s.readLog(call, &r.log) })
	check(s.control(call, maxFileBytes, r))
	streams.Wait()
	if first == nil && !r.failed() && int64(len(r.output)) != r.exit.OutputSize {
		return fmt.Errorf("%w: %d bytes of output, of %d", wire.ErrProtocol, len(r.output), r.exit.OutputSize)
	}
	return first
}

// sendInput can rely on the agent to read all the input, even if the tool does not.
func (s *session) sendInput(input []byte) error {
	_, err := s.conn.Data.Write(input)
	return err
}

func (s *session) readOutput(r *reply) (err error) {
	limit := s.manifest.Limits.Output
	if r.output, err = io.ReadAll(io.LimitReader(s.conn.Data, limit+1)); int64(len(r.output)) > limit {
		return outcome.TooMuchOutput(s.manifest)
	}
	return err
}

func (s *session) control(call tiers.Call, maxFileBytes int64, r *reply) (err error) {
	request := wire.Call{ID: call.ID, InputSize: int64(len(call.Input)), Timeout: time.Until(call.Deadline), LogLimit: call.LogLimit}
	request.Now = time.Now().UnixNano()
	request.Watch, request.Egress = call.Watch != nil, call.Egress != nil
	for _, file := range call.Files {
		request.Files = append(request.Files, wire.File{Name: file.Name, Size: int64(len(file.Data))})
	}
	if err := s.conn.Send(wire.Request{Call: &request}); err != nil {
		return err
	}
	for _, file := range call.Files {
		if _, err := s.conn.Control.Write(file.Data); err != nil {
			return err
		}
	}
	if err := s.conn.Receive(&r.exit); err != nil || r.failed() {
		return err
	}
	r.files, err = s.receiveFiles(r.exit.Files, maxFileBytes)
	return err
}

// failure names what ended a call, trusting what the host saw above what the agent says.
func (s *session) failure(broke error, exit wire.Exit, log []byte) *tiers.Error {
	m := s.manifest
	death := s.kill()
	if refusal, ok := errors.AsType[*tiers.Error](broke); ok {
		return refusal
	}
	switch {
	case death.OutOfMemory:
		return outcome.OutOfMemory(m)
	case broke != nil:
		return outcome.Crash(m, "its sandbox died: "+s.report("a sandbox died during a call", broke), log)
	case exit.Error != nil:
		return believe(exit.Error)
	case lastWords(log, forkRefused):
		return outcome.TooManyProcesses(m)
	case m.Grants.Filesystem >= manifests.Scratch && lastWords(log, diskFull):
		return outcome.OutOfScratch(m)
	case exit.Signal != 0:
		return outcome.Crash(m, "it was ended by "+signalName(exit.Signal), log)
	default:
		return outcome.Exited(m, exit.Status, log)
	}
}

// A program that is refused a process or space may tidy up before it exits, and
// then only its last words tell. They choose between two errors, and nothing more.
var (
	forkRefused = []string{"cannot fork", "can't fork", "fork: resource temporarily unavailable", "can't start new thread",
		"failed to create new os thread", "pthread_create failed", "blockingioerror: [errno 11]"}
	diskFull = []string{"no space left on device"}
)

func lastWords(log []byte, phrases []string) bool {
	end := bytes.ToLower(log[max(0, len(log)-512):])
	return slices.ContainsFunc(phrases, func(phrase string) bool { return bytes.Contains(end, []byte(phrase)) })
}

// signalName knows Linux's numbers, whatever the host is.
func signalName(signal int) string {
	names := map[int]string{1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS",
		8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV", 13: "SIGPIPE", 14: "SIGALRM", 15: "SIGTERM", 31: "SIGSYS"}
	if name, ok := names[signal]; ok {
		return name
	}
	return fmt.Sprint("signal ", signal)
}

// believe passes on an agent's error, but never one that would have a call sent again or the host blamed.
func believe(claim *tiers.Error) *tiers.Error {
	code := claim.Code
	if code.Status() != tiers.ToolError.Status() && code != tiers.InvalidInput && code != tiers.Timeout {
		code = tiers.Crashed
	}
	return tiers.Errorf(code, "%s", strings.ToValidUTF8(claim.Message[:min(len(claim.Message), maxMessage)], ""))
}
