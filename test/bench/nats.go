package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/internal/natsserver"
	"github.com/toolhost/toolhost/worker"
)

// benchNATS runs the server, the responders and the caller in this process, joined by loopback TCP.
func benchNATS(ctx context.Context, b *bench) error {
	h, closeHost, err := wordcountHost(ctx, "")
	if err != nil {
		return err
	}
	defer closeHost()
	s, err := natsserver.Start(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT}, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer natsserver.Stop(s)
	var conns [3]*nats.Conn
	for i := range conns {
		if conns[i], err = nats.Connect(s.ClientURL()); err != nil {
			return err
		}
		defer conns[i].Close()
	}
	caller, echoer, serving := conns[0], conns[1], conns[2]

	if _, err := echoer.Subscribe("echo", func(msg *nats.Msg) { _ = msg.Respond(msg.Data) }); err != nil {
		return err
	}
	if err := echoer.Flush(); err != nil {
		return err
	}
	w, err := worker.Start(serving, h, worker.Config{})
	if err != nil {
		return err
	}
	defer w.Drain(ctx) //nolint:errcheck // every call has been answered

	echo := func() error {
		_, err := caller.Request("echo", wordcountInput, time.Minute)
		return err
	}
	call := func() error {
		reply, err := caller.Request("tools.call.wordcount", wordcountInput, time.Minute)
		if err != nil {
			return err
		}
		return checkWordcount(reply.Data, nil)
	}
	m, err := b.compare(
		contender{name: "bare NATS echo", call: echo},
		contender{name: "wordcount through NATS", call: call},
		contender{name: "bare NATS echo, 64 in flight", call: echo, callers: 64},
		contender{name: "wordcount through NATS, 64 in flight", call: call, callers: 64},
	)
	if err != nil {
		return err
	}
	b.atMost("median round trip, over the echo's", ratio(m[1].median, m[0].median), 2.5)
	b.atLeast("calls/s with 64 in flight, as a percentage of the echo's", 100*m[3].perSecond/m[2].perSecond, 30)
	return nil
}
