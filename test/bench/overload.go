package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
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
	input := []byte(`{"limit":20000}`)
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
	// The flood lasts long enough to fill the queue many times over, and nothing that it measures holds it up.
	lasts := max(6*b.time, time.Duration(1200/capacity*float64(time.Second)))
	total, began := int64(10*capacity*lasts.Seconds()), time.Now()
	var sizes []float64
	var sampling sync.WaitGroup
	sampling.Go(func() {
		for part := time.Duration(1); part <= 6; part++ {
			time.Sleep(time.Until(began.Add(part * lasts / 6)))
			size, _ := residentMiB()
			sizes = append(sizes, size)
		}
	})
	var sent int64
	for ; sent < total; time.Sleep(time.Millisecond) {
		for ; sent < total && float64(sent) < 10*capacity*time.Since(began).Seconds(); sent++ {
			if err := conn.PublishRequest(subject, replies.Subject, input); err != nil {
				return err
			}
		}
	}
	took := time.Since(began).Seconds()
	servedPerSecond := float64(served.Load()) / took
	sampling.Wait()
	for giveUp := time.Now().Add(time.Minute); served.Load()+busy.Load()+other.Load() < sent && time.Now().Before(giveUp); {
		time.Sleep(10 * time.Millisecond)
	}
	fmt.Printf("  capacity %.0f calls/s; sent %d, of which %d were served (%.0f/s) and %d got busy\n",
		capacity, sent, served.Load(), servedPerSecond, busy.Load())
	fmt.Printf("  resident MiB after each sixth: %.0f\n", sizes)
	b.atLeast("the load that was offered, over capacity", float64(sent)/took/capacity, 9)
	b.atLeast("percentage that were served or got busy", 100*float64(served.Load()+busy.Load())/float64(sent), 100)
	b.atMost("memory at the end, over that after the first third", sizes[5]/sizes[1], 1.1)
	return nil
}
