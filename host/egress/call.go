package egress

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// maxPathShown bounds a path in a decision or a message.
const maxPathShown = 256

// A Tool is whose requests a [Call] takes.
type Tool struct {
	Name   string
	Grants []manifests.Egress
	// Unreviewed means that its grants are withheld, which its denials then say.
	Unreviewed bool
}

// A Call is the [tiers.Egress] of one call, and counts what that has used.
type Call struct {
	broker *Broker
	tool   Tool
	canned http.RoundTripper

	requests, sent, received atomic.Int64

	mu        sync.Mutex
	decisions []Decision
	overCount int // one more than the index of the decision that stands for all past the count
}

// Open starts a call. If canned is not nil, it answers the requests that the
// grants allow: no name is looked up, no secret added and no connection made.
func (b *Broker) Open(tool Tool, canned http.RoundTripper) *Call {
	return &Call{broker: b, tool: tool, canned: canned}
}

// Decisions returns those on the requests that have ended, in that order.
func (c *Call) Decisions() []Decision {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.decisions)
}

// An exchange is one request on its way.
type exchange struct {
	*Call
	rules    *rules
	decision Decision

	method string
	target target
	header []tiers.HTTPField
	body   []byte
}

// Do implements [tiers.Egress].
func (c *Call) Do(ctx context.Context, request tiers.HTTPRequest) tiers.HTTPResponse {
	began := time.Now()
	x := &exchange{Call: c, rules: c.broker.rules.Load()}
	timeout := x.rules.Limits.Timeout
	if request.Timeout > 0 {
		timeout = min(request.Timeout, cmp.Or(timeout, request.Timeout))
	}
	bounded := ctx
	if timeout > 0 {
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}

	var response tiers.HTTPResponse
	grant, failed := x.check(request)
	overCount := c.requests.Add(1) > x.rules.Limits.Requests
	if overCount {
		failed = fail(tiers.HTTPLimit, "the call has made %d requests, which is its limit; the operator can raise egress.limits.requests in the policy", x.rules.Limits.Requests)
	}
	if failed == nil {
		failed = x.addSecret(grant.Secret)
	}
	if failed == nil {
		failed = x.readBody(request)
	}
	if failed == nil {
		var err error
		if response, err = x.send(bounded); err != nil {
			failed = x.explain(ctx, bounded, timeout, err)
		}
		x.decision.Allowed = failed == nil || failed.kind != tiers.HTTPDenied
	}

	d := &x.decision
	if failed != nil {
		d.Failure, d.Reason = failed.kind, failed.message
		response = failed.kind.Response(failed.message)
	}
	if d.Address == "" {
		d.Secret = "" // it went nowhere
	}
	d.Microseconds = time.Since(began).Microseconds()
	c.record(d, overCount)
	return response
}

func (c *Call) record(d *Decision, overCount bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if overCount && c.overCount > 0 {
		c.decisions[c.overCount-1].More++
		return
	}
	if c.decisions = append(c.decisions, *d); overCount {
		c.overCount = len(c.decisions)
	}
}

func headSize(request tiers.HTTPRequest) int64 {
	size := len(request.Method) + len(request.URL)
	for _, field := range request.Header {
		size += len(field.Name) + len(field.Value)
	}
	return int64(size)
}

// check reads a request, and returns the grant that allows it.
func (x *exchange) check(request tiers.HTTPRequest) (grant *manifests.Egress, failed *failure) {
	if headSize(request) > tiers.MaxHTTPHead {
		request.Fault = tiers.HTTPHeadTooLarge
	}
	if request.Fault != "" {
		return nil, deny("the request cannot be read: %.300s", strings.ToValidUTF8(request.Fault, ""))
	}
	x.method = cmp.Or(strings.ToUpper(request.Method), "GET")
	known := slices.Contains(methods, x.method)
	if known {
		x.decision.Method = x.method
	}
	if x.target, failed = parseTarget(request.URL); failed != nil {
		return nil, failed
	}
	shown := x.target
	shown.path = clip(shown.path, maxPathShown)
	x.decision.URL = shown.String()
	switch grant = match(x.tool.Grants, x.method, x.target); {
	case !known:
		return nil, deny("no grant can allow the method %.20q; use one of %s", request.Method, strings.Join(methods, ", "))
	case mayClimb(x.target.path):
		return nil, deny(`a server could read the path of %s as another; leave out any ".." that is encoded or has parameters, and any byte that is not UTF-8`, x.decision.URL)
	case grant == nil && x.tool.Unreviewed:
		return nil, deny("%s %s is refused, as an unreviewed tool gets no egress; it needs %s under grants.egress in its tool.yaml, and `toolhost approve`",
			x.method, x.decision.URL, grantFor(x.method, x.target))
	case grant == nil:
		return nil, deny("no grant allows %s %s; add %s under grants.egress in the tool.yaml of %s", x.method, x.decision.URL, grantFor(x.method, x.target), x.tool.Name)
	}
	x.header, failed = checkHeader(request.Header, x.target)
	return grant, failed
}

// addSecret puts the grant's secret in its header, in place of whatever the tool put there.
func (x *exchange) addSecret(name string) *failure {
	if x.canned != nil {
		return nil
	}
	drop := func(names ...string) {
		x.header = slices.DeleteFunc(x.header, func(f tiers.HTTPField) bool { return slices.Contains(names, fold(f.Name)) })
	}
	if name != "" {
		s, failed := x.rules.secretFor(x.tool.Name, name, x.target.origin)
		if failed != nil {
			return failed
		}
		reading := s.current()
		if reading.err != nil {
			return deny("the worker has no value for the secret %s: %v; the operator must mend secrets.%s in the policy", name, reading.err, name)
		}
		drop(fold(s.Header))
		x.header = append(x.header, tiers.HTTPField{Name: s.Header, Value: reading.header})
		x.decision.Secret = name
	}
	if len(x.rules.byHost[x.target.host]) > 0 {
		// With these a tool could ask for an echo in pieces, or in a form that is not recognised.
		drop("range", "if-range", "request-range", "accept-charset")
	}
	return nil
}

func (x *exchange) readBody(request tiers.HTTPRequest) *failure {
	head, limit := headSize(request), x.rules.Limits.Sent
	var err error
	if x.sent.Add(head) > limit {
		err = errOverBudget
	} else if request.Body != nil {
		x.body, err = readWithin(request.Body, 0, &x.sent, limit)
	}
	if err == nil {
		x.decision.Sent = head + int64(len(x.body))
		return nil
	}
	x.sent.Add(-head - int64(len(x.body))) // none of it left
	if errors.Is(err, errOverBudget) {
		return fail(tiers.HTTPLimit, "the call's requests would come to more than %s, which is its limit; the operator can raise egress.limits.sent in the policy", units.Size(limit))
	}
	return deny("the request cannot be read: its body is cut short, or wrongly framed")
}

var errOverBudget = errors.New("over the call's limit")

// readWithin reads all of r, and adds each part to used as it comes, so that requests in
// parallel share one limit. After an error it returns what it added. Size is a guess, or negative.
func readWithin(r io.Reader, size int64, used *atomic.Int64, limit int64) ([]byte, error) {
	data := make([]byte, 0, min(max(size+1, 512), 256<<10))
	for {
		if len(data) == cap(data) {
			data = slices.Grow(data, int(max(1, min(int64(len(data)), limit-used.Load()+1))))
		}
		n, err := r.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
		switch {
		case used.Add(int64(n)) > limit:
			return data, errOverBudget
		case err == io.EOF:
			return data, nil
		case err != nil:
			return data, err
		}
	}
}

// explain words an error of send's. It quotes none, as net/http's errors quote the server.
func (x *exchange) explain(call, bounded context.Context, timeout time.Duration, err error) *failure {
	failed, worded := errors.AsType[*failure](err)
	switch server := x.target.authority(); {
	case worded && failed.kind != tiers.HTTPFailed:
		return failed
	case errors.Is(err, errOverBudget):
		return fail(tiers.HTTPLimit, "with the answer of %s, the call's responses come to more than %s, which is its limit; ask for less, or the operator can raise egress.limits.received in the policy",
			server, units.Size(x.rules.Limits.Received))
	case call.Err() != nil:
		return fail(tiers.HTTPTimeout, "the call ended before %s had answered in full", server)
	case bounded.Err() != nil && timeout == x.rules.Limits.Timeout:
		return fail(tiers.HTTPTimeout, "%s did not answer in full within %s; the operator can raise egress.limits.timeout in the policy", server, timeout)
	case bounded.Err() != nil:
		return fail(tiers.HTTPTimeout, "%s did not answer in full within the %s that the tool allowed", server, timeout)
	case worded:
		return failed
	default:
		return fail(tiers.HTTPFailed, "the answer of %s was cut short, or could not be read as HTTP/1.1", server)
	}
}
