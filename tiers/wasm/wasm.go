// Package wasm is the in-process tier. It runs SDK modules and WASI preview 1
// commands under fuel, a deadline and a memory limit, with the imports of
// package imports and no others. A module is initialised once, and an
// instance returns to that snapshot after every call.
//
// Modules are compiled in a child process, which is the running program
// started again. This package's init function takes that process over.
package wasm

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/wasm/internal/compiler"
	"github.com/toolhost/toolhost/tiers/wasm/internal/engine"
	"github.com/toolhost/toolhost/tiers/wasm/internal/pages"
	"github.com/toolhost/toolhost/tiers/wasm/internal/program"
)

// This is in init so that a program which embeds the tier has nothing to remember.
func init() { compiler.RunIfChild(engines) }

// Config sets up the tier. Its zero value works.
type Config struct {
	// Engine is "wasmtime" or "wazero". The default is Wasmtime, in builds with cgo.
	Engine string

	// CacheDir keeps compiled code, and no other user may be able to write to it.
	// The default is in the user's cache folder or, failing that, a temporary one.
	CacheDir string

	// CompileTimeout and CompileMemory bound the compiling of one module.
	// The defaults are 5 minutes and 4 GiB.
	CompileTimeout time.Duration
	CompileMemory  int64

	// SandboxDirs are the folders that a tool with a filesystem grant can open.
	// The tier does not confine file access, so only code that is itself inside a
	// sandbox may set them. Without them such a tool is refused. They need wazero.
	SandboxDirs []string

	// Preloaded, from a tier of the same engine, spares the first Load of its module the reading of the cache.
	Preloaded *Preloaded

	// Logger hears why a tool runs slowly. The default discards.
	Logger *slog.Logger
}

// Tier is the Wasm tier.
type Tier struct {
	cache       *compiler.Cache
	temporary   string // a cache to remove on Close
	sandboxDirs []string
	restore     pages.Method
	preloaded   atomic.Pointer[Preloaded]
	logger      *slog.Logger
}

// New returns the tier.
func New(config Config) (*Tier, error) {
	e, err := findEngine(config.Engine)
	if err != nil {
		return nil, err
	}
	t := &Tier{sandboxDirs: config.SandboxDirs, restore: pages.Best(), logger: cmp.Or(config.Logger, slog.New(slog.DiscardHandler))}
	t.preloaded.Store(config.Preloaded)
	limits := compiler.Limits{Time: cmp.Or(config.CompileTimeout, 5*time.Minute), Memory: cmp.Or(config.CompileMemory, 4<<30)}
	dir := config.CacheDir
	if dir == "" {
		if dir, err = t.defaultCacheDir(); err != nil {
			return nil, err
		}
	}
	if t.cache, err = compiler.NewCache(dir, e, limits, t.logger); err != nil {
		return nil, fmt.Errorf("the cache of compiled Wasm: %w", err)
	}
	t.logger.Debug("Wasm tier", "engine", e.Name(), "restore", t.restore, "cache", dir)
	return t, nil
}

// Engines names the engines of this build, the default first.
func Engines() []string {
	names := make([]string, len(engines))
	for i, e := range engines {
		names[i] = e.Name()
	}
	return names
}

func findEngine(name string) (engine.Engine, error) {
	for _, e := range engines {
		if name == "" || name == e.Name() {
			return e, nil
		}
	}
	if name == "wasmtime" {
		return nil, fmt.Errorf("this build has no cgo, and so no wasmtime; use the wazero engine, or build with CGO_ENABLED=1")
	}
	return nil, fmt.Errorf("unknown Wasm engine %q; the engines are wasmtime and wazero", name)
}

func (t *Tier) defaultCacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	if err == nil {
		dir = filepath.Join(dir, "toolhost", "wasm")
		if err = os.MkdirAll(dir, 0o700); err == nil {
			return dir, nil
		}
	}
	t.logger.Warn("compiled Wasm will not outlast this process", "cause", err)
	t.temporary, err = os.MkdirTemp("", "toolhost-wasm-")
	return t.temporary, err
}

// Level implements [tiers.Tier].
func (*Tier) Level() manifests.Tier { return manifests.Wasm }

// Load checks a tool's module against the import table, compiles it and initialises it.
func (t *Tier) Load(ctx context.Context, tool *manifests.Tool) (tiers.Runner, error) {
	r := &runner{manifest: &tool.Manifest, logger: t.logger, sandboxed: len(t.sandboxDirs) > 0}
	if tool.Module == nil {
		return nil, tiers.Errorf(tiers.TierUnavailable, "tool %q is no Wasm module, so the wasm tier cannot run it", tool.Name)
	}
	if tool.Grants.Filesystem != manifests.NoFilesystem {
		if r.dirs = t.sandboxDirs; len(r.dirs) == 0 {
			return nil, tiers.Errorf(tiers.TierUnavailable, "tool %q has a filesystem grant, which is served only inside a sandbox", tool.Name)
		}
	}
	var err error
	if r.program, err = program.Inspect(tool.Module); err != nil {
		return nil, err
	}
	if r.program.MinMemory > tool.Limits.Memory {
		return nil, tiers.Errorf(tiers.MemoryLimit, "tool %q needs %s of memory to start, and has %s; raise limits.memory",
			tool.Name, units.Size(r.program.MinMemory), units.Size(tool.Limits.Memory))
	}
	if r.module, err = t.code(ctx, tool.Module); err != nil {
		return nil, err
	}
	if err := r.prepare(ctx, t.restore); err != nil {
		_ = r.Close()
		return nil, err
	}
	return r, nil
}

// Close implements [tiers.Tier].
func (t *Tier) Close() error { return os.RemoveAll(t.temporary) }
