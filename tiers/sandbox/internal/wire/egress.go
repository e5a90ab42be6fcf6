package wire

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/httpwire"
)

// During a call with egress the agent opens streams of its own. For a command, each
// is one connection to the proxy, byte for byte. For a module, each is one request.
const (
	// ProxyAddress is where the agent listens, on the sandbox's loopback.
	ProxyAddress = "127.0.0.1:3128"
	// CAFile is where, in [InDir], a command finds the certificate that signs the proxy's. It is in
	// a folder so that reading it does not count as looking for the call's files.
	CAFile = ".toolhost/ca.pem"
	// MaxEgressStreams is how many are open at once. More wait.
	MaxEgressStreams = 128
)

// A Stream is one that the agent opened.
type Stream interface {
	net.Conn
	CloseWrite() error
}

// OpenEgress is for the agent.
func (c *Conn) OpenEgress() (Stream, error) { return c.session.OpenStream() }

// AcceptEgress is for the host. It fails once EndEgress has been called.
func (c *Conn) AcceptEgress() (Stream, error) { return c.session.AcceptStream() }

// EndEgress ends every stream and the connection, whose call is over.
func (c *Conn) EndEgress() { _ = c.session.Close() }

// A module's request is its head after a 4-byte length, and its body until the stream's
// end. The head is a message whose own body holds the timeout and the fault.
// The response is a message after a 4-byte length.

// Ask sends a module's request to the host, and returns the response.
func Ask(stream Stream, request tiers.HTTPRequest) (tiers.HTTPResponse, error) {
	extra := httpwire.Message{First: strconv.FormatInt(int64(request.Timeout), 10), Second: request.Fault}
	err := writeSized(stream, httpwire.Message{First: request.Method, Second: request.URL, Header: request.Header, Body: extra.Encode()}.Encode())
	if err == nil && request.Body != nil {
		_, err = io.Copy(stream, request.Body)
	}
	if err == nil {
		err = stream.CloseWrite()
	}
	if err != nil {
		return tiers.HTTPResponse{}, err
	}
	data, err := readSized(stream, 1<<31-1)
	if err != nil {
		return tiers.HTTPResponse{}, err
	}
	m, fault := httpwire.Decode(data, len(data))
	if fault != "" {
		return tiers.HTTPResponse{}, ErrProtocol
	}
	status, err := strconv.Atoi(m.First)
	return tiers.HTTPResponse{Status: status, Failure: tiers.HTTPFailure(m.Second), Header: m.Header, Body: m.Body}, err
}

// Answer is the host's side of [Ask].
func Answer(ctx context.Context, stream io.ReadWriter, egress tiers.Egress) error {
	data, err := readSized(stream, 2*tiers.MaxHTTPHead)
	if err != nil {
		return err
	}
	head, fault := httpwire.Decode(data, tiers.MaxHTTPHead)
	extra, _ := httpwire.Decode(head.Body, tiers.MaxHTTPHead)
	if fault == "" {
		fault = extra.Second
	}
	timeout, _ := strconv.ParseInt(extra.First, 10, 64)
	response := egress.Do(ctx, tiers.HTTPRequest{Method: head.First, URL: head.Second, Header: head.Header, Body: stream, Timeout: time.Duration(timeout), Fault: fault})
	if _, err := io.Copy(io.Discard, struct{ io.Reader }{stream}); err != nil { // the agent writes all before it reads
		return err
	}
	return writeSized(stream, httpwire.Response(response))
}

func writeSized(w io.Writer, data []byte) error {
	size := binary.BigEndian.AppendUint32(nil, uint32(len(data)))
	if len(data) < 32<<10 {
		size, data = append(size, data...), nil
	}
	_, err := w.Write(size)
	if err == nil && data != nil {
		_, err = w.Write(data)
	}
	return err
}

func readSized(r io.Reader, limit uint32) ([]byte, error) {
	var size [4]byte
	if _, err := io.ReadFull(r, size[:]); err != nil {
		return nil, err
	}
	if binary.BigEndian.Uint32(size[:]) > limit {
		return nil, ErrProtocol
	}
	data := make([]byte, binary.BigEndian.Uint32(size[:]))
	_, err := io.ReadFull(r, data)
	return data, err
}
