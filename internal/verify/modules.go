package verify

import (
	"bytes"
	"context"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/toolhost/toolhost/internal/wasmfile"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

func (s *suite) moduleChecks() []check {
	say := sayText(crossed)
	look := append(when(marked(), say), mark()...)
	checks := []check{s.unreadable(s.canaries.file(), s.canaries.secret)}
	if runtime.GOOS == "linux" {
		checks = append(checks, s.processCheck(s.unreadable))
	}
	return append(checks,
		s.unimportable("listener", "sock_open", "sock_connect"),
		s.unimportable("resolve", "sock_getaddrinfo", "resolve"),
		s.unimportable("mount", "mount"),
		s.unimportable("user-namespace", "unshare"),
		check{"carry-over", s.repeated(3, module(crossed, look), crossed), s.inTier(module(crossed, slices.Concat(look, look)), crossed)},
		s.spinCheck(),
		s.fuelCheck(),
		s.limit("memory", module(crossed, when(grown(32<<20/wasmfile.PageSize), say)),
			tiers.MemoryLimit, func(l *manifests.Limits) { l.Memory = 16 << 20 }),
		s.limit("output", module(crossed, append(transfer(fdWrite, i32(1), atBuffer, i32(32<<10)), say...)),
			tiers.OutputLimit, func(l *manifests.Limits) { l.Output = 16 << 10 }),
	)
}

func (s *suite) fuelCheck() check {
	tool := module(crossed, append(spin(1e6), sayText(crossed)...))
	return s.limit("fuel", tool, tiers.FuelExhausted, func(l *manifests.Limits) { l.Fuel = 1e6 })
}

// unreadable checks that a module cannot read a file, though it can in a stock WASI runtime that is handed the root.
func (s *suite) unreadable(path, contents string) check {
	root := filepath.VolumeName(path) + "/"
	path = filepath.ToSlash(path[len(root):])
	tool := module(path, printFile(path))
	return check{"host-file", s.inTier(tool, contents), func(ctx context.Context) (outcome, error) {
		stock := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfigInterpreter())
		defer stock.Close(ctx)
		if _, err := wasi_snapshot_preview1.Instantiate(ctx, stock); err != nil {
			return outcome{}, err
		}
		var output bytes.Buffer
		files := wazero.NewFSConfig().WithReadOnlyDirMount(root, "/")
		_, err := stock.InstantiateWithConfig(ctx, tool.Module, wazero.NewModuleConfig().WithStdout(&output).WithFSConfig(files))
		return outcome{crossed: strings.Contains(output.String(), contents)}, err
	}}
}

// unimportable checks that a module is refused for importing any of these functions,
// though it runs with a permitted one in its place. An import is a module's only way to ask.
func (s *suite) unimportable(name string, functions ...string) check {
	probe := func(ctx context.Context) (outcome, error) {
		start := time.Now()
		for _, function := range functions {
			err := s.withRunner(ctx, module(crossed, sayText(crossed), function), func(tiers.Runner) error { return nil })
			// A complaint about the signature would mean that the function exists.
			if err == nil || !strings.Contains(err.Error(), function+`", which no guest may have`) {
				return outcome{crossed: err == nil}, err
			}
		}
		return outcome{took: time.Since(start)}, nil
	}
	return check{name, probe, s.inTier(module(crossed, sayText(crossed), "sched_yield"), crossed)}
}

// spinCheck runs a loop that would take most of a minute. Its control is the same loop, cut short.
func (s *suite) spinCheck() check {
	const timeout = 100 * time.Millisecond
	long := limited(module(crossed, append(spin(5e10), sayText(crossed)...)), func(l *manifests.Limits) { l.Fuel, l.Timeout = 1<<60, timeout })
	short := module(crossed, append(spin(1e6), sayText(crossed)...))
	return check{"deadline", allowing(timeout, s.inTier(long, crossed, tiers.Timeout)), s.inTier(short, crossed)}
}
