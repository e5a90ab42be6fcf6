package egress

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/toolhost/toolhost/tiers"
)

// The broker keeps connections itself, and uses net/http only to parse. An http.Transport
// writes what a server sends unasked, an echoed secret included, to the process's log.

// smallBody fits a socket's buffer, so writing it cannot wait for the server to read.
const smallBody = 16 << 10

// errNoAnswer means that a connection ended before the first byte of a response.
var errNoAnswer = errors.New("no answer")

func (x *exchange) send(ctx context.Context) (tiers.HTTPResponse, error) {
	if x.canned != nil {
		return x.sendCanned(ctx)
	}
	key := poolKey{x.tool.Name, x.target.origin}
	if c := x.rules.idle.take(key); c != nil {
		// The server may have closed it just now. Only a request that changes nothing is safe to repeat.
		response, err := x.sendOn(ctx, key, c)
		if !errors.Is(err, errNoAnswer) || ctx.Err() != nil || x.method != "GET" && x.method != "HEAD" && x.method != "OPTIONS" {
			return response, err
		}
	}
	c, err := x.broker.connect(ctx, x.rules, x.target.origin)
	if err != nil {
		return tiers.HTTPResponse{}, err
	}
	return x.sendOn(ctx, key, c)
}

// sendOn makes the request, and then keeps or closes the connection.
func (x *exchange) sendOn(ctx context.Context, key poolKey, c *conn) (_ tiers.HTTPResponse, err error) {
	x.decision.Address = c.address
	reusable := false
	written := make(chan error, 1)
	spare := context.AfterFunc(ctx, c.close)
	defer func() {
		if spare() && reusable && finished(written) {
			x.rules.idle.put(key, c)
		} else {
			c.close()
		}
	}()
	write := func(parts ...[]byte) {
		var err error
		for i := 0; i < len(parts) && err == nil; i++ {
			_, err = c.stream.Write(parts[i])
		}
		written <- err
	}
	if head := x.head(); len(x.body) <= smallBody {
		write(append(head, x.body...))
	} else {
		go write(head, x.body)
	}

	awaitBriefly(c.socket.Conn)
	c.budget = tiers.MaxHTTPHead
	if _, err := c.reader.Peek(1); err != nil {
		return tiers.HTTPResponse{}, errNoAnswer
	}
	var answer *http.Response
	for asked := (&http.Request{Method: x.method}); answer == nil || answer.StatusCode < 200; {
		answer, err = http.ReadResponse(c.reader, asked) //nolint:bodyclose // that would read an endless body to its end
		switch {
		case err != nil && c.budget <= 0:
			return tiers.HTTPResponse{}, fail(tiers.HTTPLimit, "the header of the answer of %s takes more than 64 KiB", x.target.authority())
		case err != nil:
			return tiers.HTTPResponse{}, err
		case answer.StatusCode == http.StatusSwitchingProtocols:
			return tiers.HTTPResponse{}, fail(tiers.HTTPFailed, "%s switched to another protocol, and only HTTP is carried", x.target.authority())
		}
	}
	// The body is counted once it is decoded. This bounds framing and compression that decode to nothing.
	c.budget = 8*max(0, x.rules.Limits.Received-x.received.Load()) + tiers.MaxHTTPHead
	response, err := x.receive(answer)
	reusable = err == nil && !answer.Close
	return response, err
}

// finished reports whether the whole request was written. A server that answered early may never read the rest.
func finished(written <-chan error) bool {
	if len(written) > 0 {
		return <-written == nil
	}
	select {
	case err := <-written:
		return err == nil
	case <-time.After(10 * time.Millisecond):
		return false
	}
}

// head writes the request line and the header. Every part has been checked.
func (x *exchange) head() []byte {
	head := make([]byte, 0, 512)
	line := func(parts ...string) {
		for _, part := range parts {
			head = append(head, part...)
		}
		head = append(head, "\r\n"...)
	}
	line(x.method, " ", x.target.path, x.target.query, " HTTP/1.1")
	line("Host: ", x.target.authority())
	for _, field := range x.header {
		line(field.Name, ": ", field.Value)
	}
	if !slices.ContainsFunc(x.header, func(f tiers.HTTPField) bool { return strings.EqualFold(f.Name, "User-Agent") }) {
		line("User-Agent: toolhost")
	}
	if x.method == "HEAD" || slices.ContainsFunc(x.header, func(f tiers.HTTPField) bool { return strings.EqualFold(f.Name, "Range") }) {
		line("Accept-Encoding: identity") // a length or a range must be of the bytes that the tool would get
	} else {
		line("Accept-Encoding: gzip")
	}
	if len(x.body) > 0 || x.method == "POST" || x.method == "PUT" || x.method == "PATCH" {
		line("Content-Length: ", strconv.Itoa(len(x.body)))
	}
	line()
	return head
}

func (x *exchange) sendCanned(ctx context.Context) (tiers.HTTPResponse, error) {
	request, err := http.NewRequestWithContext(ctx, x.method, x.target.String()+x.target.query, bytes.NewReader(x.body))
	if err != nil {
		return tiers.HTTPResponse{}, err
	}
	for _, field := range x.header {
		request.Header.Add(field.Name, field.Value)
	}
	answer, err := x.canned.RoundTrip(request)
	if err != nil {
		return tiers.HTTPResponse{}, fail(tiers.HTTPFailed, "%v", err)
	}
	if answer.Body == nil {
		answer.Body = http.NoBody
	}
	defer answer.Body.Close()
	own := *answer // the reply may be used again
	own.Header = http.Header{}
	for name, values := range answer.Header {
		for _, value := range values {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				return tiers.HTTPResponse{}, fail(tiers.HTTPFailed, "the canned reply's header %.60q is not valid in HTTP", name)
			}
			own.Header.Add(name, value)
		}
	}
	return x.receive(&own)
}
