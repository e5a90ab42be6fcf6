package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/worker"
)

// benchOverload measures what a worker can serve of a tool that keeps a core busy, and then sends ten times that, whatever comes back.
func benchOverload(ctx context.Context, b *bench) error {
	if _, err := residentMiB(); err != nil {
		return skipped("it needs Linux's /proc")
	}
	conn, stop, err := connectToOwnServer()
	if err != nil {
		return err
	}
	defer stop()
	serving, err := nats.Connect(conn.ConnectedUrl())
	if err != nil {
		return err
	}
	defer serving.Close()
	p, err := openProduction(ctx, "test/bench/testdata/primes", "", serving)
	defer p.close()
	if err != nil {
		return err
	}
	w, err := worker.Start(serving, p.Host, worker.Config{})
	if err != nil {
		return err
	}
	defer w.Drain(ctx) //nolint:errcheck // every call has been answered

	const subject = "tools.call.primes"
	input := []byte(`{"limit":50000}`)
	_, capacity, err := contender{callers: 16, call: func() error {
		reply, err := conn.Request(subject, input, time.Minute)
		if err == nil && reply.Header.Get("Nats-Service-Error") != "" {
			err = errors.New(string(reply.Data))
		}
		return err
	}}.runFor(b.time)
	if err != nil {
		return err
	}

	var served, busy, other atomic.Int64
	replies, err := conn.Subscribe(conn.NewInbox(), func(reply *nats.Msg) {
		switch reply.Header.Get("Nats-Service-Error-Code") {
		case "":
			served.Add(1)
		case "429":
			busy.Add(1)
		default:
			other.Add(1)
		}
	})
	if err != nil {
		return err
	}
	var sent int64
	var sizes []float64
	began := time.Now()
	for part := time.Duration(1); part <= 6; part++ {
		for ; time.Since(began) < part*b.time; time.Sleep(time.Millisecond) {
			for ; float64(sent) < 10*capacity*time.Since(began).Seconds(); sent++ {
				if err := conn.PublishRequest(subject, replies.Subject, input); err != nil {
					return err
				}
			}
		}
		size, _ := residentMiB()
		sizes = append(sizes, size)
	}
	servedPerSecond := float64(served.Load()) / time.Since(began).Seconds()
	for giveUp := time.Now().Add(time.Minute); served.Load()+busy.Load()+other.Load() < sent && time.Now().Before(giveUp); {
		time.Sleep(10 * time.Millisecond)
	}
	fmt.Printf("  capacity %.0f calls/s; sent %d at ten times that, of which %d were served (%.0f/s) and %d got busy\n",
		capacity, sent, served.Load(), servedPerSecond, busy.Load())
	fmt.Printf("  resident MiB after each sixth: %.0f\n", sizes)
	b.atLeast("percentage that were served or got busy", 100*float64(served.Load()+busy.Load())/float64(sent), 100)
	b.atMost("memory at the end, over that after the first third", sizes[5]/sizes[1], 1.1)
	return nil
}
