package tiers

import (
	"context"
	"io"
	"time"
)

// MaxHTTPHead bounds a request's URL and header, and a response's header, in bytes.
const MaxHTTPHead = 64 << 10

// HTTPHeadTooLarge is the [HTTPRequest.Fault] of a request that passes [MaxHTTPHead].
const HTTPHeadTooLarge = "its URL and header take more than 64 KiB"

// Egress is one call's only way to a network. It is safe for concurrent use.
type Egress interface {
	// Do decides on a request, which may be malformed in any way, and returns the whole
	// response. It follows no redirect, ends with ctx, and keeps nothing of the request.
	Do(ctx context.Context, request HTTPRequest) HTTPResponse
}

// An HTTPRequest is a request as a tool made it.
type HTTPRequest struct {
	Method, URL string
	Header      []HTTPField
	// Body may be nil.
	Body io.Reader
	// Timeout, if not zero, shortens the time that the request may take.
	Timeout time.Duration
	// Fault, if set, is why the request could not be read. It is refused, and recorded.
	Fault string
}

// An HTTPField is one line of a header.
type HTTPField struct{ Name, Value string }

// An HTTPResponse is a server's answer or, if Failure is set, the broker's. Its Body is then a message for the tool.
type HTTPResponse struct {
	Status  int
	Failure HTTPFailure
	Header  []HTTPField
	Body    []byte
}

// An HTTPFailure is why a request has no response from a server.
type HTTPFailure string

// The failures.
const (
	HTTPDenied  HTTPFailure = "denied"  // by the grants or the policy
	HTTPLimit   HTTPFailure = "limit"   // too many requests, or bytes
	HTTPTimeout HTTPFailure = "timeout" // the server was too slow
	HTTPFailed  HTTPFailure = "failed"  // it could not be reached, or its answer could not be read
)

// Response is the failure as a tool gets it. No status is one that clients retry at once.
func (f HTTPFailure) Response(message string) HTTPResponse {
	status := 403
	switch f {
	case HTTPTimeout:
		status = 504
	case HTTPFailed:
		status = 502
	}
	return HTTPResponse{Status: status, Failure: f, Body: []byte(message)}
}
