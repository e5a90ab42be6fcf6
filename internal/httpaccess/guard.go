package httpaccess

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
)

type callerKey struct{}

// Caller returns the caller that a guarded request's token names, or "" where there are no tokens.
func Caller(ctx context.Context) string {
	caller, _ := ctx.Value(callerKey{}).(string)
	return caller
}

// Guard passes on only the requests that the rule allows.
func (l *Listener) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !sameOrigin(r) {
			http.Error(w, "requests from another site's pages are refused", http.StatusForbidden)
			return
		}
		if l.tokens == nil {
			// Any site can point its own name at 127.0.0.1, and its pages are then of the same origin.
			if !isLoopback(r.Host) {
				http.Error(w, "with no tokens, only localhost and loopback addresses are served; use one, or set --http-tokens", http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
			return
		}
		caller, known := l.tokens.caller(tokenOf(r))
		if !known {
			challenge := `Bearer realm="toolhost"`
			if strings.Contains(r.Header.Get("Accept"), "text/html") {
				challenge = `Basic realm="toolhost: give your token as the password"`
			}
			w.Header().Set("WWW-Authenticate", challenge)
			http.Error(w, "send a token that this server knows, as Authorization: Bearer TOKEN", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, caller)))
	})
}

// sameOrigin checks every method, where net/http's protection lets any GET through.
func sameOrigin(r *http.Request) bool {
	origins := r.Header.Values("Origin")
	if len(origins) == 0 {
		return true
	}
	origin, err := url.Parse(origins[0])
	return err == nil && len(origins) == 1 && origin.Host != "" && strings.EqualFold(origin.Host, r.Host)
}

func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// tokenOf also takes a password, as a browser's address bar cannot send a bearer token.
func tokenOf(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}
