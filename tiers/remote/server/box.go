package server

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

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
	kill     func() sandbox.Death
	end      context.CancelFunc
	gone     chan struct{}
	err      error // of destroying it; set before gone is closed

	mu            sync.Mutex
	memory        int64 // what it has taken from its lane
	parked, bound bool
	killed        bool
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
	b := &box{template: t, memory: t.Memory(), gone: make(chan struct{})}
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
		go b.relayInput(stream)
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

func (b *box) relayInput(stream pluginrpc.Stream) {
	for {
		message, err := stream.Receive()
		if err != nil {
			b.end()
			return
		}
		_, _ = b.raw.Write(message) // the worker learns of a death from the output
	}
}

func (b *box) relayOutput(stream pluginrpc.Stream) {
	message := make([]byte, protocol.OutputHeader+64<<10)
	for {
		n, err := b.raw.Read(message[protocol.OutputHeader:])
		if n > 0 {
			binary.BigEndian.PutUint64(message, uint64(b.peakMemory()))
			if stream.Send(message[:protocol.OutputHeader+n]) != nil {
				return
			}
		}
		if err != nil {
			_ = stream.Send(nil)
			return
		}
	}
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
		death := b.stop()
		return protocol.Outcome{OutOfMemory: death.OutOfMemory, Cause: death.Cause, Console: death.Console, PeakMemory: b.peakMemory()}, nil
	case order.Do == protocol.Destroy:
		b.end()
		<-b.gone
		return outcome, b.err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.killed || b.bound:
	case order.Do == protocol.Park && !b.parked:
		b.parked = true
		return outcome, b.raw.Park()
	case order.Do == protocol.Bind:
		bytes := min(max(order.Bytes, 0), s.maxBound(&b.template.spec))
		if !s.take(b.template.lane, bytes) {
			return outcome, errFull
		}
		b.bound, b.memory = true, b.memory+bytes
		return outcome, b.raw.Bind(bytes)
	}
	return outcome, fmt.Errorf("the sandbox cannot %.20q now", order.Do)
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
