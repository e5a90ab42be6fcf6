// Package mcp serves tools over the Model Context Protocol, on stdio and
// Streamable HTTP, from a host in this process or from a fleet of workers.
// It is only a way in: every check, limit and grant stays the host's.
package mcp

import (
	"cmp"
	"context"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolhost/toolhost/manifests"
)

// DefaultMaxMessage is the ceiling on one message from a client, in bytes.
const DefaultMaxMessage = 64 << 20

// Config sets up a [Server]. The zero value works.
type Config struct {
	// Caller is who calls when no bearer token says so. Empty means anonymous.
	Caller string
	// MinTier is the weakest tier that any call may run in.
	MinTier manifests.Tier
	// Ready, if set, holds back lists and calls until it is closed. The handshake
	// does not wait, so that a client does not give up while tools compile.
	Ready <-chan struct{}
	// Poll is how often the list is checked for changes while a client is connected. Zero means a second.
	Poll time.Duration
	// MaxMessage is in bytes. Zero means [DefaultMaxMessage].
	MaxMessage int
	// Version is the one that clients are told.
	Version string
	// Logger gets faults. Nil discards them.
	Logger *slog.Logger
}

// A Server answers MCP clients. It is safe for concurrent use.
type Server struct {
	config  Config
	backend backend
	life    context.Context
	stop    context.CancelFunc
	polls   sync.WaitGroup

	mu    sync.Mutex
	views map[string]*view // by caller

	// requests holds the context of each HTTP request in progress, by the number in its requestHeader.
	requests    sync.Map
	lastRequest atomic.Uint64
	// wantLogs holds the sessions that have set a log level.
	wantLogs sync.Map
}

func newServer(b backend, config Config) *Server {
	config.Poll = cmp.Or(config.Poll, time.Second)
	config.MaxMessage = cmp.Or(config.MaxMessage, DefaultMaxMessage)
	config.Version = cmp.Or(config.Version, "unknown")
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	if config.Ready == nil {
		ready := make(chan struct{})
		close(ready)
		config.Ready = ready
	}
	s := &Server{config: config, backend: b, views: map[string]*view{}}
	s.life, s.stop = context.WithCancel(context.Background())
	return s
}

// Close ends every session, and waits for their calls. To end those sooner, stop serving their transports first.
func (s *Server) Close() {
	s.mu.Lock()
	s.stop()
	views := s.views
	s.views = map[string]*view{}
	s.mu.Unlock()
	for _, v := range views {
		for session := range v.sdk.Sessions() {
			_ = session.Close() // its client is gone, or soon will be
		}
	}
	s.polls.Wait()
}

// A view is the server as one caller sees it. Each has its own list and its own
// sessions, so that no caller can use or cancel another's.
type view struct {
	*Server
	caller string
	sdk    *sdk.Server
	http   httpHandlers

	refreshing chan struct{} // held to replace current
	current    atomic.Pointer[listing]
}

func (s *Server) viewFor(caller string) *view {
	caller = cmp.Or(caller, s.config.Caller)
	s.mu.Lock()
	defer s.mu.Unlock()
	if v := s.views[caller]; v != nil {
		return v
	}
	v := &view{Server: s, caller: caller, refreshing: make(chan struct{}, 1)}
	v.sdk = sdk.NewServer(&sdk.Implementation{Name: "toolhost", Version: s.config.Version}, &sdk.ServerOptions{
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{ListChanged: true}, Logging: &sdk.LoggingCapabilities{}}, //nolint:staticcheck // clients still use logging
	})
	v.sdk.AddReceivingMiddleware(v.intercept)
	v.http.init(v)
	if s.life.Err() == nil {
		s.views[caller] = v
		s.polls.Go(v.poll)
	}
	return v
}

// intercept answers lists and calls itself. The SDK's own table of tools would
// change one tool at a time, and would hide an unknown name from the host's hints and audit.
func (v *view) intercept(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, req sdk.Request) (result sdk.Result, err error) {
		defer func() {
			if cause := recover(); cause != nil {
				v.config.Logger.Error("panic", "method", method, "cause", cause, "stack", string(debug.Stack()))
				result, err = nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "toolhost failed; its log has the cause"}
			}
		}()
		ctx, release := v.endWithRequest(ctx, req.GetExtra())
		defer release()
		switch req := req.(type) {
		case *sdk.ListToolsRequest:
			return v.list(ctx, req)
		case *sdk.CallToolRequest:
			return v.call(ctx, req)
		case *sdk.ServerRequest[*sdk.SetLoggingLevelParams]: //nolint:staticcheck // clients still use logging
			if _, known := v.wantLogs.Swap(req.Session, true); !known {
				go func() {
					_ = req.Session.Wait()
					v.wantLogs.Delete(req.Session)
				}()
			}
		}
		return next(ctx, method, req)
	}
}

func (s *Server) waitUntilReady(ctx context.Context) error {
	select {
	case <-s.config.Ready:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
