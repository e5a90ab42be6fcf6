package worker_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
)

func TestCancellingFreesTheSlot(t *testing.T) {
	hold := faketier.NewHold()
	config := running(hold.Run)
	config.Capacity.Running = 1
	c := newClient(t, serve(t, nil, config), client.Config{Caller: "alice"})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-hold.Started
		cancel()
	}()
	if _, err := c.Call(ctx, client.Request{Tool: "slow"}); !errors.Is(err, tiers.Cancelled) {
		t.Errorf("got %v", err)
	}
	ctx, cancel = context.WithTimeout(t.Context(), patience)
	defer cancel()
	if _, err := c.Call(ctx, client.Request{Tool: "quick"}); err != nil {
		t.Errorf("the only slot is not free: %v", err)
	}
}

func TestOnlyItsCallerCancelsACall(t *testing.T) {
	hold := faketier.NewHold()
	conn := serve(t, nil, running(hold.Run))
	cancel := func(subject string) {
		if err := conn.Publish(subject, nil); err != nil {
			t.Error(err)
		}
	}
	named := func(id string) nats.Header { return nats.Header{"Toolhost-Request-Id": {id}} }

	// Cancellations are read in order, so once the last has had its effect, the others have too.
	go func() {
		<-hold.Started
		cancel("tools.cancel.a.bob")
		cancel("tools.cancel.a")
		cancel("tools.cancel.early.alice")
		wantFailure(t, request(t, conn, "tools.call.slow.alice", "", named("early")), 499, "cancelled", "")
		close(hold.Release)
	}()
	if reply := request(t, conn, "tools.call.slow.alice", "1", named("a")); string(reply.Data) != "1" {
		t.Errorf("got %s", reply.Data)
	}
	wantFailure(t, request(t, conn, "tools.call.quick.alice", "", named("early")), 499, "cancelled", "did not run")
	wantFailure(t, request(t, conn, "tools.call.quick.alice", "", named("a.bob")), 400, "invalid_input", "no dots")
}

func TestEventsArriveLiveAndInOrder(t *testing.T) {
	const lines, reports = 100, 100_000
	seen := make(chan struct{})
	c := newClient(t, serve(t, nil, running(func(ctx context.Context, _ *manifests.Tool, call tiers.Call) (tiers.Result, error) {
		for i := range lines {
			call.Watch(tiers.Event{Log: fmt.Sprint(i)})
		}
		select {
		case <-seen:
		case <-ctx.Done():
		}
		for i := range reports {
			call.Watch(tiers.Event{Progress: &tiers.Progress{Done: float64(i + 1)}})
		}
		return tiers.Result{Output: []byte("1")}, nil
	})), client.Config{})
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var events []tiers.Event
	_, err := c.Call(ctx, client.Request{Tool: "quick", Watch: func(e tiers.Event) {
		if events = append(events, e); len(events) == lines {
			close(seen)
		}
	}})
	if err != nil || len(events) <= lines || len(events) > lines+1000 || events[len(events)-1].Progress.Done != reports {
		t.Fatalf("got %d events, %v", len(events), err)
	}
	for i, e := range events[:lines] {
		if e.Log != fmt.Sprint(i) {
			t.Fatalf("event %d is %+v", i, e)
		}
	}
}
