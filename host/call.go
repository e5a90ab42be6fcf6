package host

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/toolhost/toolhost/host/egress"
	"github.com/toolhost/toolhost/internal/schema"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// A Request asks for one call. Only Tool is required.
type Request struct {
	Tool string
	// Input is one JSON value. Empty means {}.
	Input []byte
	// Caller is who asks, as the way in vouches for it. Empty means anonymous.
	Caller string
	// Version, if set, must be the version that is served.
	Version string
	// MinTier is the weakest tier that the caller accepts.
	MinTier manifests.Tier
	// Deadline ends the call, queued or running. It cannot extend the tool's own timeout.
	Deadline time.Time
	// TraceParent is the W3C trace context of the caller, for [Config.Observe].
	TraceParent string
	// Watch is as in [tiers.Call].
	Watch func(tiers.Event)
	// Store, if set, holds the files that the input refers to, and the input itself
	// if InputRef is set. With FileRefs, the result's files go there too.
	Store    Store
	InputRef string
	FileRefs bool
	// HTTP, if set, answers the requests that the tool's grants allow, in place of a network and with no secret. It is for tests.
	HTTP http.RoundTripper

	// Charged means that the call has been counted against its caller's rate: by [Host.Charge], or by another host.
	Charged bool
	// MayDecline lets a call that this host cannot start fail with [*Declined].
	MayDecline bool
	// Divert, if set, is called on a goroutine of its own once the call has
	// queued for a few milliseconds, with a context that ends when the wait
	// does. If it names a better place before then, the call fails with [*Diverted].
	Divert func(ctx context.Context, tool, version string, minTier manifests.Tier) string
}

// A Result is what a call produced. A failed call has one too, without Output.
type Result struct {
	// ID is unique to the call.
	ID string
	// Output is one JSON value, as the tool wrote it.
	Output []byte
	// Tier is where the tool ran, or zero if it did not.
	Tier manifests.Tier
	// Fuel is what a Wasm tool consumed.
	Fuel uint64
	// Log is the tool's stderr.
	Log []byte
	// Egress is the decision on each request that the tool made, in the order that they ended.
	Egress []egress.Decision

	// Profile is the tool that was called, or nil if none has the name.
	Profile *Profile
	// Confidential means that the input, the output and an error's message may be kept nowhere.
	Confidential bool
	Times        Times
	// Memory, Warm and Emulated are as in [tiers.Result].
	Memory         int64
	Warm, Emulated bool
}

var (
	emptyObject   = []byte("{}")
	byteOrderMark = []byte("\ufeff")
)

// Call runs a tool. Every error is a [*tiers.Error], but for the [*Diverted] or [*Declined] that a request may ask for.
func (h *Host) Call(ctx context.Context, req Request) (Result, error) {
	result := Result{ID: newID(), Times: Times{Start: time.Now()}}
	var failure *tiers.Error
	err := h.call(ctx, &req, &result)
	if err != nil {
		if diverted, ok := errors.AsType[*Diverted](err); ok {
			return Result{}, diverted
		}
		if declined := decline(&req, &result, err); declined != nil {
			return Result{}, declined
		}
		result.Output, failure = nil, tiers.AsError(err)
	}
	if failure = h.finish(&req, &result, failure); failure != nil {
		return result, failure
	}
	return result, nil
}

func (h *Host) call(ctx context.Context, req *Request, result *Result) (err error) {
	defer h.contain(&err, req.Tool)

	counted, err := h.admitCaller(req)
	if counted {
		defer h.accounts.leave(req.Caller)
	}
	if err != nil {
		return err
	}
	t, err := h.acquire(req.Tool, req.Caller)
	if err != nil {
		return err
	}
	defer t.release()
	result.Profile = t.profile
	if recorder := h.config.Recorder; recorder != nil {
		if err := recorder.Ready(); err != nil {
			return err
		}
	}
	if err := t.checkVersion(req.Version); err != nil {
		return err
	}
	if req.MayDecline && (t.makesRequests || t.verdict.unequipped) {
		if declined := h.unequipped(t, req); declined != nil {
			return declined
		}
	}
	if err := h.checkInputSize(t, len(req.Input)); err != nil {
		return err
	}
	req.Input = bytes.TrimPrefix(req.Input, byteOrderMark)
	if len(bytes.TrimLeft(req.Input, " \t\r\n")) == 0 {
		req.Input = emptyObject
	}

	minTier := req.MinTier
	for {
		site, err := t.siteFor(minTier)
		if err != nil {
			return err
		}
		if err := h.callAt(ctx, site, req, result); !errors.Is(err, errTryStronger) {
			return err
		}
		minTier = site.lane.level + 1
	}
}

// callAt checks input and output while it holds the slot, so that the gate bounds that work too.
func (h *Host) callAt(ctx context.Context, site *site, req *Request, result *Result) error {
	t, lane := site.tool, site.lane
	if t.fetch != nil {
		site.calls.Add(1)
		defer site.calls.Add(-1)
		if site.used.Store(result.Times.Start.UnixNano()); !site.ready() {
			if err := h.awaitLoad(ctx, site, req); err != nil {
				return err
			}
		}
	}
	if !lane.gate.tryEnter() {
		joined := time.Now()
		err := lane.queue(ctx, t, req)
		if result.Times.Queued += time.Since(joined); err != nil {
			return err
		}
	}
	defer lane.gate.leave()

	if req.InputRef != "" {
		if err := h.fetchInput(ctx, t, req); err != nil {
			return err
		}
	}
	input, files, err := h.checkInput(ctx, t, req)
	if err != nil {
		return err
	}
	runner, err := h.runnerAt(ctx, site, req.Deadline)
	if err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return notStarted(err, t.Name)
	}
	call := tiers.Call{ID: result.ID, Input: input, Files: files, LogLimit: h.config.MaxLog, Watch: req.Watch}
	if !req.Deadline.IsZero() {
		if left := time.Until(req.Deadline); left <= 0 {
			return notStarted(context.DeadlineExceeded, t.Name)
		} else if left < t.Limits.Timeout {
			call.Deadline = req.Deadline
		}
	}

	result.Tier, result.Times.Before = lane.level, time.Since(result.Times.Start)
	var ran tiers.Result
	if t.makesRequests {
		ran, err = h.runWithEgress(ctx, t, runner, call, req, result)
	} else {
		ran, err = runner.Run(ctx, call)
	}
	result.Times.Ran = time.Since(result.Times.Start) - result.Times.Before
	result.Memory, result.Warm, result.Emulated = ran.Memory, ran.Warm, ran.Emulated
	result.Fuel, result.Log = ran.Fuel, ran.Log
	if err != nil {
		return h.runError(t, err)
	}
	result.Output, err = h.checkOutput(ctx, req.Deadline, t, ran.Output)
	if err == nil && t.Files.Out {
		result.Output, err = h.attachFiles(ctx, t, req, result.Output, ran.Files)
	}
	return err
}

// wasStopped tells a check that ended with its call from one that came to a verdict.
func wasStopped(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// codeFor tells a ceiling that a check met from the fault that it found.
func codeFor(err error, fault tiers.Code) tiers.Code {
	if errors.Is(err, schema.ErrTooDeep) || errors.Is(err, schema.ErrTooCostly) {
		return tiers.TooLarge
	}
	return fault
}

// contain, when deferred, turns a panic into an error, so that a fault in a tier or a library fails one call only.
func (h *Host) contain(err *error, name string) {
	if cause := recover(); cause != nil {
		h.config.Logger.Error("panic", "tool", name, "cause", cause, "stack", string(debug.Stack()))
		*err = tiers.Errorf(tiers.Internal, "toolhost failed while serving %q; the worker's log has the cause", name)
	}
}

// newID returns 128 random bits in hex. The runtime's generator is ChaCha8,
// seeded by the system and kept for each thread, so it takes no lock.
func newID() string {
	var raw [16]byte
	var text [32]byte
	binary.LittleEndian.PutUint64(raw[:8], rand.Uint64())
	binary.LittleEndian.PutUint64(raw[8:], rand.Uint64())
	hex.Encode(text[:], raw[:])
	return string(text[:])
}
