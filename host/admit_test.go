package host_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// start makes a call in the background, and returns once it has ended or is blocked.
func start(ctx context.Context, h *host.Host, req host.Request) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := h.Call(ctx, req)
		done <- err
	}()
	synctest.Wait()
	return done
}

// full returns a host whose Wasm tier has one slot, which a call holds.
func full(t *testing.T, capacity host.Capacity) (*host.Host, *faketier.Hold) {
	hold := faketier.NewHold()
	capacity.Running = 1
	config := on(&faketier.Tier{OnRun: hold.Run}, &faketier.Tier{At: manifests.GVisor})
	config.TierCapacity = map[manifests.Tier]host.Capacity{manifests.Wasm: capacity}
	h := serve(t, config, "name: slow", "name: quick")
	start(t.Context(), h, host.Request{Tool: "slow"})
	return h, hold
}

var quick = host.Request{Tool: "quick"}

func TestLongCallHoldsUpNoOther(t *testing.T) {
	hold := faketier.NewHold()
	h := serve(t, on(&faketier.Tier{OnRun: hold.Run}), "name: slow", "name: quick")
	go h.Call(t.Context(), host.Request{Tool: "slow"}) //nolint:errcheck // cancelled when the test ends
	<-hold.Started
	if _, err := h.Call(t.Context(), quick); err != nil {
		t.Error(err)
	}
}

func TestQueueIsBoundedAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, hold := full(t, host.Capacity{Queued: 2, QueuedBytes: 100})
		large := host.Request{Tool: "slow", Input: []byte(`"` + strings.Repeat("x", 60) + `"`)}
		first := start(t.Context(), h, large)
		wantError(t, <-start(t.Context(), h, large), tiers.Busy, "queue is full")
		second := start(t.Context(), h, quick)
		err := <-start(t.Context(), h, quick)
		if wantError(t, err, tiers.Busy); !tiers.AsError(err).Retryable {
			t.Error("busy is not retryable")
		}
		if _, err := h.Call(t.Context(), host.Request{Tool: "quick", MinTier: manifests.GVisor}); err != nil {
			t.Errorf("a full tier held up another: %v", err)
		}

		hold.Release <- struct{}{}
		if synctest.Wait(); len(second) > 0 {
			t.Error("the second call overtook the first")
		}
		close(hold.Release)
		if err := errors.Join(<-first, <-second); err != nil {
			t.Error(err)
		}
	})
}

func TestWaitEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := full(t, host.Capacity{Queued: 1, Wait: time.Minute})
		began := time.Now()
		_, err := h.Call(t.Context(), host.Request{Tool: "quick", Deadline: began.Add(time.Second)})
		if wantError(t, err, tiers.Timeout, "did not run"); time.Since(began) != time.Second {
			t.Errorf("waited %v", time.Since(began))
		}

		ctx, cancel := context.WithCancel(t.Context())
		cancelled := start(ctx, h, quick)
		cancel()
		wantError(t, <-cancelled, tiers.Cancelled)

		_, err = h.Call(t.Context(), quick)
		wantError(t, err, tiers.Busy, "no free slot for 1m")
	})
}

func hasRoom(h *host.Host, tool string, minTier manifests.Tier) bool {
	offer, refusal := h.Offer(tool, "", minTier)
	return refusal == nil && offer.Free > 0
}

func TestDivert(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, hold := full(t, host.Capacity{})
		if hasRoom(h, "quick", 0) || !hasRoom(h, "quick", manifests.GVisor) {
			t.Error("want room in gvisor alone")
		}
		_, err := h.Call(t.Context(), host.Request{Tool: "quick", Divert: func(context.Context, string, string, manifests.Tier) string { return "there" }})
		if diverted, ok := errors.AsType[*host.Diverted](err); !ok || diverted.To != "there" {
			t.Errorf("got %v", err)
		}

		// An offer that comes after the call has started changes nothing.
		done := start(t.Context(), h, host.Request{Tool: "slow", Divert: func(ctx context.Context, _, _ string, _ manifests.Tier) string {
			<-ctx.Done()
			return "too late"
		}})
		time.Sleep(time.Second)
		close(hold.Release)
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
}

func TestCloseWaitsForCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, hold := full(t, host.Capacity{})
		queued := start(t.Context(), h, quick)
		closed := make(chan error, 1)
		go func() { closed <- h.Close() }()
		if synctest.Wait(); len(closed) > 0 {
			t.Fatal("Close returned during a call")
		}
		wantError(t, <-start(t.Context(), h, quick), tiers.Busy, "shutting down")
		close(hold.Release)
		if err := errors.Join(<-queued, <-closed); err != nil {
			t.Error(err)
		}
	})
}

func TestSlotsAreNeitherExceededNorLost(t *testing.T) {
	const slots = 3
	var running atomic.Int64
	hold := faketier.NewHold()
	config := on(&faketier.Tier{OnRun: func(ctx context.Context, tool *manifests.Tool, call tiers.Call) (tiers.Result, error) {
		defer running.Add(-1)
		if n := running.Add(1); n > slots {
			t.Errorf("%d calls at once", n)
		}
		runtime.Gosched()
		return hold.Run(ctx, tool, call)
	}})
	config.Capacity = host.Capacity{Running: slots, Queued: 4}
	h := serve(t, config, "name: slow", "name: quick")
	var callers sync.WaitGroup
	for seed := range uint64(16) {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 500 {
				deadline := time.Now().Add(time.Duration(random.IntN(100)) * time.Microsecond)
				if _, err := h.Call(t.Context(), host.Request{Tool: "quick", Deadline: deadline}); err != nil && !tiers.AsError(err).Retryable {
					t.Error(err)
				}
			}
		})
	}
	callers.Wait()
	for range slots {
		if !hasRoom(h, "slow", 0) {
			t.Fatal("a slot was lost")
		}
		go h.Call(t.Context(), host.Request{Tool: "slow"}) //nolint:errcheck // cancelled when the test ends
		<-hold.Started
	}
}
