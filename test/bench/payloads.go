package main

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"strings"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/test/bench/internal/primes"
)

// benchPayloads shows how the cost of a call grows with its input, and what metering costs a tool that only computes.
func benchPayloads(ctx context.Context, b *bench) error {
	h, closeHost, err := wordcountHost(ctx, "")
	if err != nil {
		return err
	}
	defer closeHost()
	sizes := []int{100, 10_000, 100_000, 1_000_000}
	contenders := make([]contender, len(sizes))
	for i, size := range sizes {
		input := []byte(`{"text":"` + strings.Repeat("to be or not to be, ", size/20) + `"}`)
		want := fmt.Sprintf(`{"words":%d,"lines":1,"characters":%d,"bytes":%[2]d}`, size/20*6, size)
		contenders[i] = contender{name: fmt.Sprintf("Host.Call, wordcount on %d bytes", size), call: expect(ctx, h, "wordcount", input, want)}
	}
	m, err := b.compare(contenders...)
	if err != nil {
		return err
	}
	heap := make([]float64, len(sizes))
	for i, c := range contenders {
		if heap[i], err = allocated(c.call); err != nil {
			return err
		}
	}
	fmt.Printf("  bytes that the host allocates for each of those calls: %.0f\n", heap)
	// At 10 KB the fixed cost no longer hides how the rest grows.
	growth := float64(sizes[3]) / float64(sizes[1])
	b.atMost("time for each byte at 1 MB, over that at 10 KB", ratio(m[3].median, m[1].median)/growth, 1.1)
	b.atMost("allocation for each byte at 1 MB, over that at 10 KB", heap[3]/heap[1]/growth, 1.1)
	return benchCompute(ctx, b)
}

func benchCompute(ctx context.Context, b *bench) error {
	const limit, count = 200_000, 17_984
	contenders := []contender{{name: "counting primes in native Go, with no limits", call: func() error {
		if got := primes.Count(limit); got != count {
			return fmt.Errorf("wrong answer %d", got)
		}
		return nil
	}}}
	for _, engine := range []string{"wasmtime", "wazero"} {
		h, closeHost, err := toolHost(ctx, "test/bench/testdata/primes", engine)
		if err != nil {
			return err
		}
		defer closeHost()
		contenders = append(contenders, contender{
			name: "counting primes by Host.Call, " + engine,
			call: expect(ctx, h, "primes", fmt.Appendf(nil, `{"limit":%d}`, limit), strconv.Itoa(count)),
		})
	}
	m, err := b.compare(contenders...)
	if err == nil {
		fmt.Printf("  times as long as native Go: %.2f on wasmtime, %.2f on wazero\n", ratio(m[1].median, m[0].median), ratio(m[2].median, m[0].median))
	}
	return err
}

func expect(ctx context.Context, h *host.Host, tool string, input []byte, want string) func() error {
	return func() error {
		result, err := h.Call(ctx, host.Request{Tool: tool, Input: input})
		if err == nil && string(result.Output) != want {
			return fmt.Errorf("wrong answer %s", result.Output)
		}
		return err
	}
}

// allocated returns the bytes of Go heap that one call takes, on average.
func allocated(call func() error) (float64, error) {
	const calls = 50
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range calls {
		if err := call(); err != nil {
			return 0, err
		}
	}
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc-before.TotalAlloc) / calls, nil
}
