package remote

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolhost/toolhost/internal/pluginrpc"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/remote/internal/protocol"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// killTimeout bounds the one order that a call may wait for.
const killTimeout = 10 * time.Second

// A box is a sandbox in the driver process, which destroys it if the stream ends.
type box struct {
	client  *Client
	id      string
	stream  pluginrpc.Stream
	end     context.CancelFunc
	peak    atomic.Int64
	lost    atomic.Bool // the stream has broken
	unbound atomic.Bool
	sending sync.Mutex

	unread []byte
	err    error
}

var (
	_ sandbox.Measured = (*box)(nil)
	_ sandbox.Hasty    = (*box)(nil)
)

func (t *template) Start(ctx context.Context) (sandbox.Box, error) {
	id, err := t.current(ctx)
	if err != nil {
		return nil, plain(err)
	}
	life, end := context.WithCancel(context.Background())
	spare := context.AfterFunc(ctx, end)
	var made protocol.Made
	stream, err := t.exchange(life, protocol.Start, id, nil, &made)
	if !spare() {
		err = ctx.Err()
	}
	if err != nil {
		end()
		return nil, plain(err)
	}
	return &box{client: t.Client, id: made.ID, stream: stream, end: end}, nil
}

// plain drops the code of an error that the tier will put in its own words.
func plain(err error) error {
	if failure, ok := errors.AsType[*tiers.Error](err); ok {
		return errors.New(failure.Message)
	}
	return err
}

func (b *box) Write(p []byte) (n int, _ error) {
	for chunk := range slices.Chunk(p, protocol.MaxChunk) {
		if err := b.send(append([]byte{protocol.ForAgent}, chunk...)); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

func (b *box) send(message []byte) error {
	b.sending.Lock()
	defer b.sending.Unlock()
	return b.stream.Send(message)
}

func (b *box) Read(p []byte) (int, error) {
	if len(b.unread) == 0 && b.err == nil {
		switch message, err := b.stream.Receive(); {
		case err != nil:
			b.lost.Store(true)
			b.err = err
		case len(message) <= protocol.OutputHeader:
			b.err = io.EOF
		default:
			b.peak.Store(int64(binary.BigEndian.Uint64(message)))
			b.unread = message[protocol.OutputHeader:]
		}
	}
	if len(b.unread) == 0 {
		return 0, b.err
	}
	n := copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}

func (b *box) Park() error {
	_, err := b.client.order(protocol.Order{ID: b.id, Do: protocol.Park}, controlTimeout)
	return err
}

func (b *box) Bind(bytes int64) error {
	return b.send(binary.BigEndian.AppendUint64([]byte{protocol.Bind}, uint64(bytes)))
}

func (b *box) Unbound() bool { return b.unbound.Load() }

func (b *box) Kill() sandbox.Death {
	outcome, err := b.client.order(protocol.Order{ID: b.id, Do: protocol.Kill}, killTimeout)
	if err != nil {
		b.lost.Store(true)
		b.end()
		return sandbox.Death{Cause: "the driver process ended, or stopped answering", Console: err.Error()}
	}
	b.unbound.Store(outcome.Unbound)
	b.peak.Store(max(b.peak.Load(), outcome.PeakMemory))
	return sandbox.Death{OutOfMemory: outcome.OutOfMemory, Cause: outcome.Cause, Console: outcome.Console}
}

func (b *box) PeakMemory() int64 { return b.peak.Load() }

func (b *box) Destroy() error {
	defer b.end()
	if b.lost.Load() {
		return nil // the driver has seen that too, or else the next one clears up
	}
	_, err := b.client.order(protocol.Order{ID: b.id, Do: protocol.Destroy}, controlTimeout)
	return err
}
