package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/worker"
	"github.com/toolhost/toolhost/worker/client"
)

// benchJobs sets what a call can ask for beside a plain request. One server, in this process, stores it all on disk.
func benchJobs(ctx context.Context, b *bench) error {
	s, stopServer, err := startServer()
	if err != nil {
		return err
	}
	defer stopServer()
	var conns [2]*nats.Conn
	for i := range conns {
		if conns[i], err = nats.Connect(s.ClientURL()); err != nil {
			return err
		}
		defer conns[i].Close()
	}
	p, err := openProduction(ctx, wordcountDir, "", conns[0])
	defer p.close()
	if err != nil {
		return err
	}
	w, err := worker.Start(conns[0], p.Host, worker.Config{})
	if err != nil {
		return err
	}
	defer w.Drain(ctx) //nolint:errcheck // every call has been answered
	c, err := client.New(conns[1], client.Config{})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()

	request := func() error {
		reply, err := conns[1].Request("tools.call.wordcount", wordcountInput, time.Minute)
		if err != nil {
			return err
		}
		return checkWordcount(reply.Data, nil)
	}
	call := func(key func() string) func() error {
		return func() error {
			result, err := c.Call(ctx, client.Request{Tool: "wordcount", Input: wordcountInput, IdempotencyKey: key()})
			return checkWordcount(result.Output, err)
		}
	}
	job := func() error {
		job, err := c.Submit(ctx, client.Request{Tool: "wordcount", Input: wordcountInput})
		if err != nil {
			return err
		}
		result, err := c.Fetch(ctx, job.ID)
		return checkWordcount(result.Output, err)
	}
	file := bytes.Repeat([]byte("12345678"), 1<<20)
	store := func() error {
		ref, err := c.Put(ctx, file)
		if err != nil {
			return err
		}
		if got, err := c.Get(ctx, ref); err != nil || !bytes.Equal(got, file) {
			return errors.Join(errors.New("the file came back wrong"), err)
		}
		return c.Delete(ctx, ref)
	}
	m, err := b.compare(
		contender{name: "a plain request", call: request},
		contender{name: "the Go client, with a deadline and cancellation", call: call(func() string { return "" })},
		contender{name: "with a new idempotency key", call: call(rand.Text)},
		contender{name: "with a repeated key", call: call(func() string { return "same" })},
		contender{name: "a job, submitted and fetched", call: job},
		contender{name: "jobs, 64 in flight", call: job, callers: 64},
		contender{name: "8 MiB put, got and deleted", call: store},
	)
	if err == nil {
		fmt.Printf("  over a plain request's median: the Go client %.2f, a new key %.1f, a job %.1f; the object store moves %.0f MiB/s\n",
			ratio(m[1].median, m[0].median), ratio(m[2].median, m[0].median), ratio(m[4].median, m[0].median), 16/m[6].median.Seconds())
	}
	return err
}
