package client

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/tiers"
)

func (c *Client) subject(verb, name string) string {
	return c.prefix + "." + verb + "." + name + c.suffix
}

func newID() string {
	return strconv.FormatUint(rand.Uint64(), 36) + strconv.FormatUint(rand.Uint64(), 36)
}

// follow names a call so that it can be watched, and cancelled with ctx. The caller must call done when the call has returned.
func (c *Client) follow(ctx context.Context, msg *nats.Msg, watch func(tiers.Event)) (done func(error), _ error) {
	if ctx.Done() == nil && watch == nil {
		return func(error) {}, nil
	}
	id, stop := newID(), func() {}
	setHeader(msg, wire.RequestID, id)
	if watch != nil {
		events, err := c.conn.SubscribeSync(c.subject("events", id))
		if err != nil {
			return nil, c.explain(err, msg)
		}
		msg.Header.Add(wire.Accept, wire.AcceptEvents)
		stop = deliver(events, watch)
	}
	return func(err error) {
		if errors.Is(err, tiers.Cancelled) && ctx.Err() != nil {
			_ = c.conn.PublishRequest(c.subject("cancel", id), c.conn.NewRespInbox(), nil) // if it is lost, the tool's timeout still ends the call
		}
		stop()
	}, nil
}

// deliver passes on events until stop, which returns after those that have arrived.
func deliver(events *nats.Subscription, watch func(tiers.Event)) (stop func()) {
	pass := func(msg *nats.Msg) {
		var e tiers.Event
		if json.Unmarshal(msg.Data, &e) == nil {
			watch(e)
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for msg, err := events.NextMsgWithContext(ctx); err == nil; msg, err = events.NextMsgWithContext(ctx) {
			pass(msg)
		}
		for msg, err := events.NextMsg(0); err == nil; msg, err = events.NextMsg(0) {
			pass(msg)
		}
	}()
	return func() {
		cancel()
		<-ended
		_ = events.Unsubscribe() // it fails only if the connection is closed
	}
}
