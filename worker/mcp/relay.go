package mcp

import (
	"context"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolhost/toolhost/tiers"
)

// A tool can report progress as fast as it can write, and a client gets at most maxReports in each relayPause.
const (
	maxReports = 4
	relayPause = 50 * time.Millisecond
)

// A relay sends a call's progress and log to its client, so that a slow client never holds up the tool.
type relay struct {
	token    any // nil if the client wants no progress
	withLogs bool
	wake     chan struct{}
	finished chan struct{}
	sent     chan struct{}

	mu      sync.Mutex
	pending []tiers.Event // the host bounds the log
	reports int           // how many of them are progress
	newest  int           // the index of the last of those
	done    float64
}

// startRelay returns nil if the client asked for neither progress nor logs.
func (v *view) startRelay(ctx context.Context, req *sdk.CallToolRequest) *relay {
	token := req.Params.GetProgressToken()
	_, withLogs := v.wantLogs.Load(req.Session)
	if withLogs = withLogs || req.Params.Meta[sdk.MetaKeyLogLevel] != nil; token == nil && !withLogs { //nolint:staticcheck // clients still use logging
		return nil
	}
	r := &relay{token: token, withLogs: withLogs, done: -1, wake: make(chan struct{}, 1), finished: make(chan struct{}), sent: make(chan struct{})}
	go func() {
		defer close(r.sent)
		defer r.send(ctx, req)
		for {
			select {
			case <-r.wake:
				r.send(ctx, req)
			case <-r.finished:
				return
			}
			select {
			case <-time.After(relayPause):
			case <-r.finished:
				return
			}
		}
	}()
	return r
}

func (r *relay) add(e tiers.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case e.Progress == nil && r.withLogs:
		r.pending = append(r.pending, e)
	case e.Progress == nil || r.token == nil || e.Progress.Done <= r.done: // MCP's progress must rise
		return
	case r.reports == maxReports:
		r.pending[r.newest], r.done = e, e.Progress.Done
	default:
		r.reports, r.newest, r.done = r.reports+1, len(r.pending), e.Progress.Done
		r.pending = append(r.pending, e)
	}
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *relay) send(ctx context.Context, req *sdk.CallToolRequest) {
	r.mu.Lock()
	events := r.pending
	r.pending, r.reports = nil, 0
	r.mu.Unlock()
	for _, e := range events {
		// What cannot be sent is dropped: the reply will meet the same fault.
		if p := e.Progress; ctx.Err() != nil {
			return
		} else if p != nil {
			_ = req.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: r.token, Progress: p.Done, Total: p.Total, Message: p.Message})
		} else {
			_ = req.Session.Log(ctx, &sdk.LoggingMessageParams{Level: "info", Logger: req.Params.Name, Data: e.Log}) //nolint:staticcheck // clients still use logging
		}
	}
}

// finish returns when all has been sent, as nothing may follow the reply.
func (r *relay) finish() {
	close(r.finished)
	<-r.sent
}
