package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	extism "github.com/extism/go-sdk"
)

func benchWasm(ctx context.Context, b *bench) error {
	wasmtime, closeWasmtime, err := wordcountHost(ctx, "wasmtime")
	if err != nil {
		return err
	}
	defer closeWasmtime()
	wazero, closeWazero, err := wordcountHost(ctx, "wazero")
	if err != nil {
		return err
	}
	defer closeWazero()
	compiled, err := compileForExtism(ctx)
	if err != nil {
		return err
	}
	defer compiled.Close(ctx)
	reused, err := compiled.Instance(ctx, extism.PluginInstanceConfig{})
	if err != nil {
		return err
	}
	defer reused.Close(ctx)

	m, err := b.compare(
		contender{name: "Extism, a new instance each call", call: func() error {
			plugin, err := compiled.Instance(ctx, extism.PluginInstanceConfig{})
			if err != nil {
				return err
			}
			defer plugin.Close(ctx)
			return callExtism(plugin)
		}},
		contender{name: "Extism, one instance reused (no isolation, no fuel)", call: func() error { return callExtism(reused) }},
		contender{name: "Host.Call, Wasmtime", call: hostCall(ctx, wasmtime)},
		contender{name: "Host.Call, Wasmtime, two callers", call: hostCall(ctx, wasmtime), callers: 2},
		contender{name: "Host.Call, metered wazero", call: hostCall(ctx, wazero)},
	)
	if err != nil {
		return err
	}
	b.atLeast("times faster than Extism with a new instance", ratio(m[0].median, m[2].median), 100)
	b.atLeast("times faster than Extism reused", ratio(m[1].median, m[2].median), 1)
	b.atLeast("calls/s on two cores, over one", m[3].perSecond/m[2].perSecond, 1.6)
	b.atLeast("wazero: times faster than Extism with a new instance", ratio(m[0].median, m[4].median), 50)
	return nil
}

func callExtism(plugin *extism.Plugin) error {
	_, output, err := plugin.Call("wordcount", wordcountInput)
	return checkWordcount(output, err)
}

// compileForExtism compiles once, and sets no timeout or limit: Extism at its fastest.
func compileForExtism(ctx context.Context) (*extism.CompiledPlugin, error) {
	dir, err := os.MkdirTemp("", "toolhost-bench-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "plugin.wasm")
	cmd := exec.CommandContext(ctx, "go", "build", "-buildmode=c-shared", "-ldflags=-s -w", "-o", path, "./test/bench/testdata/extism")
	cmd.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm", "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building the Extism plugin: %w\n%s", err, out)
	}
	manifest := extism.Manifest{Wasm: []extism.Wasm{extism.WasmFile{Path: path}}}
	return extism.NewCompiledPlugin(ctx, manifest, extism.PluginConfig{EnableWasi: true}, nil)
}
