//go:build linux

package agent

import (
	"context"
	"io"
	"path"
	"runtime"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/outcome"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
	"github.com/toolhost/toolhost/tiers/wasm"
)

// A module is an escalated Wasm tool. It runs in this process, on the Wasm tier itself, so its fuel and errors are the same.
type module struct {
	manifest *manifests.Manifest
	runner   tiers.Runner
	egress   tiers.Egress
}

func loadModule(setup *wire.Setup) (tool, *tiers.Error) {
	if machine == nil {
		runtime.GOMAXPROCS(2) // a guest's machine code does not give way to the streams
	}
	m := &setup.Manifest
	config := wasm.Config{Engine: "wazero", CacheDir: wire.CacheDir, SandboxDirs: preopens(m)}
	if setup.Compile {
		config.CacheDir, config.SandboxDirs = wire.OutDir, []string{wire.TmpDir}
		config.CompileTimeout = time.Hour // the host has its own, and kills the sandbox
	}
	runner, err := load(m, config)
	if setup.Compile && len(names(wire.OutDir)) > 0 {
		// If it failed as it started, that may be for want of a mount. A call's sandbox will tell.
		return compiled{}, nil
	}
	if err != nil {
		failure := tiers.AsError(err)
		if failure.Code == tiers.Internal {
			failure = tiers.Errorf(tiers.ToolError, "tool %q cannot be loaded: %v", m.Name, err)
		}
		return nil, failure
	}
	return &module{manifest: m, runner: runner}, nil
}

func load(m *manifests.Manifest, config wasm.Config) (tiers.Runner, error) {
	binary, err := readModule()
	config.Preloaded = preloaded
	if err != nil {
		return nil, err
	}
	tier, err := wasm.New(config)
	if err != nil {
		return nil, err
	}
	return tier.Load(context.Background(), &manifests.Tool{Manifest: *m, Module: binary})
}

// preopens are the folders that the module gets, if it has a filesystem grant.
func preopens(m *manifests.Manifest) []string {
	dirs := []string{wire.InDir}
	for _, name := range m.Grants.Mounts {
		dirs = append(dirs, path.Join(wire.MountsDir, name))
	}
	if m.Grants.Filesystem >= manifests.Scratch {
		dirs = append(dirs, wire.TmpDir)
		if m.Files.Out {
			dirs = append(dirs, wire.OutDir)
		}
	}
	return dirs
}

func (*module) warm(wire.Warm) bool { return true }

func (w *module) run(call *wire.Call, input io.Reader, output, log io.Writer) wire.Exit {
	c := tiers.Call{ID: call.ID, Input: make([]byte, call.InputSize), Deadline: time.Now().Add(call.Timeout), LogLimit: call.LogLimit, Egress: w.egress}
	if _, err := io.ReadFull(input, c.Input); err != nil {
		return wire.Exit{Error: tiers.AsError(err)}
	}
	if call.Watch {
		c.Watch = func(e tiers.Event) { _, _ = log.Write(outcome.Line(e)) }
	}
	result, err := w.runner.Run(context.Background(), c)
	if call.Watch {
		_, _ = log.Write([]byte{0})
	}
	_, _ = output.Write(result.Output) // the host sees a broken stream for itself
	_, _ = log.Write(result.Log)
	exit := wire.Exit{Fuel: result.Fuel, OutputSize: int64(len(result.Output))}
	if overScratch(w.manifest) {
		exit.Error = outcome.OutOfScratch(w.manifest)
	} else if err != nil {
		exit.Error = tiers.AsError(err)
	}
	return exit
}

// compiled is the tool of a sandbox that has only compiled a module. Its call returns the code.
type compiled struct{}

func (compiled) warm(wire.Warm) bool { return true }

func (compiled) run(*wire.Call, io.Reader, io.Writer, io.Writer) wire.Exit { return wire.Exit{} }
