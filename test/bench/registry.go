package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/review"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/wasm"
	"github.com/toolhost/toolhost/worker"
	"github.com/toolhost/toolhost/worker/client"
	"github.com/toolhost/toolhost/worker/registry"
)

const (
	manyTools  = 1000
	toolMemory = 256 << 20
)

// benchRegistry publishes wordcount under 1,000 names, each with a signed approval. They
// share one module, so it is compiled once; each is still fetched, verified and loaded by itself.
func benchRegistry(ctx context.Context, b *bench) error {
	if _, err := residentMiB(); err != nil {
		return skipped("it needs Linux's /proc")
	}
	conn, stop, err := connectToOwnServer()
	if err != nil {
		return err
	}
	defer stop()
	scratch, err := os.MkdirTemp("", "toolhost-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	workers := map[string]*publishedWorker{}
	for prefix, count := range map[string]int{"one": 1, "many": manyTools} {
		dir := filepath.Join(scratch, prefix)
		if err := publishCopies(ctx, conn, prefix, dir, count); err != nil {
			return err
		}
		w, err := startPublishedWorker(ctx, conn.ConnectedUrl(), prefix, dir)
		if err != nil {
			return err
		}
		defer w.stop()
		workers[prefix] = w
	}
	call := func(prefix string, tool int) error {
		reply, err := conn.Request(fmt.Sprintf("%s.call.w%d", prefix, tool), wordcountInput, 5*time.Minute)
		if err != nil {
			return err
		}
		return checkWordcount(reply.Data, nil)
	}
	lister, _ := client.New(conn, client.Config{Prefix: "many"})
	if list, err := lister.List(ctx); err != nil || len(list) != manyTools || list[0].Review != "approved" {
		return errors.Join(fmt.Errorf("%d tools are listed", len(list)), err)
	}
	if err := call("many", 0); err != nil {
		return err
	}

	before, _ := residentMiB()
	var firstCalls []time.Duration
	var peak float64
	for tool := 1; tool < manyTools; tool++ {
		began := time.Now()
		if err := call("many", tool); err != nil {
			return err
		}
		if firstCalls = append(firstCalls, time.Since(began)); tool%25 == 0 {
			now, _ := residentMiB()
			peak = max(peak, now-before)
		}
	}
	loaded, _ := workers["many"].Resident()
	fmt.Printf("  a tool's first call, which fetches and loads it: median %.0f ms; %d stay loaded\n", micros(quantile(firstCalls, 0.5))/1000, loaded)

	m, err := b.compare(
		contender{name: "the only tool, through NATS", call: func() error { return call("one", 0) }},
		contender{name: "a hot tool of 1,000, through NATS", call: func() error { return call("many", 0) }},
		contender{name: "the only tool, 64 in flight", call: func() error { return call("one", 0) }, callers: 64},
		contender{name: "a hot tool of 1,000, 64 in flight", call: func() error { return call("many", 0) }, callers: 64},
	)
	if err != nil {
		return err
	}
	b.atMost("seconds until a worker serves 1,000 tools", workers["many"].startup.Seconds(), 5)
	b.atMost("memory gained in calling them all, over the budget of 256 MiB", peak/(toolMemory>>20), 1)
	b.atMost("a hot tool's median, over that of a worker with one tool", ratio(m[1].median, m[0].median), 1.1)
	b.atLeast("its calls/s, as a percentage of that worker's", 100*m[3].perSecond/m[2].perSecond, 90)
	return nil
}

func publishCopies(ctx context.Context, conn *nats.Conn, prefix, dir string, count int) error {
	tool, err := buildWordcount(ctx)
	if err != nil {
		return err
	}
	module := filepath.Join(dir, "module")
	if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(module, tool.Module, 0o600)); err != nil {
		return err
	}
	for i := range count {
		folder := filepath.Join(dir, fmt.Sprint("w", i))
		manifest := fmt.Appendf(nil, "name: w%d\nversion: 1.0.0\ndescription: %q\nrun: {wasm: w.wasm}\n", i, tool.Description)
		if err := errors.Join(os.Mkdir(folder, 0o700), os.WriteFile(filepath.Join(folder, "tool.yaml"), manifest, 0o600),
			os.Link(module, filepath.Join(folder, "w.wasm"))); err != nil {
			return err
		}
	}
	if err := approveSigned(ctx, dir); err != nil {
		return err
	}
	began := time.Now()
	batch, err := registry.Gather(dir, registry.Options{})
	if err != nil {
		return err
	}
	r, err := registry.Open(ctx, conn, prefix)
	if err != nil {
		return err
	}
	if _, err = r.Publish(ctx, batch); err == nil && count > 1 {
		fmt.Printf("  publishing %d tools: %.1f s\n", count, time.Since(began).Seconds())
	}
	return err
}

// approveSigned also writes dir's policy.yaml, which trusts only that signature.
func approveSigned(ctx context.Context, dir string) error {
	key, err := nkeys.CreateUser()
	if err != nil {
		return err
	}
	public, _ := key.PublicKey()
	if err := os.WriteFile(filepath.Join(dir, "policy.yaml"), []byte("reviewers: {bench: "+public+"}"), 0o600); err != nil {
		return err
	}
	survey, err := review.Read(dir, manifests.Reader{})
	if err != nil {
		return err
	}
	return lockfile.Update(ctx, lockfile.Locate(dir), func(lock lockfile.Lock) error {
		_, err := review.Approve(lock, survey, review.Decision{By: "bench", Key: key, Now: time.Now()})
		return err
	})
}

// A publishedWorker serves a prefix's registry, having started with no fetched code.
type publishedWorker struct {
	*host.Host
	startup time.Duration
	undo    []func()
}

func startPublishedWorker(ctx context.Context, url, prefix, dir string) (_ *publishedWorker, err error) {
	began, p := time.Now(), &publishedWorker{}
	defer func() {
		if err != nil {
			p.stop()
		}
	}()
	conn, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	p.undo = append(p.undo, conn.Close)
	tier, err := wasm.New(wasm.Config{})
	if err != nil {
		return nil, err
	}
	if p.Host, err = host.New(host.Config{Tiers: []tiers.Tier{tier}, Policy: filepath.Join(dir, "policy.yaml"), ToolMemory: toolMemory}); err != nil {
		return nil, err
	}
	p.undo = append(p.undo, func() { _, _ = p.Close(), tier.Close() })
	r, err := registry.Open(ctx, conn, prefix)
	if err != nil {
		return nil, err
	}
	follower, err := r.Follow(ctx, p.Host, registry.FollowConfig{Cache: filepath.Join(dir, ".cache")})
	if err != nil {
		return nil, err
	}
	p.undo = append(p.undo, follower.Stop)
	w, err := worker.Start(conn, p.Host, worker.Config{Prefix: prefix})
	if err != nil {
		return nil, err
	}
	p.undo, p.startup = append(p.undo, func() { _ = w.Drain(ctx) }), time.Since(began)
	return p, nil
}

func (p *publishedWorker) stop() {
	for _, undo := range slices.Backward(p.undo) {
		undo()
	}
}

// residentMiB is all of the process's resident memory, mapped code and snapshots included, less Go's garbage.
func residentMiB() (float64, error) {
	debug.FreeOSMemory()
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, err
	}
	var kib float64
	_, rest, _ := strings.Cut(string(status), "VmRSS:")
	_, err = fmt.Sscan(rest, &kib)
	return kib / 1024, err
}
