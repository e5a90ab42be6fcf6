// Package wire is the protocol between the host and a sandbox's agent: smux
// streams over one byte stream, one of which carries JSON messages.
//
// smux suits a hostile peer: it answers no pings, and bounds both its buffers
// and the streams that nobody has accepted. The host opens three streams, and
// accepts the agent's only as a call's egress.
package wire

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/xtaci/smux"
)

// maxMessage bounds a message. It fits [MaxFiles] of the longest names, unless they are mostly escapes.
const maxMessage = 2 << 20

// window is how much of one stream can be unread.
const window = 512 << 10

// ErrProtocol marks what no working peer would send.
var ErrProtocol = errors.New("broke the protocol")

// A Conn is one end of the protocol.
type Conn struct {
	// Control carries messages, each followed by the files it announces.
	Control *smux.Stream
	// Data carries the input one way and the output the other.
	Data *smux.Stream
	// Log carries the tool's log as it is written, so that it outlives a killed sandbox.
	Log *smux.Stream

	session *smux.Session
}

// Dial opens the host's end. Closing done fails every read and write, waiting or to come.
func Dial(stream io.ReadWriter, done <-chan struct{}) (*Conn, error) {
	return open(stream, done, 2<<20, smux.Client, (*smux.Session).OpenStream)
}

// Accept opens the agent's end.
func Accept(stream io.ReadWriter) (*Conn, error) {
	// It has room for every stream's window, so that a response which the tool leaves unread stalls no other.
	return open(stream, nil, (MaxEgressStreams+4)*window, smux.Server, (*smux.Session).AcceptStream)
}

func open(
	stream io.ReadWriter,
	done <-chan struct{},
	buffer int,
	start func(io.ReadWriteCloser, *smux.Config) (*smux.Session, error),
	next func(*smux.Session) (*smux.Stream, error),
) (*Conn, error) {
	session, err := start(unclosed{stream}, &smux.Config{
		Version:           2,    // a window for each stream
		KeepAliveDisabled: true, // a parked sandbox is silent
		MaxFrameSize:      60 << 10,
		MaxStreamBuffer:   window,
		MaxReceiveBuffer:  buffer,
	})
	if err != nil {
		return nil, err
	}
	go func() {
		<-done
		_ = session.Close()
	}()
	c := &Conn{session: session}
	for _, s := range []**smux.Stream{&c.Control, &c.Data, &c.Log} {
		if *s, err = next(session); err != nil {
			return nil, err
		}
	}
	return c, nil
}

type unclosed struct{ io.ReadWriter }

func (unclosed) Close() error { return nil }

// Send writes one message.
func (c *Conn) Send(message any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	_, err = c.Control.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	return err
}

// Receive reads one message.
func (c *Conn) Receive(message any) error {
	var header [4]byte
	if _, err := io.ReadFull(c.Control, header[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > maxMessage {
		return fmt.Errorf("%w: a message of %d bytes", ErrProtocol, size)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(c.Control, body); err != nil {
		return err
	}
	if err := json.Unmarshal(body, message); err != nil {
		return fmt.Errorf("%w: %.200s", ErrProtocol, err.Error())
	}
	return nil
}
