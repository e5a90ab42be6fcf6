package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/toolhost/toolhost/host"
)

const (
	// warmAtOnce leaves a host some of its loads for calls.
	warmAtOnce = 3
	// maxEager is how many tools that replace none may be waiting to warm. Past it, they load at their first call.
	maxEager = 32
)

// FollowConfig sets up a [Follower]. Only Cache is required.
type FollowConfig struct {
	// Cache is a folder for fetched code. Workers of one user may share it.
	Cache string
	// Logger hears of each change, and of what cannot be served. Nil discards.
	Logger *slog.Logger
}

// A Follower keeps a host serving what is published. While the registry is out of reach, the host serves what it has.
type Follower struct {
	host   *host.Host
	cache  cache
	logger *slog.Logger
	id     string

	stop     context.CancelFunc
	running  sync.WaitGroup
	asked    *nats.Subscription
	warming  chan struct{}
	warmed   chan *attempt
	settled  chan struct{} // closed once the first state of the registry is served
	standing standing

	// These are the loop's own.
	slots    map[string]*slot
	revoked  map[string]bool // by key; it only grows
	attempts int
}

// Follow has h serve the published tools, and returns once it does. If they are few, they are loaded by then.
// The context bounds Follow alone.
func (r *Registry) Follow(ctx context.Context, h *host.Host, config FollowConfig) (*Follower, error) {
	if config.Cache == "" {
		return nil, errors.New("registry: FollowConfig.Cache is empty")
	}
	f := &Follower{
		host: h, cache: cache{dir: config.Cache, code: &r.code, reader: h.Reader()},
		logger: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)), id: nuid.Next(),
		warming: make(chan struct{}, warmAtOnce), warmed: make(chan *attempt), settled: make(chan struct{}),
		slots: map[string]*slot{}, revoked: map[string]bool{},
	}
	var err error
	if f.asked, err = r.conn.Subscribe(statusSubject(r.prefix), f.answer); err != nil {
		return nil, err
	}
	var life context.Context
	life, f.stop = context.WithCancel(context.WithoutCancel(ctx))
	updates, heard := make(chan update), make(chan struct{})
	f.running.Go(func() { r.watch(life, updates, f.logger) })
	f.running.Go(func() { f.loop(life, updates, heard) })

	select {
	case <-heard:
	case <-ctx.Done():
	case <-time.After(2 * electedWithin):
		f.Stop()
		return nil, fmt.Errorf("the registry could not be read; check that this user may watch the bucket %s", r.records.Bucket())
	}
	select {
	case <-f.settled:
		return f, nil
	case <-ctx.Done():
		f.Stop()
		return nil, ctx.Err()
	}
}

// Stop leaves the host serving what it has.
func (f *Follower) Stop() {
	_ = f.asked.Unsubscribe() // it fails only if the connection has closed
	f.stop()
	f.running.Wait()
}

func (f *Follower) loop(ctx context.Context, updates <-chan update, heard chan<- struct{}) {
	retries, pruning := time.NewTicker(firstRetry), time.NewTimer(time.Minute)
	defer retries.Stop()
	defer pruning.Stop()
	hear, settle := sync.OnceFunc(func() { close(heard) }), sync.OnceFunc(func() { close(f.settled) })
	for started := false; ; {
		s := &step{Follower: f, ctx: ctx}
		select {
		case u := <-updates:
			started = true
			hear()
			s.apply(u)
		case a := <-f.warmed:
			s.conclude(a)
		case <-retries.C:
			s.retry()
		case <-pruning.C:
			pruning.Reset(time.Hour)
			keep := f.entriesInUse()
			f.running.Go(func() { f.cache.prune(keep) })
		case <-ctx.Done():
			return
		}
		if s.commit(); started && f.attempts == 0 {
			settle()
		}
	}
}

func (f *Follower) entriesInUse() map[string]bool {
	keep := map[string]bool{}
	for _, s := range f.slots {
		for _, r := range []*release{s.wanted, s.serving} {
			if r != nil {
				keep[r.entry] = true
			}
		}
	}
	return keep
}
