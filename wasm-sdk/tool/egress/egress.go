// Package egress lets a tool make the HTTP requests that its manifest grants.
//
//	response, err := egress.Client.Get("https://api.example.com/v1/items/7")
//
// Importing it also makes [http.DefaultClient] and [http.DefaultTransport] work,
// and so most API libraries. The host makes each request, adds the grant's secret,
// and returns the whole response. A client follows redirects as usual, and each is checked.
//
// Outside WebAssembly, as under `go test`, requests go straight to [http.DefaultTransport].
package egress

import (
	"context"
	"errors"
	"net/http"
)

// Client is a client with [Transport].
var Client = &http.Client{Transport: Transport{}}

// Transport is an [http.RoundTripper] over the host's broker. While a request
// is on its way no other goroutine runs, so requests are made one at a time.
type Transport struct{}

// RoundTrip returns an [*Error] if no server answered.
func (Transport) RoundTrip(request *http.Request) (*http.Response, error) { return roundTrip(request) }

// ErrDenied matches the error of a request that the grants or the operator's policy do not allow.
var ErrDenied = errors.New("denied")

// An Error is the broker's reason for giving no response.
type Error struct {
	// Kind is "denied", "limit", "timeout" or "failed".
	Kind string
	// Message names the cause and the mend, such as the grant that would allow the request.
	Message string
}

func (e *Error) Error() string { return e.Kind + ": " + e.Message }

// Timeout reports whether the server was too slow.
func (e *Error) Timeout() bool { return e.Kind == "timeout" }

// Is matches [ErrDenied] and [context.DeadlineExceeded].
func (e *Error) Is(target error) bool {
	return target == ErrDenied && e.Kind == "denied" || target == context.DeadlineExceeded && e.Timeout()
}
