package host_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

func serveCallers(t *testing.T, policy string) (*host.Host, *faketier.Hold) {
	hold := faketier.NewHold()
	config := on(&faketier.Tier{OnRun: hold.Run})
	config.Policy = policy
	return serve(t, config, "name: quick", "name: slow", "name: payroll"), hold
}

func callAs(t *testing.T, h *host.Host, caller, tool string) error {
	_, err := h.Call(t.Context(), host.Request{Tool: tool, Caller: caller})
	return err
}

func TestWhoMayCallAndList(t *testing.T) {
	h, _ := serveCallers(t, writePolicy(t, `callers: {alice: {tools: ["q*"]}, browser: {tools: [], list: "*"}, quiet: {list: []}}`))
	for caller, want := range map[string]struct {
		listed int
		calls  bool
	}{"alice": {1, true}, "browser": {3, false}, "quiet": {0, true}, "eve": {0, false}, "": {0, false}} {
		list, _ := h.ListFor(caller)
		if err := callAs(t, h, caller, "quick"); len(list) != want.listed || (err == nil) != want.calls || (h.Permit(caller, "quick") == nil) != want.calls {
			t.Errorf("%q lists %d tools, and its call got %v", caller, len(list), err)
		}
	}
	wantError(t, callAs(t, h, "alice", "payroll"), tiers.Denied, "does not let")
	wantError(t, callAs(t, h, "alice", "absent"), tiers.Denied, "does not let")
	wantError(t, callAs(t, h, "alice", "quik"), tiers.UnknownTool, "did you mean")
	wantError(t, callAs(t, h, "quiet", "payrol"), tiers.UnknownTool, "list the tools")
}

func TestRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := writePolicy(t, `callers: {"*": {rate: 10/s, burst: 3}}`)
		h, _ := serveCallers(t, policy)
		want := func(caller string, count int) {
			t.Helper()
			for range count {
				if err := callAs(t, h, caller, "quick"); err != nil {
					t.Fatal(err)
				}
			}
			wantError(t, callAs(t, h, caller, "quick"), tiers.Busy, "over its rate")
		}
		want("alice", 3)
		want("bob", 3)
		time.Sleep(200 * time.Millisecond)
		want("alice", 2)
		if _, err := h.Call(t.Context(), host.Request{Tool: "quick", Caller: "alice", Charged: true}); err != nil || h.Charge("alice") == nil {
			t.Errorf("a call that was paid for got %v", err)
		}
		time.Sleep(time.Hour)
		want("alice", 3)

		// A reload forgives nothing.
		writeFile(t, policy, `callers: {"*": {rate: 1/h, burst: 4}}`)
		if err := h.Reload(t.Context()); err != nil {
			t.Fatal(err)
		}
		want("alice", 1)
	})
}

func TestConcurrency(t *testing.T) {
	h, hold := serveCallers(t, writePolicy(t, "callers: {alice: {concurrency: 2}, bob: {}}"))
	ends := make(chan error, 2)
	for range 2 {
		go func() { ends <- callAs(t, h, "alice", "slow") }()
		<-hold.Started
	}
	wantError(t, callAs(t, h, "alice", "quick"), tiers.Busy, "concurrency limit of 2")
	_, err := h.Call(t.Context(), host.Request{Tool: "quick", Caller: "alice", MayDecline: true})
	if declined, ok := errors.AsType[*host.Declined](err); !ok || !declined.Limited {
		t.Errorf("got %v", err)
	}
	err = callAs(t, h, "bob", "quick")
	close(hold.Release)
	if err := errors.Join(err, <-ends, <-ends); err != nil {
		t.Error(err)
	}
	for range 3 { // a failed call gives its place back too
		wantError(t, callAs(t, h, "alice", "absent"), tiers.UnknownTool)
	}
}

func TestOnlyACallThatDidNotRunIsDeclined(t *testing.T) {
	records := 0
	config := on(&faketier.Tier{OnRun: func(context.Context, *manifests.Tool, tiers.Call) (tiers.Result, error) {
		return tiers.Result{}, tiers.Errorf(tiers.TierUnavailable, "so a hostile sandbox might say")
	}})
	config.Observe = func(host.Request, host.Result, *tiers.Error) { records++ }
	h := serve(t, config, "name: a")
	for _, c := range []struct {
		req      host.Request
		declined bool
	}{
		{host.Request{Tool: "b"}, true}, {host.Request{Tool: "a", Version: "9"}, true}, {host.Request{Tool: "a", MinTier: manifests.GVisor}, true},
		{host.Request{Tool: "a", Input: []byte("{")}, false}, {host.Request{Tool: "a"}, false},
	} {
		records, c.req.MayDecline = 0, true
		_, err := h.Call(t.Context(), c.req)
		if _, declined := errors.AsType[*host.Declined](err); declined != c.declined || (records == 0) != declined {
			t.Errorf("%+v: got %v, and %d records", c.req, err, records)
		}
	}
}
