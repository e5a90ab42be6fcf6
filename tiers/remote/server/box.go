package server

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/toolhost/toolhost/internal/pluginrpc"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/remote/internal/protocol"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

var (
	errGone = errors.New("the driver has no such sandbox")
	errFull = errors.New("the driver's sandboxes have all the memory that it may give; try again, or raise its --memory")
)

// A box keeps a worker to the order in which a [sandbox.Box] may be used.
type box struct {
	raw      sandbox.Box
	template *template
	maxBound int64
	kill     func() sandbox.Death
	end      context.CancelFunc
	sending  sync.Mutex
	gone     chan struct{}
	err      error // of destroying it; set before gone is closed

	mu            sync.Mutex
	memory        int64 // what it has taken from its lane
	parked, bound bool
	killed        bool
	refusal       error // why it could not be bound
}

func (s *Server) start(ctx context.Context, templateID string, stream pluginrpc.Stream) (err error) {
	t := s.use(templateID)
	if t == nil {
		return errors.New("the driver has no such template")
	}
	defer t.users.Done()
	// The policy may have changed since the template was made.
	if mounts, err := s.check(&t.spec, t.image, t.module); err != nil {
		return err
	} else if !slices.Equal(mounts, t.mounts) {
		return refuse("its policy has moved a mount since the tool was loaded; restart the worker")
	}
	b := &box{template: t, maxBound: s.maxBound(&t.spec), memory: t.Memory(), gone: make(chan struct{})}
	defer close(b.gone)
	if !s.take(t.lane, b.memory) {
		return errFull
	}
	defer func() { s.take(t.lane, -b.memory) }()
	ctx, b.end = context.WithCancel(ctx)
	defer b.end()
	defer context.AfterFunc(t.life, b.end)()
	if b.raw, err = t.Start(ctx); err != nil {
		return err
	}
	b.kill = sync.OnceValue(b.raw.Kill)
	id, forget := keep(s, s.boxes, b)
	defer forget()
	if err = stream.SendJSON(protocol.Made{ID: id}); err == nil {
		go s.relayInput(b, stream)
		go b.relayOutput(stream)
		<-ctx.Done()
	}
	b.stop()
	if b.err = b.raw.Destroy(); b.err != nil {
		s.config.Logger.Error("a sandbox was not fully removed", "error", b.err)
	}
	return err
}

// take reserves some of a lane's memory, or gives it back.
func (s *Server) take(l *lane, bytes int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if bytes > l.memory {
		return false
	}
	l.memory -= bytes
	return true
}

func (s *Server) relayInput(b *box, stream pluginrpc.Stream) {
	defer b.end()
	for refused := false; ; {
		switch message, err := stream.Receive(); {
		case err != nil || len(message) == 0:
			return
		case refused:
		case message[0] == protocol.ForAgent:
			_, _ = b.raw.Write(message[1:]) // the worker learns of a death from the output
		case message[0] != protocol.Bind || len(message) != 9:
			return
		case !s.bind(b, int64(binary.BigEndian.Uint64(message[1:]))):
			refused = true
			b.stop()
			_ = b.send(stream, nil) // whatever holds its output open may be what is broken
		}
	}
}

func (s *Server) bind(b *box, bytes int64) bool {
	bytes = min(max(bytes, 0), b.maxBound)
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.killed || b.bound:
		return false
	case !s.take(b.template.lane, bytes):
		b.refusal = errFull
	default:
		b.memory += bytes
		b.refusal = b.raw.Bind(bytes)
	}
	b.bound = b.refusal == nil
	return b.bound
}

func (b *box) relayOutput(stream pluginrpc.Stream) {
	message := make([]byte, protocol.OutputHeader+64<<10)
	for measured := (time.Time{}); ; {
		n, err := b.raw.Read(message[protocol.OutputHeader:])
		if n > 0 {
			if time.Since(measured) > time.Millisecond { // a reply comes in several pieces
				binary.BigEndian.PutUint64(message, uint64(b.peakMemory()))
				measured = time.Now()
			}
			if b.send(stream, message[:protocol.OutputHeader+n]) != nil {
				return
			}
		}
		if err != nil {
			_ = b.send(stream, nil)
			return
		}
	}
}

func (b *box) send(stream pluginrpc.Stream, message []byte) error {
	b.sending.Lock()
	defer b.sending.Unlock()
	return stream.Send(message)
}

func (b *box) peakMemory() int64 {
	if measured, ok := b.raw.(sandbox.Measured); ok {
		return measured.PeakMemory()
	}
	return 0
}

// stop kills the sandbox at once, and returns when no other order is under way or can follow.
func (b *box) stop() sandbox.Death {
	death := b.kill()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.killed = true
	return death
}

func (s *Server) control(ctx context.Context, order protocol.Order) (outcome protocol.Outcome, err error) {
	if order.Do == protocol.Stale || order.Do == protocol.Close {
		return s.controlTemplate(ctx, order)
	}
	s.mu.Lock()
	b := s.boxes[order.ID]
	s.mu.Unlock()
	switch {
	case b == nil:
		return outcome, errGone
	case order.Do == protocol.Kill:
		death := b.stop() // after which nothing of b changes
		if b.refusal != nil {
			death.Cause = cmp.Or(death.Cause, b.refusal.Error())
		}
		return protocol.Outcome{Unbound: !b.bound, OutOfMemory: death.OutOfMemory, Cause: death.Cause, Console: death.Console, PeakMemory: b.peakMemory()}, nil
	case order.Do == protocol.Destroy:
		b.end()
		<-b.gone
		return outcome, b.err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if order.Do != protocol.Park || b.killed || b.bound || b.parked {
		return outcome, fmt.Errorf("the sandbox cannot %.20q now", order.Do)
	}
	b.parked = true
	return outcome, b.raw.Park()
}

func (s *Server) controlTemplate(ctx context.Context, order protocol.Order) (outcome protocol.Outcome, _ error) {
	t := s.use(order.ID)
	if t == nil {
		return outcome, nil
	}
	if perishable, ok := t.Template.(tiers.Perishable); ok && order.Do == protocol.Stale {
		outcome.Stale = perishable.Stale(ctx)
	}
	if t.users.Done(); order.Do != protocol.Close {
		return outcome, nil
	}
	t.end()
	<-t.gone
	return outcome, t.err
}
