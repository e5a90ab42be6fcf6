package main

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/wasm"
)

func benchMemory(ctx context.Context, b *bench) error {
	if _, err := privateKiB(); err != nil {
		return skipped("it needs Linux's /proc")
	}
	if err := benchIdleInstance(ctx, b); err != nil {
		return err
	}

	h, closeHost, err := wordcountHost(ctx, "")
	if err != nil {
		return err
	}
	defer closeHost()
	call := hostCall(ctx, h)
	var sizes []float64
	for range 10 {
		for range b.calls / 10 {
			if err := call(); err != nil {
				return err
			}
		}
		size, _ := privateKiB()
		sizes = append(sizes, size)
	}
	fmt.Printf("  private KiB after each tenth of %d calls: %.0f\n", b.calls, sizes)
	b.atMost("private memory at the end, over that after the first tenth", sizes[9]/sizes[0], 1.05)
	return nil
}

// benchIdleInstance loads the tool many times over. Each keeps one instance, so
// the figure is an upper bound: it includes what a loaded tool costs besides.
func benchIdleInstance(ctx context.Context, b *bench) error {
	const copies = 100
	tool, err := buildWordcount(ctx)
	if err != nil {
		return err
	}
	tier, err := wasm.New(wasm.Config{})
	if err != nil {
		return err
	}
	defer tier.Close()
	var before float64
	for i := range copies + 1 {
		runner, err := tier.Load(ctx, tool)
		if err != nil {
			return err
		}
		defer runner.Close()
		for range 100 {
			result, err := runner.Run(ctx, tiers.Call{Input: wordcountInput})
			if err := checkWordcount(result.Output, err); err != nil {
				return err
			}
		}
		if i == 0 {
			before, _ = privateKiB()
		}
	}
	after, _ := privateKiB()
	b.atMost("private KiB for an idle instance", (after-before)/copies, 512)
	return nil
}

// privateKiB is the process's anonymous memory, less Go's garbage.
func privateKiB() (size float64, err error) {
	debug.FreeOSMemory()
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	_, err = fmt.Sscan(rest, &size)
	return size, err
}
