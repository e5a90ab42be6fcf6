package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolhost/toolhost/internal/units"
)

const (
	// firstStateless is the revision that has no sessions.
	firstStateless = "2026-07-28"
	sessionHeader  = "Mcp-Session-Id"
	// requestHeader is set by us, as a request's header is all of it that the SDK shows to a handler.
	requestHeader = "Toolhost-Request"

	// maxSessions is for each caller. Past it the one used longest ago is closed, as few clients close their own.
	maxSessions    = 1024
	sessionTimeout = 24 * time.Hour
	maxHandshake   = 64 << 10
)

// Handler returns the Streamable HTTP endpoint. It checks neither tokens nor Origin: it must
// be behind something that does, and caller must return who that has found a request's sender to be.
// When ctx ends so do the streams that only wait for news, which would hold up a server's shutdown.
func (s *Server) Handler(ctx context.Context, caller func(*http.Request) string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength > int64(s.config.MaxMessage) {
			http.Error(w, s.tooLarge(), http.StatusRequestEntityTooLarge)
			return
		}
		during, cancel := context.WithCancel(r.Context())
		defer cancel()
		if r.Method == http.MethodGet || r.Header.Get("Mcp-Method") == "subscriptions/listen" {
			defer context.AfterFunc(ctx, cancel)()
		}
		number := strconv.FormatUint(s.lastRequest.Add(1), 10)
		s.requests.Store(number, during)
		defer s.requests.Delete(number)
		r = r.Clone(during)
		r.Header.Set(requestHeader, number)
		s.viewFor(caller(r)).http.serve(w, r)
	})
}

func (s *Server) tooLarge() string {
	return fmt.Sprintf("the message is larger than the ceiling of %s; send less, or raise --max-message", units.Size(int64(s.config.MaxMessage)))
}

// endWithRequest ends a call when its HTTP request does. No stream can be resumed, so nobody could get its result.
func (s *Server) endWithRequest(ctx context.Context, extra *sdk.RequestExtra) (context.Context, func()) {
	if extra == nil || extra.Header == nil {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	request, open := s.requests.Load(extra.Header.Get(requestHeader))
	if !open {
		cancel()
		return ctx, cancel
	}
	stop := context.AfterFunc(request.(context.Context), cancel)
	return ctx, func() { stop(); cancel() }
}

// httpHandlers are two because the SDK serves the current revision only without
// sessions, and older clients need one to cancel a call or to hear of changes.
type httpHandlers struct {
	server              *sdk.Server
	stateless, stateful http.Handler

	mu   sync.Mutex
	used map[string]time.Time // by session
}

func (h *httpHandlers) init(v *view) {
	server := func(*http.Request) *sdk.Server { return v.sdk }
	// The SDK's check of Host would refuse a proxy on this machine, even with a token.
	options := sdk.StreamableHTTPOptions{MaxRequestBodyBytes: int64(v.config.MaxMessage), SessionTimeout: sessionTimeout, DisableLocalhostProtection: true}
	h.server, h.used, h.stateful = v.sdk, map[string]time.Time{}, sdk.NewStreamableHTTPHandler(server, &options)
	options.Stateless = true
	h.stateless = sdk.NewStreamableHTTPHandler(server, &options)
}

func (h *httpHandlers) serve(w http.ResponseWriter, r *http.Request) {
	switch session := r.Header.Get(sessionHeader); {
	case r.Header.Get("Mcp-Protocol-Version") >= firstStateless:
		h.stateless.ServeHTTP(w, r)
	case session != "":
		h.mu.Lock()
		if _, known := h.used[session]; known {
			h.used[session] = time.Now()
		}
		h.mu.Unlock()
		h.stateful.ServeHTTP(w, r)
	case isHandshake(r):
		h.stateful.ServeHTTP(w, r)
		if session = w.Header().Get(sessionHeader); session != "" {
			h.admit(session)
		}
	default:
		h.stateless.ServeHTTP(w, r)
	}
}

func isHandshake(r *http.Request) bool {
	start, _ := io.ReadAll(io.LimitReader(r.Body, maxHandshake)) // the next read meets any error again
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), r.Body), r.Body}
	var message struct{ Method string }
	return json.Unmarshal(start, &message) == nil && message.Method == "initialize"
}

func (h *httpHandlers) admit(session string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.used[session] = time.Now(); len(h.used) <= maxSessions {
		return
	}
	open := make(map[string]time.Time, len(h.used))
	var oldest *sdk.ServerSession
	for s := range h.server.Sessions() {
		if used, known := h.used[s.ID()]; known {
			if open[s.ID()] = used; oldest == nil || used.Before(open[oldest.ID()]) {
				oldest = s
			}
		}
	}
	if h.used = open; len(open) > maxSessions {
		delete(open, oldest.ID())
		go oldest.Close() // it waits for the session's calls, and nobody waits for it
	}
}
