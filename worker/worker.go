// Package worker serves a [host.Host] over NATS, as the service "toolhost".
// docs/protocol.md describes its subjects, headers and errors.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/wire"
)

const (
	queueGroup   = "toolhost"
	flushTimeout = 10 * time.Second
)

// Config sets up a [Worker]. The zero value works.
type Config struct {
	// Prefix starts every subject. Empty means "tools".
	Prefix string
	// NoHandover keeps calls from moving to another worker that has the tool, the tier or room.
	// Set it if the connection may not publish to <Prefix>.peer.>.
	NoHandover bool
	// Logger gets the replies that could not be sent. Nil discards them.
	Logger *slog.Logger
	Stores StoreConfig
}

// A Worker answers requests until it is drained.
//
// It does not use nats.go's micro.Service, which runs one handler at a time
// and cannot count a call that is answered on another goroutine.
type Worker struct {
	conn   *nats.Conn
	host   *host.Host
	prefix string
	logger *slog.Logger
	id     string

	started       time.Time
	endpoints     []*endpoint
	subscriptions []*nats.Subscription
	handover      *handover // nil if switched off
	stores

	// Past either of these, requests that no handler has reached yet are answered busy.
	maxBacklog      int
	maxBacklogBytes int
	handlers        sync.WaitGroup

	lists    atomic.Int64 // being made
	listing  sync.Mutex
	warnedAt atomic.Int64 // in Unix seconds

	calls       context.Context
	cancelCalls context.CancelFunc
	drained     sync.Once
}

// Start serves h on conn, and returns once the server knows of it. Both stay
// the caller's to close, after [Worker.Drain]. To outlast a server's absence,
// conn needs nats.MaxReconnects(-1).
func Start(conn *nats.Conn, h *host.Host, config Config) (*Worker, error) {
	prefix, err := wire.Prefix(config.Prefix)
	if err != nil {
		return nil, err
	}
	w := &Worker{
		conn: conn, host: h, prefix: prefix,
		logger:  cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		id:      nuid.Next(),
		started: time.Now().UTC(),
	}
	queued, queuedBytes := h.QueueSize()
	w.maxBacklog, w.maxBacklogBytes = max(queued, minBacklog), int(min(max(queuedBytes, minBacklogBytes), math.MaxInt/8))
	w.calls, w.cancelCalls = context.WithCancel(context.Background())
	w.endpoints = []*endpoint{
		{name: "call", subject: prefix + ".call.>", group: queueGroup, handle: (*handler).call, caller: w.callCaller},
		{name: "list", subject: prefix + ".list", group: queueGroup, handle: (*handler).list, caller: w.listCaller},
		{name: "list-as-caller", subject: prefix + ".list.*", group: queueGroup, handle: (*handler).list, caller: w.listCaller},
	}
	if !config.NoHandover {
		w.handover = newHandover(w)
		w.endpoints = append(w.endpoints,
			&endpoint{name: "handover", subject: w.handover.inbox(w.id) + ">", handle: (*handler).handedOver},
			&endpoint{name: "list-for-peer", subject: w.handover.root + "list." + w.id + ".*", handle: (*handler).listForPeer})
	}
	if err = w.hearCalls(); err == nil {
		err = w.openStores(config)
	}
	if err != nil {
		w.cancelCalls()
		_ = w.endpoints[0].subscription.Unsubscribe() // it may be nil
		return nil, err
	}
	if err := w.subscribe(); err != nil {
		_ = w.Drain(context.Background())
		return nil, fmt.Errorf("subscribing to %s.>: %w", prefix, err)
	}
	return w, nil
}

// hearCalls fails if the server refuses, as a worker that hears no calls must not seem well.
// It comes before all else: the refusal arrives afterwards, and any later one would hide it.
func (w *Worker) hearCalls() error {
	calls := w.endpoints[0]
	err := w.listen(calls)
	if err == nil {
		err = w.conn.FlushTimeout(flushTimeout)
	}
	if last := w.conn.LastError(); errors.Is(last, nats.ErrPermissionViolation) && strings.Contains(last.Error(), calls.subject) {
		err = last
	}
	if err != nil {
		return fmt.Errorf("subscribing to %s: %w", calls.subject, err)
	}
	return nil
}

func (w *Worker) subscribe() error {
	for _, e := range w.endpoints {
		if e.subscription == nil {
			if err := w.listen(e); err != nil {
				return err
			}
		}
		w.addHandler(e)
	}
	if w.handover != nil {
		if err := w.handover.join(); err != nil {
			return err
		}
	}
	if err := w.answerDiscovery(); err != nil {
		return err
	}
	return w.conn.FlushTimeout(flushTimeout)
}

func (w *Worker) keep(s *nats.Subscription, err error) error {
	if err == nil {
		w.subscriptions = append(w.subscriptions, s)
	}
	return err
}

// Drain stops taking requests, answers all that have arrived, and returns once
// the server has the replies. If ctx ends first, the calls that are left are
// cancelled, and answered so.
func (w *Worker) Drain(ctx context.Context) (err error) {
	w.drained.Do(func() {
		defer w.cancelCalls()
		defer context.AfterFunc(ctx, w.cancelCalls)()
		if w.handover != nil {
			defer w.handover.close() // the calls that are left may yet need another worker
			w.handover.withdraw()
		}
		w.jobs.Stop()
		w.unsubscribe()
		w.handlers.Wait()
		w.closeStores()
		if err = nats.ErrDisconnected; w.conn.IsConnected() {
			err = w.conn.FlushTimeout(flushTimeout)
		}
		if err != nil {
			err = fmt.Errorf("the NATS server may not have the last replies: %w", err)
		}
	})
	return err
}

// unsubscribe returns once no more requests can arrive, having lost none that the server had sent.
func (w *Worker) unsubscribe() {
	// These fail only if the subscription or the connection is closing already.
	for _, s := range w.subscriptions {
		if s.Type() == nats.SyncSubscription {
			_ = s.Drain()
		} else {
			_ = s.Unsubscribe()
		}
	}
	for _, s := range w.subscriptions {
		for s.IsValid() {
			if !w.conn.IsConnected() {
				_ = s.Unsubscribe()
			}
			time.Sleep(time.Millisecond)
		}
	}
}
