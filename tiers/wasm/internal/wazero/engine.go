// Package wazero runs modules on wazero, which needs no cgo. Package meter
// supplies the limits: wazero has no fuel, and its own deadline misses recursion.
package wazero

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/toolhost/toolhost/imports"
	"github.com/toolhost/toolhost/internal/wasmfile"
	"github.com/toolhost/toolhost/tiers/wasm/internal/engine"
	"github.com/toolhost/toolhost/tiers/wasm/internal/meter"
)

const outlineFile = "outline.wasm"

// Engine is wazero.
type Engine struct{}

// Name implements [engine.Engine].
func (Engine) Name() string { return "wazero" }

// Version implements [engine.Engine].
func (Engine) Version() string {
	return engine.ModuleVersion("github.com/tetratelabs/wazero") + " outlined, meter " + meter.Version
}

// configure matches Wasmtime, which cannot turn extended constants off.
func configure(c wazero.RuntimeConfig) wazero.RuntimeConfig {
	return c.WithCoreFeatures(api.CoreFeaturesV2 | experimental.CoreFeaturesExtendedConst).WithDebugInfoEnabled(false)
}

// Validate implements [engine.Engine]. wazero validates only by compiling, which its interpreter does fastest.
func (Engine) Validate(module []byte) error {
	ctx := context.Background()
	r := wazero.NewRuntimeWithConfig(ctx, configure(wazero.NewRuntimeConfigInterpreter()))
	_, err := r.CompileModule(ctx, module)
	return errors.Join(err, r.Close(ctx))
}

// Compile implements [engine.Engine].
func (Engine) Compile(module []byte, dir string) error {
	parsed, err := wasmfile.Parse(module)
	if err != nil {
		return err
	}
	parsed.JoinData() // each segment costs wazero several allocations, at each load
	metered, err := meter.Instrument(parsed.Encode())
	if err != nil {
		return err
	}
	if _, err := store([]byte(probe), dir); err != nil {
		return err
	}
	outline, err := store(metered, dir)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, outlineFile), outline, 0o600)
}

// A module has a runtime of its own, because wazero's cache belongs to a runtime.
type module struct {
	cache    wazero.CompilationCache
	runtime  wazero.Runtime
	compiled wazero.CompiledModule
}

// Open implements [engine.Engine].
func (Engine) Open(dir string) (engine.Module, error) {
	outline, err := os.ReadFile(filepath.Join(dir, outlineFile))
	if err != nil {
		return nil, err
	}
	m, err := newModule(dir)
	if err != nil {
		return nil, err
	}
	if err = checkFound(m.runtime, dir); err == nil {
		err = m.compile(outline)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// newModule returns one that has yet to be compiled, with wazero's cache in dir.
func newModule(dir string) (*module, error) {
	cache, err := wazero.NewCompilationCacheWithDir(dir)
	if err != nil {
		return nil, err
	}
	config := configure(wazero.NewRuntimeConfig()).WithCompilationCache(cache)
	return &module{cache: cache, runtime: wazero.NewRuntimeWithConfig(context.Background(), config)}, nil
}

// compile takes the code from the cache, or puts it there.
func (m *module) compile(binary []byte) (err error) {
	ctx := experimental.WithCompilationWorkers(context.Background(), runtime.GOMAXPROCS(0))
	if m.compiled, err = m.runtime.CompileModule(ctx, binary); err != nil {
		return err
	}
	return m.link(ctx)
}

// link defines the entries of the import table that the module uses, and nothing else.
func (m *module) link(ctx context.Context) error {
	used := map[[2]string]bool{}
	for _, f := range m.compiled.ImportedFunctions() {
		from, name, _ := f.Import()
		used[[2]string{from, name}] = true
	}
	builders := map[string]wazero.HostModuleBuilder{}
	for _, f := range imports.Table() {
		if !used[[2]string{f.Module, f.Name}] {
			continue
		}
		if builders[f.Module] == nil {
			builders[f.Module] = m.runtime.NewHostModuleBuilder(f.Module)
		}
		params, results := engine.Types(f)
		builders[f.Module].NewFunctionBuilder().WithGoFunction(serve(f), params, results).Export(f.Name)
	}
	for _, builder := range builders {
		if _, err := builder.Instantiate(ctx); err != nil {
			return err
		}
	}
	return nil
}

// fileFunctions returns wazero's own WASI by name. It is never linked: a guest
// reaches it only through those entries of the import table that call [guest.State.Files].
func fileFunctions(ctx context.Context) (map[string]api.GoModuleFunction, error) {
	r := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfigInterpreter())
	defer r.Close(ctx)
	wasi, err := wasi_snapshot_preview1.NewBuilder(r).Compile(ctx)
	if err != nil {
		return nil, err
	}
	functions := map[string]api.GoModuleFunction{}
	for name, definition := range wasi.ExportedFunctions() {
		functions[name] = definition.GoFunction().(api.GoModuleFunction)
	}
	return functions, nil
}

func (m *module) Close() {
	_ = m.runtime.Close(context.Background())
	_ = m.cache.Close(context.Background())
}
