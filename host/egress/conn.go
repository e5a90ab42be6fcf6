package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/toolhost/toolhost/tiers"
)

// nextAddressAfter is how long an address may be silent while another is left to try.
const nextAddressAfter = 2 * time.Second

// A conn is a connection to an address that was checked.
type conn struct {
	address string
	socket  *socket
	stream  net.Conn // the socket, or TLS over it
	reader  *bufio.Reader
	// budget is how many more bytes may be read from the stream.
	budget int64
	expiry *time.Timer
}

func (b *Broker) connect(ctx context.Context, r *rules, to origin) (*conn, error) {
	addresses, err := b.addresses(ctx, r, to.host)
	if err != nil {
		return nil, err
	}
	c := &conn{socket: new(socket)}
	for i, address := range addresses {
		attempt, cancel := ctx, func() {}
		if i < len(addresses)-1 {
			attempt, cancel = context.WithTimeout(ctx, nextAddressAfter)
		}
		checked := netip.AddrPortFrom(address, uint16(to.port))
		c.address = checked.String()
		c.socket.Conn, err = b.network.Dial(attempt, checked)
		if cancel(); err == nil || ctx.Err() != nil {
			break
		}
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return nil, fail(tiers.HTTPFailed, "%s could not be reached at %s: %v", to.host, c.address, errno)
	} else if err != nil {
		return nil, fail(tiers.HTTPFailed, "%s could not be reached at %s", to.host, c.address)
	}
	c.stream, c.reader = c.socket, bufio.NewReader(c)
	if to.scheme == "https" {
		config := r.tls().Clone()
		config.ServerName = to.host
		secured := tls.Client(c.socket, config)
		if err := secured.HandshakeContext(ctx); err != nil {
			c.close()
			return nil, fail(tiers.HTTPFailed, "TLS with %s at %s failed: %s", to.host, c.address, whyNoTLS(err))
		}
		c.stream = secured
	}
	return c, nil
}

func whyNoTLS(err error) string {
	switch {
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "its certificate is from an authority that is not trusted; the operator can add one under egress.ca_files in the policy"
	case errors.As(err, new(x509.HostnameError)):
		return "its certificate is for another name"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "its certificate has expired, or is not valid"
	case errors.As(err, new(tls.RecordHeaderError)):
		return "it does not speak TLS on that port"
	default:
		return "it broke off the handshake; TLS 1.2 or later and HTTP/1.1 are needed"
	}
}

func (c *conn) Read(p []byte) (int, error) {
	if c.budget <= 0 {
		return 0, errOverBudget
	}
	n, err := c.stream.Read(p[:min(int64(len(p)), c.budget)])
	c.budget -= int64(n)
	return n, err
}

// close skips TLS's goodbye, which can wait for the server.
func (c *conn) close() { _ = c.socket.Close() }

// quiet reports that the server has neither closed a kept connection nor sent what would be taken for the next answer.
func (c *conn) quiet() bool {
	c.socket.impatient, c.budget = true, 1
	_, err := c.reader.Peek(1)
	c.socket.impatient = false
	return errors.Is(err, os.ErrDeadlineExceeded)
}

// A socket can be told not to wait for data.
type socket struct {
	net.Conn
	impatient bool
}

func (s *socket) Read(p []byte) (int, error) {
	if !s.impatient {
		return s.Conn.Read(p)
	}
	if n, err := readNow(s.Conn, p); !errors.Is(err, errors.ErrUnsupported) {
		return n, err
	}
	if err := s.SetReadDeadline(time.Now().Add(time.Millisecond)); err != nil {
		return 0, err
	}
	defer s.SetReadDeadline(time.Time{}) //nolint:errcheck // then the next read fails
	return s.Conn.Read(p)
}
