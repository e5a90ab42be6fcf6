//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/microvm"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// A stopwatch is a driver that notes when its sandboxes pass four points, in nanoseconds since 1970.
type stopwatch struct {
	sandbox.Driver
	// The last Start was from started to awake, heard is the last that an agent sent, and bound the end of the last Bind.
	started, awake, heard, bound atomic.Int64
}

type timedTemplate struct {
	sandbox.Template
	watch *stopwatch
}

type timedBox struct {
	sandbox.Box
	watch *stopwatch
}

func (s *stopwatch) Prepare(ctx context.Context, spec sandbox.Spec) (sandbox.Template, error) {
	template, err := s.Driver.Prepare(ctx, spec)
	if err != nil {
		return nil, err
	}
	return timedTemplate{template, s}, nil
}

func (t timedTemplate) Start(ctx context.Context) (sandbox.Box, error) {
	t.watch.started.Store(time.Now().UnixNano())
	box, err := t.Template.Start(ctx)
	t.watch.awake.Store(time.Now().UnixNano())
	return timedBox{box, t.watch}, err
}

func (b timedBox) Read(p []byte) (int, error) {
	n, err := b.Box.Read(p)
	if n > 0 {
		b.watch.heard.Store(time.Now().UnixNano())
	}
	return n, err
}

func (b timedBox) Bind(bytes int64) error {
	defer func() { b.watch.bound.Store(time.Now().UnixNano()) }()
	return b.Box.Bind(bytes)
}

// A machines is a microVM tier of its own.
type machines struct {
	sandboxed
	watch *stopwatch
}

func openMachines(ctx context.Context, boot bool, warm int) (m *machines, err error) {
	m = &machines{watch: new(stopwatch)}
	if m.dir, err = os.MkdirTemp("/var/tmp", "bench"); err != nil {
		return nil, err
	}
	tier, err := microvm.New(ctx, microvm.Config{RunDir: m.dir, VMM: microvm.QEMU, AllowEmulation: true, NoSnapshots: boot})
	if err != nil {
		return nil, errors.Join(err, os.Remove(m.dir))
	}
	driver, workDir, memory := tier.Driver()
	m.watch.Driver = driver
	m.tier, err = sandbox.New(m.watch, workDir, sandbox.Config{Pool: sandbox.PoolConfig{Min: warm, Max: warm, Memory: memory, Startup: time.Minute}})
	return m, err
}

func (m *machines) close() {
	if m.Runner != nil {
		_ = m.Close()
	}
	_, _ = m.tier.Close(), os.Remove(m.dir)
}

// coldCall returns the time until a new sandbox's agent says that it is ready for the tool, and that with the time of a call added.
func (m *machines) coldCall(ctx context.Context, j job) (ready, whole time.Duration, err error) {
	runner, err := m.tier.Load(ctx, j.tool) // which starts one sandbox, and keeps it for the first call
	if err != nil {
		return 0, 0, err
	}
	ready = time.Duration(m.watch.heard.Load() - m.watch.started.Load())
	start := time.Now()
	err = j.on(ctx, runner)()
	whole = ready + time.Since(start)
	return ready, whole, errors.Join(err, runner.Close())
}

// benchMicroVM takes turns between a tier that boots each VM, one that restores each, and one with a pool.
func benchMicroVM(ctx context.Context, b *bench) error {
	if err := installtest.CheckQEMU(); err != nil {
		return skipped(err.Error())
	}
	tool, err := manifests.ReadTool("examples/python")
	if err != nil {
		return err
	}
	tool.Limits.Timeout = 5 * time.Minute
	python := job{tool: tool, call: tiers.Call{Input: []byte(`{"code":"print(6*7)"}`)}, answer: `"42\n"`}
	var all [3]*machines
	for i := range all {
		if all[i], err = openMachines(ctx, i == 0, i/2); err != nil {
			return err
		}
		defer all[i].close()
	}
	booting, restoring, pooled := all[0], all[1], all[2]
	if pooled.Runner, err = pooled.tier.Load(ctx, tool); err != nil {
		return err
	}
	if err := python.on(ctx, pooled)(); err != nil { // it takes the sandbox that Load started
		return err
	}
	names := []string{"boot, to agent ready", "boot and run Python", "restore, to agent ready", "restore and run Python", "take from the pool", "warm Python call",
		"boot, until init has answered", "restore, until init has answered"}
	times := make([][]time.Duration, len(names))
	for range min(max(int(2*b.time/time.Second), 1), 9) {
		if err := pooled.settle(1); err != nil {
			return err
		}
		var round [8]time.Duration
		var failures [3]error
		round[0], round[1], failures[0] = booting.coldCall(ctx, python)
		round[2], round[3], failures[1] = restoring.coldCall(ctx, python)
		start := time.Now()
		failures[2] = python.on(ctx, pooled)()
		round[4], round[5] = time.Duration(pooled.watch.bound.Load()-start.UnixNano()), time.Since(start)
		for i, m := range all[:2] {
			round[6+i] = time.Duration(m.watch.awake.Load() - m.watch.started.Load())
		}
		if err := errors.Join(failures[:]...); err != nil {
			return err
		}
		for i, took := range round {
			times[i] = append(times[i], took)
		}
	}
	fmt.Printf("  on QEMU; emulated: %t\n", pooled.watch.Emulated())
	medians := make([]time.Duration, len(names))
	for i, name := range names {
		medians[i] = quantile(times[i], 0.5)
		fmt.Printf("  %-52s median %9.2f ms   worst %8.2f ms\n", name, micros(medians[i])/1000, micros(quantile(times[i], 0.999))/1000)
	}
	b.atLeast("a boot over a restore, each to agent ready", ratio(medians[0], medians[2]), 20)
	fmt.Printf("     the same until init has set entropy, clock and mounts: %.2f\n", ratio(medians[6], medians[7]))
	b.atLeast("boot and run over a warm Python call", ratio(medians[1], medians[5]), 20)
	b.atLeast("a boot over taking a VM from the pool", ratio(medians[0], medians[4]), 200)

	if err := pooled.idleMemory(b, "with Python started"); err != nil {
		return err
	}
	least := &manifests.Tool{Manifest: manifests.Manifest{Name: "cat", Run: manifests.Run{Command: []string{"cat"}, Image: "base"}, Limits: manifests.DefaultLimits()}}
	if err := pooled.Close(); err != nil {
		return err
	}
	if pooled.Runner, err = pooled.tier.Load(ctx, least); err != nil {
		return err
	}
	return pooled.idleMemory(b, "of the smallest size")
}

// idleMemory counts all that the one ready sandbox's QEMU shares with no other process, not only its guest's pages.
func (m *machines) idleMemory(b *bench, what string) error {
	if err := m.settle(1); err != nil {
		return err
	}
	instances, _ := os.ReadDir(m.dir)
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		if cgroups, _ := os.ReadFile(process + "/cgroup"); !bytes.Contains(cgroups, []byte("toolhost-"+instances[0].Name()+"-")) {
			continue
		}
		var guestMiB, privateKiB float64
		line, _ := os.ReadFile(process + "/cmdline")
		args := bytes.Split(line, []byte{0})
		_, _ = fmt.Sscan(string(args[slices.IndexFunc(args, func(arg []byte) bool { return string(arg) == "-m" })+1]), &guestMiB)
		// A private copy of a page of the snapshot is anonymous too.
		usage, _ := os.ReadFile(process + "/smaps_rollup")
		_, anonymous, _ := bytes.Cut(usage, []byte("Anonymous:"))
		if _, err := fmt.Sscan(string(anonymous), &privateKiB); err != nil || guestMiB == 0 {
			return fmt.Errorf("reading the memory of %s: %w", process, err)
		}
		fmt.Printf("  %-52s %9.1f MiB private, of a guest of %.0f MiB\n", "an idle clone, "+what, privateKiB/1024, guestMiB)
		b.atMost("an idle clone's private memory over its guest's, "+what, privateKiB/1024/guestMiB, 0.25)
		return nil
	}
	return errors.New("the pool has no process")
}
