package proxy

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/tiers"
)

// A notebook is a broker that writes down each request, and answers those that it can read.
type notebook []string

func (n *notebook) Do(_ context.Context, r tiers.HTTPRequest) tiers.HTTPResponse {
	var body []byte
	if r.Body != nil {
		var err error
		if body, err = io.ReadAll(r.Body); err != nil {
			r.Fault = "cut short"
		}
	}
	if r.Fault != "" {
		*n = append(*n, r.Fault)
		return tiers.HTTPDenied.Response(r.Fault)
	}
	*n = append(*n, fmt.Sprintf("%s %s %v %s", r.Method, r.URL, r.Header, body))
	return tiers.HTTPResponse{Status: 200, Body: []byte("ok")}
}

// A replayed connection has said all that it will.
type replayed struct {
	net.Conn
	said  io.Reader
	heard bytes.Buffer
}

func (c *replayed) Read(p []byte) (int, error)  { return c.said.Read(p) }
func (c *replayed) Write(p []byte) (int, error) { return c.heard.Write(p) }

func newAuthority(t testing.TB) *Authority {
	a, err := NewAuthority(time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

const tunnel = "CONNECT a.example:80 HTTP/1.1\r\n\r\n"

// conversations gives what a command sends, and the start of each request that the broker then gets.
var conversations = map[string][]string{
	"GET http://a.example/%2e%2e/x?y HTTP/1.1\r\nHost: b.example\r\nA: 1\r\n\r\n": {"GET http://a.example/%2e%2e/x?y [{Host b.example} {A 1}] "},

	tunnel + "POST /1 HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\nhiGET /2 HTTP/1.1\n\n":                         {"POST http://a.example:80/1 [{Content-Length 2} {Expect 100-continue}] hi", "GET http://a.example:80/2"},
	tunnel + "POST /1 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\nA: 1\r\n\r\nGET /2 HTTP/1.1\r\n\r\n": {"POST http://a.example:80/1 [] hi", "GET http://a.example:80/2"},

	tunnel + "GET /1 HTTP/1.0\r\n\r\nGET /2 HTTP/1.0\r\n\r\n": {"GET http://a.example:80/1"},
	tunnel + tunnel: {"CONNECT a.example:80"},
	tunnel + "POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf":                     {"cut short"},
	tunnel + "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n":   {"cut short"},
	tunnel + "POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab":  {"it is not valid HTTP"},
	tunnel + "GET /" + strings.Repeat("x", tiers.MaxHTTPHead) + " HTTP/1.1\r\n\r\n": {tiers.HTTPHeadTooLarge},
	tunnel + "\x16\x03\x01\x00\x01x":                                                {"TLS with the proxy failed"},
	"CONNECT a.example HTTP/1.1\r\n\r\n":                                            {"CONNECT needs a host and a port"},
	"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n":                                              {"it is not valid HTTP"},
	"GET http://a.example/ HTTP/1.1\r\n":                                            nil,
}

func TestWhatReachesTheBroker(t *testing.T) {
	authority := newAuthority(t)
	for said, want := range conversations {
		var got notebook
		if Serve(t.Context(), &replayed{said: strings.NewReader(said)}, authority, &got); !slices.EqualFunc(got, want, strings.HasPrefix) {
			t.Errorf("%.200q gave %q, want %q", said, got, want)
		}
	}
}

// FuzzServe checks that whatever a command sends, all that it hears is HTTP, with one answer for each of the broker's.
func FuzzServe(f *testing.F) {
	for said := range conversations {
		f.Add(said[:min(len(said), 500)])
	}
	authority := newAuthority(f)
	f.Fuzz(func(t *testing.T, said string) {
		var asked notebook
		conn := &replayed{said: strings.NewReader(said)}
		if Serve(t.Context(), conn, authority, &asked); strings.Contains(said, "\x16") {
			return // it may have heard TLS
		}
		if answers := strings.Count(conn.heard.String(), "\r\nContent-Length: "); answers > len(asked) || answers < len(asked)-strings.Count(said, "HEAD ") {
			t.Errorf("%d answers to %q: %q", answers, asked, conn.heard.String())
		}
	})
}

func TestTLSIsEndedWithACertificateForTheTunnelsHost(t *testing.T) {
	authority, stranger := newAuthority(t), newAuthority(t)
	if left := time.Until(authority.certificate.NotAfter); left < time.Hour || left > 2*time.Hour {
		t.Errorf("the authority lasts %s", left)
	}
	for _, c := range []struct {
		host    string
		trusted *Authority
		want    string
	}{
		{"a.example", authority, "GET https://a.example:443/x"},
		{"203.0.113.7", authority, "GET https://203.0.113.7:443/x"},
		{"a.example", stranger, "must trust the certificate in $SSL_CERT_FILE"},
	} {
		ours, theirs := net.Pipe()
		var asked notebook
		done := make(chan struct{})
		go func() {
			defer close(done)
			Serve(t.Context(), theirs, authority, &asked)
		}()
		fmt.Fprintf(ours, "CONNECT %s:443 HTTP/1.1\r\n\r\n", c.host)
		if _, err := readHead(bufio.NewReader(ours)); err != nil {
			t.Fatal(err)
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(c.trusted.PEM())
		secured := tls.Client(ours, &tls.Config{RootCAs: roots, ServerName: c.host})
		if _, err := io.WriteString(secured, "GET /x HTTP/1.1\r\n\r\n"); err == nil {
			response, err := http.ReadResponse(bufio.NewReader(secured), nil)
			if err != nil || response.StatusCode != 200 {
				t.Fatal(response, err)
			}
			response.Body.Close()
		}
		ours.Close()
		if <-done; len(asked) != 1 || !strings.Contains(asked[0], c.want) {
			t.Errorf("got %q, want %q", asked, c.want)
		}
	}
}
