// Package client calls tools over NATS. It links no engine and needs no cgo.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

const (
	firstBackoff = 10 * time.Millisecond
	maxBackoff   = time.Second
)

// Config sets up a [Client]. The zero value works.
type Config struct {
	// Prefix starts every subject. Empty means "tools".
	Prefix string
	// Caller ends every subject, for NATS permissions to vouch for. Empty means anonymous.
	Caller string
	// BusyRetries is how often a call that is answered busy is sent again, after
	// waits that double from 10 ms up to a second. Zero means 7, and less means never.
	BusyRetries int
}

// A Client calls a fleet of workers. It is safe for concurrent use.
type Client struct {
	conn        *nats.Conn
	prefix      string
	suffix      string
	busyRetries int
}

// New returns a Client that uses conn, which stays the caller's to close.
func New(conn *nats.Conn, config Config) (*Client, error) {
	prefix, err := wire.Prefix(config.Prefix)
	if err != nil {
		return nil, err
	}
	c := &Client{conn: conn, prefix: prefix, busyRetries: cmp.Or(config.BusyRetries, 7)}
	if config.Caller != "" {
		if !wire.IsToken(config.Caller) {
			return nil, fmt.Errorf("the caller %.64q cannot end a NATS subject; use a name with no dots, spaces, * or >", config.Caller)
		}
		c.suffix = "." + config.Caller
	}
	return c, nil
}

// A Request asks for one call. Only Tool is required.
type Request struct {
	Tool string
	// Input is one JSON value. Empty means {}.
	Input []byte
	// Version, if set, must be the version that is served.
	Version string
	// MinTier is the weakest tier that the caller accepts.
	MinTier manifests.Tier
	// TraceParent is the W3C trace context to continue.
	TraceParent string
	// Watch, if set, gets the tool's progress and log as it runs. It is
	// called in order, on another goroutine, and never after Call returns.
	Watch func(tiers.Event)
	// IdempotencyKey, if set, makes this caller's later calls and jobs of the tool
	// with the same key return this one's outcome, whatever their input. Call
	// then sends the request again while it goes unanswered.
	IdempotencyKey string
	// FileRefs leaves the result's files in the object store, and returns {"name", "ref"}
	// for each, which can be another call's input. [Client.Get] reads one.
	FileRefs bool
	// Timeout, if set, bounds the call or the job from now, its wait included.
	Timeout time.Duration
}

// A Result is what a call produced. A call that a worker failed has one too, without Output.
type Result struct {
	// ID is unique to the call.
	ID string
	// Output is one JSON value, as the tool wrote it.
	Output []byte
	// Tier is where the tool ran, or zero if it did not.
	Tier manifests.Tier
	// Fuel is what a Wasm tool consumed.
	Fuel uint64
	// Emulated means that the call ran on an emulated processor, which is no security boundary.
	Emulated bool
	// Repeated means that this is the outcome of an earlier call with the same idempotency key.
	Repeated bool
}

// Call runs a tool. Every error is a [*tiers.Error]. An input or a result
// that is too large for a message goes through the object store.
//
// The worker stops the tool when ctx ends. Give ctx a deadline: a worker that
// dies sends nothing, and Call waits for as long as ctx lasts.
func (c *Client) Call(ctx context.Context, req Request) (_ Result, err error) {
	msg, err := c.message("call", req)
	if err != nil {
		return Result{}, err
	}
	if req.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, req.Timeout)
		defer cancel()
	}
	done, err := c.follow(ctx, msg, req.Watch)
	if err != nil {
		return Result{}, err
	}
	defer func() { done(err) }()
	setDeadline(ctx, msg)
	ref, err := c.moveInput(ctx, msg, c.conn.MaxPayload())
	if err != nil {
		return Result{}, err
	} else if ref != "" {
		defer c.discard(ref)
		setDeadline(ctx, msg)
	}
	send, backoff := (*Client).exchange, firstBackoff
	if req.IdempotencyKey != "" {
		send = (*Client).insist
	}
	for retries := 0; ; retries++ {
		reply, err := send(c, ctx, msg)
		if err == nil {
			return c.complete(ctx, reply, req.IdempotencyKey != "")
		}
		mayPass := errors.Is(err, tiers.Busy) || req.IdempotencyKey != "" && reply.foundNobody(err)
		if !mayPass || retries >= c.busyRetries || !sleep(ctx, backoff/2+rand.N(backoff/2)) {
			return reply.Result, err
		}
		backoff = min(2*backoff, maxBackoff)
		setDeadline(ctx, msg)
	}
}

// message checks a request, and addresses it as a call or a job.
func (c *Client) message(verb string, req Request) (*nats.Msg, error) {
	switch key := req.IdempotencyKey; {
	case !wire.IsToken(req.Tool):
		return nil, tiers.Errorf(tiers.UnknownTool, "no tool can be named %.64q; a name has only letters, digits, _ and -", req.Tool)
	case strings.ContainsFunc(req.Version, unicode.IsControl) || strings.ContainsFunc(req.TraceParent, unicode.IsControl):
		return nil, tiers.Errorf(tiers.InvalidInput, "the version or the trace parent holds a control character; remove it")
	case strings.ContainsFunc(key, unicode.IsControl) || strings.TrimSpace(key) != key:
		return nil, tiers.Errorf(tiers.InvalidInput, "the idempotency key holds a control character, or has a space at an end; remove it")
	case req.MinTier != 0 && req.MinTier.String() == "":
		return nil, tiers.Errorf(tiers.InvalidInput, "%d is not a tier", req.MinTier)
	case req.Timeout < 0:
		return nil, tiers.Errorf(tiers.InvalidInput, "a timeout of %s leaves no time", req.Timeout)
	}
	msg := &nats.Msg{Subject: c.subject(verb, req.Tool), Data: req.Input}
	setHeader(msg, wire.Accept, wire.AcceptResultRef)
	if req.FileRefs {
		msg.Header.Add(wire.Accept, wire.AcceptFileRefs)
	}
	setHeader(msg, wire.Version, req.Version)
	setHeader(msg, wire.MinTier, req.MinTier.String())
	setHeader(msg, wire.TraceParent, req.TraceParent)
	setHeader(msg, wire.IdempotencyKey, req.IdempotencyKey)
	return msg, nil
}

func setDeadline(ctx context.Context, msg *nats.Msg) {
	if deadline, ok := ctx.Deadline(); ok {
		setHeader(msg, wire.Timeout, strconv.FormatInt(max(0, time.Until(deadline).Milliseconds())+1, 10)+"ms")
	}
}

// A Tool is one entry of the list.
type Tool struct {
	Name        string `json:"name"`
	Version     string `json:"version"`
	Description string `json:"description"`
	// InputSchema and OutputSchema are JSON Schema 2020-12, or null for none.
	InputSchema  json.RawMessage `json:"input_schema"`
	OutputSchema json.RawMessage `json:"output_schema"`
	// Tier is the weakest tier that the tool may run in, and Reasons is why.
	Tier    manifests.Tier `json:"tier"`
	Reasons []string       `json:"reasons"`
	// Review is "approved", "trusted", "unreviewed", "expired" or "revoked". ReviewDetail says by whom, or why.
	Review       string `json:"review"`
	ReviewDetail string `json:"review_detail"`
	// Notes says what the tool asks for and does not get, and Refusal, if not empty, why every call of it fails.
	Notes   []string `json:"notes,omitempty"`
	Refusal string   `json:"refusal,omitempty"`
	// Digest is that of its code.
	Digest string `json:"digest"`
	// TimeoutMillis is how long one call may run.
	TimeoutMillis int64 `json:"timeout_ms"`
	// ReadOnly means that its grants let it change nothing outside its call, and OpenWorld that it can reach a network.
	ReadOnly  bool `json:"read_only"`
	OpenWorld bool `json:"open_world"`
	// Idempotent means that a call is safe to run twice, and FilesOut that the result has "files".
	Idempotent bool `json:"idempotent"`
	FilesOut   bool `json:"files_out"`
}

// An answer is a reply as it was read. It has no header if no worker's came.
type answer struct {
	Result
	header nats.Header
}

func (c *Client) request(ctx context.Context, msg *nats.Msg) (Result, error) {
	reply, err := c.exchange(ctx, msg)
	return reply.Result, err
}

func (c *Client) exchange(ctx context.Context, msg *nats.Msg) (answer, error) {
	reply, err := c.conn.RequestMsgWithContext(ctx, msg)
	if err != nil {
		return answer{}, c.explain(err, msg)
	}
	result := answer{Result{ID: reply.Header.Get(wire.CallID), Repeated: reply.Header.Get(wire.Repeated) != ""}, reply.Header}
	if name := reply.Header.Get(wire.Tier); name != "" {
		result.Tier, _ = manifests.ParseTier(name) // a tier newer than this client reads as none
	}
	result.Emulated = reply.Header.Get(wire.Emulated) == "true"
	if fuel := reply.Header.Get(wire.Fuel); fuel != "" {
		result.Fuel, _ = strconv.ParseUint(fuel, 10, 64)
	}
	if reply.Header.Get(wire.ErrorCode) != "" {
		var failure wire.Failure
		if json.Unmarshal(reply.Data, &failure) != nil || failure.Error == nil {
			return result, notAWorker(msg.Subject)
		}
		return result, failure.Error
	}
	// A JetStream stream over the subjects acknowledges a request before any worker answers it.
	if result.ID == "" && strings.HasPrefix(msg.Subject[len(c.prefix):], ".call.") {
		return result, notAWorker(msg.Subject)
	}
	result.Output = reply.Data
	return result, nil
}

func notAWorker(subject string) *tiers.Error {
	return tiers.Errorf(tiers.OutcomeUnknown,
		"something other than a toolhost worker answered %s; check the prefix, and that no stream covers the subject", subject)
}

// explain words the failure of a request that got no reply.
func (c *Client) explain(err error, msg *nats.Msg) *tiers.Error {
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return tiers.Errorf(tiers.TierUnavailable,
			"no worker is listening on %s; start one with toolhost serve, or check the server, account and prefix", msg.Subject)
	case errors.Is(err, nats.ErrMaxPayload):
		return tiers.Errorf(tiers.TooLarge,
			"the request is %d bytes with its headers, and the NATS server's max_payload is %s; send less, or raise max_payload",
			msg.Size()-len(msg.Subject), units.Size(c.conn.MaxPayload()))
	case errors.Is(err, nats.ErrDisconnected), errors.Is(err, nats.ErrConnectionClosed):
		return tiers.Errorf(tiers.OutcomeUnknown, "the connection to NATS ended before %s was answered; the tool may have run", msg.Subject)
	case errors.Is(err, context.DeadlineExceeded):
		return tiers.Errorf(tiers.Timeout, "the caller's deadline passed before %s was answered; allow more time", msg.Subject)
	default:
		return tiers.AsError(err)
	}
}

func setHeader(msg *nats.Msg, name, value string) {
	if value == "" {
		return
	}
	if msg.Header == nil {
		msg.Header = nats.Header{}
	}
	msg.Header.Set(name, value)
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
