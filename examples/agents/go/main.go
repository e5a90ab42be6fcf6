// This is the part of an agent that uses tools: it lists them for its model,
// runs the call that the model chose, and has an answer for the model either way.
//
//	toolhost dev examples &
//	go run ./examples/agents/go wordcount '{"text":"to be or not to be"}'
//
// NATS_URL names the server, and TOOLHOST_CALLER the caller.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/worker/client"
)

// allowance is for a queue and a cold start, beyond the tool's own timeout.
const allowance = time.Minute

func main() {
	if err := run(os.Args[1:]); err != nil {
		// The message of a failed call is written for the model, which can often mend its call from it.
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) > 2 {
		return errors.New("usage: agent [TOOL [INPUT]]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt) // Ctrl-C stops the tool too
	defer stop()
	caller, inbox := os.Getenv("TOOLHOST_CALLER"), "_INBOX"
	if caller != "" {
		inbox += "_" + caller
	}
	conn, err := nats.Connect(cmp.Or(os.Getenv("NATS_URL"), nats.DefaultURL), nats.CustomInboxPrefix(inbox))
	if err != nil {
		return err
	}
	defer conn.Close()
	fleet, err := client.New(conn, client.Config{Caller: caller})
	if err != nil {
		return err
	}

	// A model is given each tool's Name, Description and InputSchema.
	listing, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	tools, err := fleet.List(listing)
	if err != nil {
		return err
	}
	timeouts := map[string]time.Duration{}
	for _, t := range tools {
		timeouts[t.Name] = time.Duration(t.TimeoutMillis) * time.Millisecond
		if len(args) == 0 {
			fmt.Printf("%s (%s): %s\n", t.Name, t.Tier, t.Description)
		}
	}
	if len(args) == 0 {
		return nil
	}

	// It answers with a name and its arguments, for which the command line stands in here.
	request := client.Request{Tool: args[0]}
	if len(args) == 2 {
		request.Input = []byte(args[1])
	}
	calling, cancel := context.WithTimeout(ctx, timeouts[request.Tool]+allowance)
	defer cancel()
	result, err := fleet.Call(calling, request)
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "ran in", result.Tier)
	fmt.Printf("%s\n", result.Output)
	return nil
}
