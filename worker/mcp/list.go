package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolhost/toolhost/tiers"
)

// A listing is one caller's tools. It never changes: a refresh swaps in another.
type listing struct {
	byName map[string]*definition
	tools  []*sdk.Tool
	// err is why there is no list. After a passing failure the last one stands, and err is nil.
	err error
	// asked is when the backend was, and pause is how long after that to ask again.
	asked time.Time
	pause time.Duration
}

func (v *view) list(ctx context.Context, req *sdk.ListToolsRequest) (sdk.Result, error) {
	if req.Params != nil && req.Params.Cursor != "" {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "the list has one page; ask for it with no cursor"}
	}
	l, err := v.refresh(ctx, time.Now())
	if err == nil {
		err = l.err
	}
	if err != nil {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: tiers.AsError(err).Error()}
	}
	return &sdk.ListToolsResult{Tools: l.tools, Cacheable: sdk.Cacheable{CacheScope: "private"}}, nil
}

// unlisted stands for a tool that the caller cannot see. Whether it may be called is for the host to say.
var unlisted = &definition{}

// lookUp goes by the last listing, unless nothing has been keeping that up to date or the tool may be newer.
func (v *view) lookUp(ctx context.Context, name string) (*definition, error) {
	l, tolerated := v.current.Load(), time.Duration(0)
	if l != nil {
		if d := l.byName[name]; d != nil && time.Since(l.asked) < 2*l.pause {
			return d, nil
		}
		tolerated = l.pause / 10 // so that a flood of unknown names is no flood of lists
	}
	l, err := v.refresh(ctx, time.Now().Add(-tolerated))
	if err != nil {
		return nil, err
	}
	return cmp.Or(l.byName[name], unlisted), nil
}

// refresh returns a listing that was asked for no earlier than since. It fails only if ctx ends.
func (v *view) refresh(ctx context.Context, since time.Time) (*listing, error) {
	if err := v.waitUntilReady(ctx); err != nil {
		return nil, err
	}
	select {
	case v.refreshing <- struct{}{}:
		defer func() { <-v.refreshing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	last := v.current.Load()
	if last != nil && last.asked.After(since) {
		return last, nil
	}
	next := v.fetch(ctx, last)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	v.current.Store(next)
	if last != nil && !slices.Equal(last.tools, next.tools) {
		// The SDK tells each client in its own revision's way when its table changes. Nothing reads that table.
		v.sdk.AddTool(&sdk.Tool{Name: "changed", InputSchema: json.RawMessage(`{"type":"object"}`)}, nil)
	}
	return next, nil
}

func (v *view) fetch(ctx context.Context, last *listing) *listing {
	next := &listing{byName: map[string]*definition{}, tools: []*sdk.Tool{}, asked: time.Now()}
	tools, err := v.backend.list(ctx, v.caller)
	// A long list is asked for less often, to take about 2% of a core.
	next.pause = max(v.config.Poll, min(50*time.Since(next.asked), 10*time.Second))
	if err != nil {
		if next.err = err; last != nil && last.err == nil && !errors.Is(err, tiers.Denied) {
			next.byName, next.tools, next.err = last.byName, last.tools, nil
		}
		return next
	}
	for _, t := range tools {
		if next.byName[t.Name] != nil {
			continue
		}
		var d *definition
		if last != nil {
			d = last.byName[t.Name]
		}
		if d == nil || !d.describes(&t) {
			if d = define(t); d.fault != nil {
				v.config.Logger.Warn(d.fault.Error())
			}
		}
		if next.byName[t.Name] = d; d.listed != nil {
			next.tools = append(next.tools, d.listed)
		}
	}
	return next
}

// poll notices changes to the list while a client is connected. It asks as the
// caller, so it needs no other permission, and sees a change of policy too.
func (v *view) poll() {
	for pause := v.config.Poll; ; {
		select {
		case <-v.life.Done():
			return
		case <-time.After(pause):
		}
		for range v.sdk.Sessions() {
			if l, err := v.refresh(v.life, time.Now()); err == nil {
				pause = l.pause
			}
			break
		}
	}
}
