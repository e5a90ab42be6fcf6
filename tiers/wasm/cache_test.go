//go:build cgo

package wasm

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/toolhost/toolhost/tiers/wasm/internal/meter"
	"github.com/toolhost/toolhost/tiers/wasm/internal/program"
)

const sayHi = `(i32.store16 (i32.const 100) (i32.const 0x6968)) (call $print (i32.const 1) (i32.const 100) (i32.const 2))`

func TestCacheCompilesOnceAndMendsItself(t *testing.T) {
	hi := command(t, sayHi)
	for _, e := range engines {
		var log bytes.Buffer
		config := Config{
			Engine: e.Name(), CacheDir: filepath.Join(t.TempDir(), "new"),
			Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})),
		}
		compilesAfterLoads := func(loads int) int {
			var wg sync.WaitGroup
			for range loads {
				wg.Go(func() {
					if got := output(t, load(t, newTier(t, config), hi), ""); got != "hi" {
						t.Errorf("got %q", got)
					}
				})
			}
			wg.Wait()
			return strings.Count(log.String(), "compiled a module")
		}
		if n := compilesAfterLoads(20); n != 1 {
			t.Fatalf("%s: %d compiles for 20 loads at once", e.Name(), n)
		}

		var files []string
		_ = filepath.Walk(config.CacheDir, func(path string, info fs.FileInfo, _ error) error {
			if info.Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows" {
				t.Errorf("%s has mode %v", path, info.Mode())
			}
			if !info.IsDir() {
				files = append(files, path)
			}
			return nil
		})
		for i, path := range files {
			data, _ := os.ReadFile(path)
			data[len(data)/2] ^= 1
			_ = os.Remove(path) // loaded code is mapped from it
			if err := os.WriteFile(path, data, 0o600); err != nil {
				t.Fatal(err)
			}
			if n := compilesAfterLoads(1); n != i+2 {
				t.Errorf("%s: no compile after damage to %s", e.Name(), path)
			}
		}
	}
}

func TestCacheRefusesAFolderThatOthersCanWrite(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no permission bits")
	}
	dir := t.TempDir()
	if err := os.Chmod(dir, 0o777); err != nil {
		t.Fatal(err)
	}
	if _, err := New(Config{CacheDir: dir}); err == nil || !strings.Contains(err.Error(), "chmod go-w") {
		t.Errorf("got %v", err)
	}
}

func TestWithNoHomeTheCacheIsTemporary(t *testing.T) {
	for _, name := range []string{"HOME", "XDG_CACHE_HOME", "LocalAppData"} {
		t.Setenv(name, "")
	}
	tier, err := New(Config{})
	if err != nil {
		t.Fatal(err)
	}
	got := output(t, load(t, tier, command(t, sayHi)), "")
	if err := tier.Close(); got != "hi" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := os.Stat(tier.temporary); tier.temporary == "" || err == nil {
		t.Errorf("%q is still there", tier.temporary)
	}
}

func TestCompilingIsBounded(t *testing.T) {
	heavy := command(t, strings.Repeat(`(loop (br_if 0 (i32.load (i32.const 0))))`, 100_000))
	for _, e := range engines {
		for want, config := range map[string]Config{
			"longer than the ceiling of 50ms": {CompileTimeout: 50 * time.Millisecond},
			"more than the ceiling of 16 MiB": {CompileMemory: 16 << 20},
		} {
			config.Engine, config.CacheDir = e.Name(), t.TempDir()
			if _, err := newTier(t, config).Load(t.Context(), newTool(heavy)); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", e.Name(), err, want)
			}
			if left, _ := os.ReadDir(config.CacheDir); len(left) > 0 {
				t.Errorf("%s: left %v", e.Name(), left)
			}
		}
	}
}

// Caches outlive upgrades, so a rewriter whose output changes needs a new version.
func TestRewritersMatchTheirVersions(t *testing.T) {
	sample := assemble(t, `(module (memory 1) (table 1 funcref) (global (mut f64) (f64.const 0)) (start $f) (export "_start" (func $f))
		(func $f (loop (if (memory.grow (i32.const 1)) (then (call $f) (return)) (else (call_indirect (i32.const 0))))
			(memory.fill (i32.const 0) (i32.const 0) (i32.const 1)) (br_table 0 1 (i32.const 0)) unreachable)))`)
	rewritten, err := program.Rewrite(sample)
	if err != nil {
		t.Fatal(err)
	}
	metered, err := meter.Instrument(rewritten)
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintf("%s %.6x %s %.6x", program.RewriteVersion, sha256.Sum256(rewritten), meter.Version, sha256.Sum256(metered))
	if want := "1 be36941772c6 1 1acc6316cc7c"; got != want {
		t.Errorf("got %q, want %q: raise the version of the rewriter that changed, then update this test", got, want)
	}
}
