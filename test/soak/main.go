//go:build linux

// Soak sends mixed calls to two workers, a quarter of them failing, while it
// reloads both and kills one. It fails if a call gets the wrong answer, or if the
// machine's resources do not return to where they began.
//
//	sudo go run ./test/soak [-time D] [-tiers LIST]
//
// Run it from the root of the checkout, after `toolhost setup`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"
)

func main() {
	length := flag.Duration("time", 20*time.Minute, "how long to send calls")
	tiers := flag.String("tiers", "process,wasm,gvisor,microvm", "the tiers to call")
	seed := flag.Uint64("seed", 1, "chooses the calls")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := soak(ctx, *length, strings.Split(*tiers, ","), *seed)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func soak(ctx context.Context, length time.Duration, tiers []string, seed uint64) (err error) {
	f, err := startFleet(ctx, tiers)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.close(err != nil)) }()
	load, err := newLoad(f, tiers, seed)
	if err != nil {
		return err
	}

	// What a worker makes once, such as a snapshot or a heap, is no leak.
	fmt.Println("warming up")
	if err := load.tryEach(ctx); err != nil {
		return err
	}
	phase(ctx, f, load, min(length/10, time.Minute))
	before := f.settle(ctx, nil)

	fmt.Println("soaking for", length)
	phase(ctx, f, load, length)
	after := f.settle(ctx, before)
	return errors.Join(ctx.Err(), f.failure(), load.report(os.Stdout), before.compare(os.Stdout, after))
}

// phase sends calls, reloads and kills for a time. It ends with a reload and a kill: a tool is
// loaded in a stronger tier only once it is called there, so what is loaded would otherwise be chance.
func phase(ctx context.Context, f *fleet, load *load, length time.Duration) {
	until, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	var all sync.WaitGroup
	all.Go(func() { load.run(ctx, until.Done()) })
	all.Go(func() { every(until, min(length/4, 20*time.Second), f.reload) })
	all.Go(func() { every(until, min(length*2/3, time.Minute), func() { f.killAndRestart(ctx) }) })
	all.Go(func() { every(until, time.Minute, func() { fmt.Println(" ", load.progress(), f.census()) }) })
	all.Wait()
	f.reload()
	f.killAndRestart(ctx)
}

func every(ctx context.Context, period time.Duration, do func()) {
	tick := time.NewTicker(period)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			do()
		}
	}
}
