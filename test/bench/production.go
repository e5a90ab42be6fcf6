package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/host/audit"
	"github.com/toolhost/toolhost/internal/auditstream"
	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/metrics"
	"github.com/toolhost/toolhost/internal/natsserver"
	"github.com/toolhost/toolhost/internal/review"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/wasm"
)

// A production is a host set up as toolhost serve does it: its tool is approved
// in a lock file, it keeps metrics, and it records every call in JetStream.
type production struct {
	*host.Host
	metrics metrics.Collector
	trail   *audit.Trail
	stream  *auditstream.Stream

	tier    tiers.Tier
	scratch string
}

// openProduction leaves out the audit trail and the metrics if conn is nil. Close it even if it fails.
func openProduction(ctx context.Context, dir, engine string, conn *nats.Conn) (p *production, err error) {
	p = &production{}
	if _, err := buildTool(ctx, dir); err != nil {
		return p, err
	}
	if p.scratch, err = os.MkdirTemp("", "toolhost-bench-"); err != nil {
		return p, err
	}
	config := host.Config{Lock: filepath.Join(p.scratch, "tools.lock")}
	if err := approve(ctx, dir, config.Lock); err != nil {
		return p, err
	}
	if conn != nil {
		if p.stream, err = auditstream.New(conn, ""); err != nil {
			return p, err
		}
		if p.trail, err = audit.Open(audit.Config{Worker: "bench", Spool: p.scratch, Logger: slog.Default()}); err != nil {
			return p, err
		}
		p.trail.Start(p.stream)
		config.Recorder, config.Observe = p.trail, p.metrics.Observe
	}
	tier, err := wasm.New(wasm.Config{Engine: engine})
	if err != nil {
		return p, err
	}
	p.tier, config.Tiers = tier, []tiers.Tier{tier}
	if p.Host, err = host.New(config); err != nil {
		return p, err
	}
	return p, p.Load(ctx, dir)
}

func approve(ctx context.Context, dir, lockPath string) error {
	survey, err := review.Read(dir, manifests.Reader{})
	if err != nil {
		return err
	}
	return lockfile.Update(ctx, lockPath, func(lock lockfile.Lock) error {
		_, err := review.Approve(lock, survey, review.Decision{By: "bench", Now: time.Now()})
		return err
	})
}

// endTrail returns once the stream has every record that it will get. The trail logs any that it loses.
func (p *production) endTrail() {
	if p.trail != nil {
		_ = p.trail.Close()
		p.trail = nil
	}
}

func (p *production) close() {
	if p.Host != nil {
		_ = p.Close()
	}
	if p.tier != nil {
		_ = p.tier.Close()
	}
	p.endTrail()
	_ = os.RemoveAll(p.scratch)
}

// startServer runs NATS with JetStream in this process.
func startServer() (s *server.Server, stop func(), err error) {
	store, err := os.MkdirTemp("", "toolhost-bench-")
	if err != nil {
		return nil, nil, err
	}
	if s, err = natsserver.Start(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, StoreDir: store}, slog.New(slog.DiscardHandler)); err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(store))
	}
	return s, func() { natsserver.Stop(s); _ = os.RemoveAll(store) }, nil
}
