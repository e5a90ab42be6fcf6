// Package proxy is the host's end of the HTTP proxy that a command finds on its sandbox's
// loopback. It ends the command's TLS, and hands each request to the broker. It decides
// nothing and connects to nothing: CONNECT only says which host the next requests are for.
package proxy

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/tiers"
)

// failureHeader marks a response as the broker's, and not a server's.
const failureHeader = "Toolhost-Egress"

// tlsHandshake is the first byte of a TLS connection.
const tlsHandshake = 0x16

// Serve answers the requests of one connection until it ends. The caller closes it, and so can end Serve.
func Serve(ctx context.Context, conn net.Conn, authority *Authority, egress tiers.Egress) {
	c := &client{Conn: conn, reader: bufio.NewReader(conn), authority: authority, egress: egress}
	c.serve(ctx)
}

// A client is a command's connection, or a tunnel in one.
type client struct {
	net.Conn
	reader    *bufio.Reader
	authority *Authority
	egress    tiers.Egress
	// origin is set in a tunnel, as in "https://api.example.com:443".
	origin string
}

func (c *client) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *client) serve(ctx context.Context) {
	for ctx.Err() == nil {
		head, err := readHead(c.reader)
		if errors.Is(err, errHeadTooLarge) {
			c.refuse(ctx, tiers.HTTPHeadTooLarge)
		}
		if err != nil {
			return
		}
		r, err := http.ReadRequest(bufio.NewReaderSize(bytes.NewReader(head), 512))
		switch {
		case err != nil || r.ProtoMajor != 1:
			c.refuse(ctx, "it is not valid HTTP/1.1; check its URL's escapes, and its headers for spaces and control characters")
		case r.Method == http.MethodConnect && c.origin == "":
			c.tunnel(ctx, r.URL.Host)
		case c.forward(ctx, r, head):
			continue
		}
		return
	}
}

// refuse has the broker record a request that cannot be read.
func (c *client) refuse(ctx context.Context, fault string) {
	_ = c.respond(c.egress.Do(ctx, tiers.HTTPRequest{Fault: fault}), "", true)
}

func (c *client) tunnel(ctx context.Context, authority string) {
	host, _, err := net.SplitHostPort(authority)
	if err != nil || host == "" || len(host) > 254 {
		c.refuse(ctx, "CONNECT needs a host and a port")
		return
	}
	if _, err := io.WriteString(c, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		return
	}
	first, err := c.reader.Peek(1)
	if err != nil {
		return
	}
	if first[0] != tlsHandshake { // some clients tunnel plain HTTP too
		c.origin = "http://" + authority
		c.serve(ctx)
		return
	}
	secured := tls.Server(c, &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return c.authority.leaf(strings.TrimSuffix(host, "."))
		},
		NextProtos: []string{"http/1.1"}, MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true,
		// The bytes cross no network, so the cheapest exchange will do.
		CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256},
	})
	if err := secured.Handshake(); err != nil {
		if ctx.Err() == nil {
			c.egress.Do(ctx, tiers.HTTPRequest{Fault: fmt.Sprintf(
				"TLS with the proxy failed for %.100q; the program must trust the certificate in $SSL_CERT_FILE, and offer HTTP/1.1", authority)})
		}
		return
	}
	inner := &client{Conn: secured, reader: bufio.NewReader(secured), egress: c.egress, origin: "https://" + authority}
	inner.serve(ctx)
	_ = secured.CloseWrite()
}

// forward serves one request, and reports whether another may follow.
func (c *client) forward(ctx context.Context, r *http.Request, head []byte) bool {
	request := tiers.HTTPRequest{Method: r.Method, URL: r.RequestURI}
	if strings.HasPrefix(r.RequestURI, "/") {
		request.URL = c.origin + r.RequestURI
	}
	// net/http drops the Host header where the request line has a host, and the broker must compare the two.
	for line := range bytes.Lines(head) {
		if name, value, _ := bytes.Cut(line, []byte(":")); bytes.EqualFold(name, []byte("host")) {
			request.Header = append(request.Header, tiers.HTTPField{Name: "Host", Value: string(bytes.TrimSpace(value))})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		for _, value := range r.Header[name] {
			request.Header = append(request.Header, tiers.HTTPField{Name: name, Value: value})
		}
	}
	content := &body{from: c.reader, left: r.ContentLength}
	if r.ContentLength < 0 {
		content.chunks = httputil.NewChunkedReader(c.reader)
	}
	if r.ContentLength != 0 {
		request.Body = content
		if strings.EqualFold(r.Header.Get("Expect"), "100-continue") {
			if _, err := io.WriteString(c, "HTTP/1.1 100 Continue\r\n\r\n"); err != nil {
				return false
			}
		}
	}
	response := c.egress.Do(ctx, request)
	// Most clients write all of a body before they read, even of a request that is refused.
	_, err := io.Copy(io.Discard, content)
	last := err != nil || r.Close || !r.ProtoAtLeast(1, 1)
	return c.respond(response, r.Method, last) == nil && !last
}

func (c *client) respond(response tiers.HTTPResponse, method string, last bool) error {
	out := fmt.Appendf(nil, "HTTP/1.1 %d %s\r\n", response.Status, http.StatusText(response.Status))
	if response.Failure != "" {
		response.Body = append(response.Body, '\n')
		out = fmt.Appendf(out, "%s: %s\r\nContent-Type: text/plain; charset=utf-8\r\n", failureHeader, response.Failure)
	}
	bodiless := method == http.MethodHead || response.Status == http.StatusNoContent || response.Status == http.StatusNotModified
	for _, field := range response.Header {
		if bodiless || field.Name != "Content-Length" {
			out = fmt.Appendf(out, "%s: %s\r\n", field.Name, field.Value)
		}
	}
	if bodiless {
		response.Body = nil
	} else {
		out = fmt.Appendf(out, "Content-Length: %d\r\n", len(response.Body))
	}
	if last {
		out = append(out, "Connection: close\r\n"...)
	}
	together := min(len(response.Body), 32<<10)
	_, err := c.Write(append(append(out, "\r\n"...), response.Body[:together]...))
	if err == nil && together < len(response.Body) {
		_, err = c.Write(response.Body[together:])
	}
	return err
}

var errHeadTooLarge = errors.New(tiers.HTTPHeadTooLarge)

// readHead reads up to and including an empty line.
func readHead(r *bufio.Reader) (head []byte, _ error) {
	for lineStart := 0; ; {
		part, err := r.ReadSlice('\n')
		switch head = append(head, part...); {
		case len(head) > tiers.MaxHTTPHead:
			return nil, errHeadTooLarge
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case err != nil:
			return nil, err
		}
		if line := string(head[lineStart:]); line == "\r\n" || line == "\n" {
			return head, nil
		}
		lineStart = len(head)
	}
}

// A body reads a request's, and no further. One that is cut short is an error, so that half a request is never sent.
type body struct {
	from   *bufio.Reader
	left   int64
	chunks io.Reader
	err    error
}

func (b *body) Read(p []byte) (n int, _ error) {
	switch {
	case b.err != nil:
	case b.chunks != nil:
		if n, b.err = b.chunks.Read(p); b.err == io.EOF { //nolint:errorlint // a reader gives it bare
			if _, err := readHead(b.from); err != nil { // the trailer
				b.err = io.ErrUnexpectedEOF
			}
		}
	case b.left == 0:
		b.err = io.EOF
	default:
		n, b.err = b.from.Read(p[:min(int64(len(p)), b.left)])
		if b.left -= int64(n); b.err != nil {
			b.err = io.ErrUnexpectedEOF
		}
	}
	return n, b.err
}
