//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/gvisor"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// A job is a call with a known answer.
type job struct {
	tool   *manifests.Tool
	call   tiers.Call
	answer string // a part of the output
}

func (j job) check(output []byte, err error) error {
	if err == nil && !bytes.Contains(output, []byte(j.answer)) {
		return fmt.Errorf("wrong answer %.200s", output)
	}
	return err
}

func (j job) on(ctx context.Context, r tiers.Runner) func() error {
	return func() error {
		result, err := r.Run(ctx, j.call)
		return j.check(result.Output, err)
	}
}

func gvisorJobs(ctx context.Context) (wordcount, python job, err error) {
	wordcount = job{call: tiers.Call{Input: wordcountInput}, answer: wordcountOutput}
	if wordcount.tool, err = buildWordcount(ctx); err != nil {
		return job{}, job{}, err
	}
	sales, err := os.ReadFile("examples/csv-stats/sales.csv")
	if err != nil {
		return job{}, job{}, err
	}
	python = job{call: tiers.Call{Input: []byte(`{"data":"/in/sales.csv"}`), Files: []tiers.File{{Name: "sales.csv", Data: sales}}}, answer: `"median"`}
	python.tool, err = manifests.ReadTool("examples/csv-stats")
	return wordcount, python, err
}

// A sandboxed is a tool loaded in a gVisor tier of its own.
type sandboxed struct {
	tiers.Runner
	tier tiers.Tier
	dir  string
}

func loadSandboxed(ctx context.Context, tool *manifests.Tool, pool sandbox.PoolConfig) (s *sandboxed, err error) {
	s = new(sandboxed)
	if s.dir, err = os.MkdirTemp("/var/tmp", "bench"); err != nil {
		return nil, err
	}
	if s.tier, err = gvisor.New(ctx, gvisor.Config{RunDir: s.dir, Config: sandbox.Config{Pool: pool}}); err != nil {
		return nil, errors.Join(err, os.Remove(s.dir))
	}
	if s.Runner, err = s.tier.Load(ctx, tool); err != nil {
		return nil, errors.Join(err, s.tier.Close(), os.Remove(s.dir))
	}
	return s, nil
}

func (s *sandboxed) close() { _, _, _ = s.Close(), s.tier.Close(), os.Remove(s.dir) }

// settle waits until so many sandboxes are ready, and no other is on its way in or out.
func (s *sandboxed) settle(ready int) error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		all, _ := filepath.Glob(filepath.Join(s.dir, "*", "sandbox-*"))
		if warm := s.Runner.(interface{ Warm() int }).Warm(); warm >= ready && len(all) == warm {
			return nil
		}
	}
	return errors.New("the pool did not settle")
}

func benchGVisor(ctx context.Context, b *bench) error {
	if err := installtest.Check(); err != nil {
		return skipped(err.Error())
	}
	wordcount, python, err := gvisorJobs(ctx)
	if err != nil {
		return err
	}
	return errors.Join(benchWarmCall(ctx, b, wordcount), benchWarmCall(ctx, b, python), benchSustained(ctx, b, python), benchPool(ctx, b, python))
}

// benchWarmCall times single calls in turns. Between them it lets the refill and teardown finish.
func benchWarmCall(ctx context.Context, b *bench, j job) error {
	var runners [2]*sandboxed // the index is the size of the pool
	for size := range runners {
		s, err := loadSandboxed(ctx, j.tool, sandbox.PoolConfig{Min: size, Max: size})
		if err != nil {
			return err
		}
		defer s.close()
		runners[size] = s
	}
	var times [2][]time.Duration
	for round := range 2*rounds + 1 {
		for size, s := range runners {
			if err := errors.Join(runners[0].settle(0), runners[1].settle(1)); err != nil {
				return err
			}
			start := time.Now()
			if err := j.on(ctx, s)(); err != nil {
				return err
			}
			if round > 0 { // the first takes the sandbox that Load started
				times[size] = append(times[size], time.Since(start))
			}
		}
	}
	for size, name := range []string{"cold start through containerd", "warm pool"} {
		fmt.Printf("  %-52s median %9.1f ms   worst %7.1f ms\n", j.tool.Name+", "+name, micros(quantile(times[size], 0.5))/1000, micros(quantile(times[size], 0.999))/1000)
	}
	b.atLeast(j.tool.Name+": a cold call over a warm one", ratio(quantile(times[0], 0.5), quantile(times[1], 0.5)), 20)
	return nil
}

// benchSustained times whole batches, each from rest until all its sandboxes are gone and the pool is as it was.
func benchSustained(ctx context.Context, b *bench, j job) error {
	const warm = 2
	s, err := loadSandboxed(ctx, j.tool, sandbox.PoolConfig{Min: warm, Max: warm})
	if err != nil {
		return err
	}
	defer s.close()
	loop, err := newBareLoop(ctx, j)
	if err != nil {
		return err
	}
	defer loop.close()
	callers := 2 * runtime.GOMAXPROCS(0)
	contenders := []contender{
		{fmt.Sprintf("%s, bare containerd loop, %d callers", j.tool.Name, callers), callers, func() error { return j.check(loop.run(ctx)) }},
		{fmt.Sprintf("%s, toolhost, %d callers", j.tool.Name, callers), callers, j.on(ctx, s)},
	}
	var rates [2][]float64
	for range 3 {
		for i, c := range contenders {
			if err := s.settle(warm); err != nil {
				return err
			}
			start := time.Now()
			times, _, err := c.runFor(2 * b.time)
			if err = errors.Join(err, s.settle(warm)); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			rates[i] = append(rates[i], float64(len(times))/time.Since(start).Seconds())
		}
	}
	for i, c := range contenders {
		fmt.Printf("  %-52s %9.2f calls/s\n", c.name, quantile(rates[i], 0.5))
	}
	b.atLeast("sustained calls/s, over the bare loop's", quantile(rates[1], 0.5)/quantile(rates[0], 0.5), 0.8)
	return nil
}

// benchPool watches a pool at rest, and Wasm calls while it refills without a pause.
func benchPool(ctx context.Context, b *bench, j job) error {
	const warm = 8
	s, err := loadSandboxed(ctx, j.tool, sandbox.PoolConfig{Min: warm, Max: warm})
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.settle(warm); err != nil {
		return err
	}
	time.Sleep(2 * time.Second)
	inside, all := s.cpuTime()
	time.Sleep(b.time)
	insideAfter, allAfter := s.cpuTime()
	b.atMost(fmt.Sprintf("CPU of %d idle sandboxes, in %% of a core", warm), 100*ratio(insideAfter-inside, b.time), 0)
	b.atMost("the same with containerd and its shims", 100*ratio(allAfter-all, b.time), 0.5)

	h, closeHost, err := wordcountHost(ctx, "")
	if err != nil {
		return err
	}
	defer closeHost()
	wasmCalls := contender{call: hostCall(ctx, h)}
	quiet, quietRate, err := wasmCalls.runFor(b.time)
	if err != nil {
		return err
	}
	drained := make(chan error, 1)
	go func() {
		_, _, err := contender{callers: warm, call: j.on(ctx, s)}.runFor(b.time)
		drained <- err
	}()
	busy, busyRate, err := wasmCalls.runFor(b.time)
	if err = errors.Join(err, <-drained); err != nil {
		return err
	}
	line := "  %-52s median %9.1f us   p99 %9.1f us %9.0f calls/s   worst %.0f ms\n"
	fmt.Printf(line, "Wasm calls beside an idle pool", micros(quantile(quiet, 0.5)), micros(quantile(quiet, 0.99)), quietRate, micros(quiet[len(quiet)-1])/1000)
	fmt.Printf(line, "Wasm calls while it refills", micros(quantile(busy, 0.5)), micros(quantile(busy, 0.99)), busyRate, micros(busy[len(busy)-1])/1000)
	b.atLeast("Wasm calls/s while the pool refills, over those beside an idle one", busyRate/quietRate, 0.25)
	return nil
}

// cpuTime adds up the time on a CPU of the threads in the tier's sandboxes, and of all that it started.
func (s *sandboxed) cpuTime() (inside, all time.Duration) {
	instances, _ := os.ReadDir(s.dir)
	name := "toolhost-" + instances[0].Name()
	threads, _ := filepath.Glob("/proc/[0-9]*/task/*")
	for _, thread := range threads {
		if cgroups, _ := os.ReadFile(thread + "/cgroup"); bytes.Contains(cgroups, []byte(name)) {
			var ran time.Duration
			text, _ := os.ReadFile(thread + "/schedstat")
			_, _ = fmt.Sscan(string(text), &ran)
			if all += ran; bytes.Contains(cgroups, []byte(name+"-")) {
				inside += ran
			}
		}
	}
	return inside, all
}
