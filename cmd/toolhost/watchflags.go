package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/host/audit"
	"github.com/toolhost/toolhost/internal/auditstream"
	"github.com/toolhost/toolhost/internal/httpaccess"
	"github.com/toolhost/toolhost/internal/metrics"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/web"
)

// watchFlags set up all that watches a worker: its audit trail, metrics, spans, health and page.
type watchFlags struct {
	audit     auditFlags
	traces    traceFlags
	access    accessFlags
	operators []string
	// fallback is where to listen if the user names no address.
	fallback string
}

func (f *watchFlags) register(flags *pflag.FlagSet) {
	f.audit.register(flags)
	f.traces.register(flags)
	f.access.register(flags, "serve the page, /api/v1/trust/, /metrics, /healthz and /readyz at `ADDR`")
	flags.StringSliceVar(&f.operators, "http-operator", nil, "let the tokens of the callers with these `NAMES` see every tool and call, and the metrics")
}

// showByDefault serves the page with no --http.
func (f *watchFlags) showByDefault(flags *pflag.FlagSet) {
	f.fallback = "127.0.0.1:4280"
	flags.Lookup("http").Usage += " (default " + f.fallback + ", or a free port if that is taken; off for none)"
}

// listen returns nil if nothing is to be served.
func (f *watchFlags) listen(logger *slog.Logger) (*httpaccess.Listener, error) {
	a := f.access
	if a.tokens == "" && len(f.operators) > 0 {
		return nil, usageError(errors.New("--http-operator needs --http-tokens; with no tokens, whoever may connect sees all"))
	}
	switch a.address = cmp.Or(a.address, f.fallback, "off"); {
	case a.address != "off":
	case a.tokens+a.cert+a.key != "":
		return nil, usageError(errors.New("--http-tokens, --http-cert and --http-key need an address in --http"))
	default:
		return nil, nil
	}
	l, err := a.listen(logger)
	if err != nil && f.access.address == "" {
		a.address = "127.0.0.1:0"
		return a.listen(logger)
	}
	return l, err
}

// A watch is made before its host, which it then shows, and joins NATS once there is a connection.
type watch struct {
	flags    *watchFlags
	logger   *slog.Logger
	name     string
	metrics  metrics.Collector
	trail    *audit.Trail         // nil if it is off
	listener *httpaccess.Listener // nil if there is no --http
	site     *web.Site

	conn    atomic.Pointer[nats.Conn]
	life    atomic.Pointer[context.Context] // set once calls are taken, and ended when the drain begins
	cleanUp []func()
}

// open makes config's host report to the watch that it returns. Destination tells one fleet's spooled records from another's.
func (f *watchFlags) open(g *globals, config *host.Config, destination string, logger *slog.Logger) (_ *watch, err error) {
	machine, _ := os.Hostname()
	w := &watch{flags: f, logger: logger, name: fmt.Sprintf("%s:%d", machine, os.Getpid())}
	defer func() {
		if err != nil {
			w.close()
		}
	}()
	if w.listener, err = f.listen(logger); err != nil {
		return nil, err
	} else if w.listener != nil {
		w.onClose(func() { _ = w.listener.Close() }) // serving may have closed it
	}
	spans, flush, err := f.traces.open(w.name, logger)
	if err != nil {
		return nil, err
	}
	w.onClose(flush)
	if w.trail, err = f.audit.open(g, w.name, destination, logger); err != nil {
		return nil, err
	} else if w.trail != nil {
		config.Recorder = w.trail
	}
	config.Observe = observeAll(w.metrics.Observe, spans, config.Observe)
	return w, nil
}

type observer = func(host.Request, host.Result, *tiers.Error)

func observeAll(all ...observer) observer {
	if all = slices.DeleteFunc(all, func(o observer) bool { return o == nil }); len(all) == 1 {
		return all[0]
	}
	return func(req host.Request, result host.Result, failure *tiers.Error) {
		for _, observe := range all {
			observe(req, result, failure)
		}
	}
}

// show starts to answer over HTTP, so that health is known while the tools load.
func (w *watch) show(h *host.Host) {
	w.site = web.New(web.Config{
		Host: h, Metrics: &w.metrics, Audit: w.trail, Ready: w.ready, Worker: w.name, Version: version(), Operators: w.flags.operators,
	})
	if w.listener == nil {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := w.listener.Serve(ctx, w.site.Handler(w.listener.Guard)); err != nil {
			w.logger.Error("serving HTTP failed", "error", err)
		}
	})
	w.onClose(func() { stop(); serving.Wait() })
	w.logger.Info("page", "url", w.listener.URL())
}

// join sends the trail to conn's JetStream. Call endTrail after the last call, while conn is open.
func (w *watch) join(conn *nats.Conn, prefix string, withPeers bool) error {
	w.conn.Store(conn)
	if w.trail != nil {
		stream, err := auditstream.New(conn, prefix)
		if err != nil {
			return err
		}
		w.trail.Start(stream)
	}
	if !withPeers {
		return nil
	}
	return w.site.Join(conn, prefix)
}

// serving marks the worker ready until ctx ends.
func (w *watch) serving(ctx context.Context) { w.life.Store(&ctx) }

func (w *watch) ready() error {
	switch life := w.life.Load(); {
	case life == nil:
		return errors.New("loading")
	case (*life).Err() != nil:
		return errors.New("draining")
	case !w.conn.Load().IsConnected():
		return errors.New("disconnected from NATS")
	default:
		return nil
	}
}

func (w *watch) endTrail() {
	if w.trail == nil {
		return
	}
	if err := w.trail.Close(); err != nil {
		w.logger.Error("closing the audit trail failed", "error", err)
	}
	w.trail = nil
}

func (w *watch) onClose(f func()) { w.cleanUp = append(w.cleanUp, f) }

func (w *watch) close() {
	w.endTrail()
	for _, f := range slices.Backward(w.cleanUp) {
		f()
	}
}
