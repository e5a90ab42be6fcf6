//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers/gvisor"
	"github.com/toolhost/toolhost/tiers/remote"
	"github.com/toolhost/toolhost/tiers/remote/server"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// serveIfDriver makes this program the driver process, if it was launched as that.
func serveIfDriver() {
	if !server.Launched() {
		return
	}
	s := server.New(server.Config{Open: func(ctx context.Context, _ manifests.Tier) (*sandbox.Tier, error) {
		server.MakeRoomBesideParent()
		return gvisor.New(ctx, gvisor.Config{RunDir: os.Args[1]})
	}})
	s.ServeParent()
	_ = s.Close()
	os.Exit(0)
}

func benchDriver(ctx context.Context, b *bench) error {
	if err := installtest.Check(); err != nil {
		return skipped(err.Error())
	}
	wordcount, python, err := gvisorJobs(ctx)
	if err != nil {
		return err
	}
	return errors.Join(benchThroughDriver(ctx, b, wordcount), benchThroughDriver(ctx, b, python))
}

// benchThroughDriver times single warm calls in turns. Between them it lets the refill and teardown finish.
func benchThroughDriver(ctx context.Context, b *bench, j job) error {
	pool := sandbox.PoolConfig{Min: 1, Max: 1}
	direct, err := loadSandboxed(ctx, j.tool, pool)
	if err != nil {
		return err
	}
	defer direct.close()
	through := new(sandboxed)
	if through.dir, err = os.MkdirTemp("/var/tmp", "bench"); err != nil {
		return err
	}
	defer os.RemoveAll(through.dir)
	client, err := remote.Launch(ctx, []string{through.dir})
	if err != nil {
		return err
	}
	defer client.Close()
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	if through.tier, err = client.Tier(ctx, manifests.GVisor, cache+"/toolhost/sandboxes", sandbox.Config{Pool: pool}); err != nil {
		return err
	}
	defer through.tier.Close()
	if through.Runner, err = through.tier.Load(ctx, j.tool); err != nil {
		return err
	}
	defer through.Close()

	var times [2][]time.Duration
	for round := range max(rounds, int(b.time/(75*time.Millisecond))) + 1 {
		for i, s := range []*sandboxed{direct, through} {
			if err := errors.Join(direct.settle(1), through.settle(1)); err != nil {
				return err
			}
			start := time.Now()
			if err := j.on(ctx, s)(); err != nil {
				return err
			}
			if round > 0 {
				times[i] = append(times[i], time.Since(start))
			}
		}
	}
	for i, name := range []string{"driver in the worker", "driver process"} {
		fmt.Printf("  %-52s median %9.2f ms   best %7.2f ms\n", j.tool.Name+", warm, "+name, micros(quantile(times[i], 0.5))/1000, micros(quantile(times[i], 0))/1000)
	}
	b.atMost(j.tool.Name+": a warm call through the driver process, over one without", ratio(quantile(times[1], 0.5), quantile(times[0], 0.5)), 1.2)
	return nil
}
