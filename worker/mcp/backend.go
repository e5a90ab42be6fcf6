package mcp

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
)

// A backend is where the tools are.
type backend interface {
	list(ctx context.Context, caller string) ([]client.Tool, error)
	// call is told the tool's own timeout, or zero if the tool is not listed.
	call(ctx context.Context, caller string, req client.Request, timeout time.Duration) (client.Result, error)
	// refuse records a call that did not get as far as call.
	refuse(caller, tool string, failure *tiers.Error)
}

// New returns a Server for the tools of h, which stays the caller's to close, after the Server.
func New(h *host.Host, config Config) *Server { return newServer(local{h}, config) }

type local struct{ host *host.Host }

func (l local) list(_ context.Context, caller string) ([]client.Tool, error) {
	listings, err := l.host.ListFor(caller)
	tools := make([]client.Tool, len(listings))
	for i, t := range listings {
		tools[i] = client.Tool{
			Name: t.Name, Version: t.Version, Description: t.Description, InputSchema: t.InputSchema, OutputSchema: t.OutputSchema,
			Tier: t.Tier, Review: t.Review, Refusal: t.Refusal, TimeoutMillis: t.Timeout.Milliseconds(),
			ReadOnly: t.ReadOnly, OpenWorld: t.OpenWorld, Idempotent: t.Idempotent, FilesOut: t.FilesOut,
		}
	}
	return tools, err
}

func (l local) call(ctx context.Context, caller string, req client.Request, _ time.Duration) (client.Result, error) {
	result, err := l.host.Call(ctx, host.Request{
		Tool: req.Tool, Input: req.Input, Caller: caller, MinTier: req.MinTier, TraceParent: req.TraceParent, Watch: req.Watch,
	})
	return client.Result{ID: result.ID, Output: result.Output, Tier: result.Tier, Fuel: result.Fuel, Emulated: result.Emulated}, err
}

func (l local) refuse(caller, tool string, failure *tiers.Error) {
	l.host.Refuse(host.Request{Tool: tool, Caller: caller}, failure)
}

const (
	listTimeout = 10 * time.Second
	// startAllowance is what a gateway allows, beyond a tool's timeout, for a queue and a cold start.
	startAllowance = time.Minute
	// unlistedTimeout is for a tool that its caller may call and not see.
	unlistedTimeout = time.Hour
)

// NewGateway returns a Server for the workers that answer under prefix; empty means "tools". The
// connection's user must be allowed to publish as each caller. It stays the caller's to close.
func NewGateway(conn *nats.Conn, prefix string, config Config) (*Server, error) {
	if _, err := client.New(conn, client.Config{Prefix: prefix, Caller: config.Caller}); err != nil {
		return nil, err
	}
	prefix, _ = wire.Prefix(prefix)
	f := &fleet{conn: conn, prefix: prefix}
	previous := conn.ErrorHandler()
	conn.SetErrorHandler(func(conn *nats.Conn, sub *nats.Subscription, err error) {
		if f.noteRefusal(err); previous != nil {
			previous(conn, sub, err)
		}
	})
	return newServer(f, config), nil
}

type fleet struct {
	conn    *nats.Conn
	prefix  string
	clients sync.Map // by caller
	waiting sync.Map // of *waiter
}

// A waiter is a request that has no reply yet.
type waiter struct {
	quotedSubject string
	cancel        context.CancelCauseFunc
}

// noteRefusal ends the requests that the server's permissions forbid, which would otherwise only time out.
func (f *fleet) noteRefusal(err error) {
	if !errors.Is(err, nats.ErrPermissionViolation) {
		return
	}
	for key := range f.waiting.Range {
		if w := key.(*waiter); strings.Contains(err.Error(), w.quotedSubject) {
			w.cancel(tiers.Errorf(tiers.Denied, "the gateway's NATS user may not publish to %s; its operator must allow that", w.quotedSubject))
		}
	}
}

// ask makes one request as a caller. A worker that dies sends nothing, so the wait has an end.
func (f *fleet) ask(ctx context.Context, caller, subject string, timeout time.Duration, request func(context.Context, *client.Client) error) error {
	c, known := f.clients.Load(caller)
	if !known {
		made, err := client.New(f.conn, client.Config{Prefix: f.prefix, Caller: caller})
		if err != nil {
			return tiers.Errorf(tiers.Denied, "%v", err)
		}
		c, _ = f.clients.LoadOrStore(caller, made)
	}
	if !f.conn.IsConnected() { // or it would be sent whenever the server is back
		return tiers.Errorf(tiers.TierUnavailable, "the gateway has lost its connection to NATS, and nothing was sent")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w := &waiter{strconv.Quote(strings.TrimSuffix(f.prefix+"."+subject+"."+caller, ".")), cancel}
	f.waiting.Store(w, nil)
	defer f.waiting.Delete(w)
	limited, stop := context.WithTimeout(ctx, timeout)
	defer stop()
	err := request(limited, c.(*client.Client))
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, tiers.Denied) {
		return cause
	}
	return err
}

func (f *fleet) list(ctx context.Context, caller string) (tools []client.Tool, err error) {
	err = f.ask(ctx, caller, "list", listTimeout, func(ctx context.Context, c *client.Client) (err error) {
		tools, err = c.List(ctx)
		return err
	})
	return tools, err
}

func (f *fleet) call(ctx context.Context, caller string, req client.Request, timeout time.Duration) (result client.Result, err error) {
	err = f.ask(ctx, caller, "call."+req.Tool, cmp.Or(timeout, unlistedTimeout)+startAllowance, func(ctx context.Context, c *client.Client) (err error) {
		result, err = c.Call(ctx, req)
		return err
	})
	return result, err
}

// refuse has nothing to do, as the audit trail is the workers'.
func (*fleet) refuse(string, string, *tiers.Error) {}
