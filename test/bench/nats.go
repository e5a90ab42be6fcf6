package main

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host/audit"
	"github.com/toolhost/toolhost/internal/auditstream"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/worker"
)

// benchNATS runs the server, the responders and the caller in this process, joined by loopback TCP.
// The same server stores the audit trail, on disk.
func benchNATS(ctx context.Context, b *bench) error {
	s, stopServer, err := startServer()
	if err != nil {
		return err
	}
	defer stopServer()
	var conns [4]*nats.Conn
	for i := range conns {
		if conns[i], err = nats.Connect(s.ClientURL()); err != nil {
			return err
		}
		defer conns[i].Close()
	}
	caller, echoer, serving, servingBare := conns[0], conns[1], conns[2], conns[3]

	if _, err := echoer.Subscribe("echo", func(msg *nats.Msg) { _ = msg.Respond(msg.Data) }); err != nil {
		return err
	}
	if err := echoer.Flush(); err != nil {
		return err
	}
	full, err := openProduction(ctx, wordcountDir, "", serving)
	defer full.close()
	if err != nil {
		return err
	}
	w, err := worker.Start(serving, full.Host, worker.Config{})
	if err != nil {
		return err
	}
	defer w.Drain(ctx) //nolint:errcheck // every call has been answered
	bare, err := openProduction(ctx, wordcountDir, "", nil)
	defer bare.close()
	if err != nil {
		return err
	}
	w, err = worker.Start(servingBare, bare.Host, worker.Config{Prefix: "plain"})
	if err != nil {
		return err
	}
	defer w.Drain(ctx) //nolint:errcheck // likewise

	echo := func() error {
		_, err := caller.Request("echo", wordcountInput, time.Minute)
		return err
	}
	call := func(subject string) func() error {
		return func() error {
			reply, err := caller.Request(subject, wordcountInput, time.Minute)
			if err != nil {
				return err
			}
			return checkWordcount(reply.Data, nil)
		}
	}
	m, err := b.compare(
		contender{name: "bare NATS echo", call: echo},
		contender{name: "wordcount through NATS", call: call("tools.call.wordcount")},
		contender{name: "bare NATS echo, 64 in flight", call: echo, callers: 64},
		contender{name: "wordcount through NATS, 64 in flight", call: call("tools.call.wordcount"), callers: 64},
		contender{name: "the same with no audit trail or metrics", call: call("plain.call.wordcount"), callers: 64},
	)
	if err != nil {
		return err
	}
	b.atMost("median round trip, over the echo's", ratio(m[1].median, m[0].median), 2.5)
	b.atLeast("calls/s with 64 in flight, as a percentage of the echo's", 100*m[3].perSecond/m[2].perSecond, 30)
	b.atLeast("calls/s with audit and metrics, as a percentage of those without", 100*m[3].perSecond/m[4].perSecond, 75)
	return checkTrail(ctx, full)
}

// checkTrail fails if the speed came from leaving a call out of the stream, or its data out of a record.
func checkTrail(ctx context.Context, p *production) error {
	p.endTrail()
	var records uint64
	err := p.stream.Read(ctx, auditstream.Query{}, func(r audit.Record) error {
		if r.Result != nil && string(r.Result.Bytes) == wordcountOutput && r.Review == "approved" {
			records++
		}
		return nil
	})
	if calls := p.metrics.Latency()[manifests.Wasm].Count(); err == nil && records != calls {
		return fmt.Errorf("the audit stream has whole records of %d of %d calls", records, calls)
	} else if err == nil {
		fmt.Printf("  the audit stream has a whole record of each of those %d calls\n", calls)
	}
	return err
}
