package wasm

import (
	"context"
	"time"

	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/httpwire"
)

// http serves the import http_request.
func (in *instance) http(message []byte, timeout time.Duration) []byte {
	if in.egress == nil {
		return httpwire.Response(tiers.HTTPDenied.Response("a tool can make requests only during a call, and only under grants.egress"))
	}
	ctx, cancel := context.WithDeadline(in.call.Context, in.call.Deadline)
	defer cancel()
	request := httpwire.Request(message)
	request.Timeout = timeout
	return httpwire.Response(in.egress.Do(ctx, request))
}
