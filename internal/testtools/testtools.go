// Package testtools builds tools for tests. It writes nothing in the
// repository, and keeps modules in the user's cache, so that any number of
// test processes share one build.
package testtools

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/toolhost/toolhost/internal/build"
	"github.com/toolhost/toolhost/manifests"
)

// start is the folder of the package under test, whatever a test changes to later.
var start, _ = os.Getwd()

// Example is [Build] for a folder of the repository's examples.
func Example(t testing.TB, name string) string {
	t.Helper()
	for dir := start; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return Build(t, filepath.Join(dir, "examples", name))
		}
	}
	t.Fatalf("no go.mod above %s", start)
	return ""
}

// Build returns a new temporary folder that holds a tool's manifest and its built module, and no source.
func Build(t testing.TB, dir string) string {
	t.Helper()
	m, err := manifests.Read(dir)
	if err != nil {
		t.Fatal(err)
	}
	manifest, err := os.ReadFile(m.Path)
	if err != nil {
		t.Fatal(err)
	}
	folder := t.TempDir()
	for name, data := range map[string][]byte{"tool.yaml": manifest, m.Run.Wasm: Module(t, dir)} {
		if err := os.WriteFile(filepath.Join(folder, name), data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

var modules sync.Map // by folder, of func() ([]byte, error)

// Module returns what the source in dir builds. It needs no manifest. The caller must not change the bytes.
// Without the compiler for C or Rust it skips the test, or fails it with CI=true.
func Module(t testing.TB, dir string) []byte {
	t.Helper()
	dir, err := filepath.Abs(dir)
	if err != nil {
		t.Fatal(err)
	}
	once, _ := modules.LoadOrStore(dir, sync.OnceValues(func() ([]byte, error) { return cachedModule(dir) }))
	module, err := once.(func() ([]byte, error))()
	if errors.Is(err, build.ErrNoCompiler) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	return module
}

func cachedModule(dir string) ([]byte, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return build.Update(context.Background(), dir, nil)
	}
	file := filepath.Join(cache, "toolhost", "test-modules", fmt.Sprintf("%x.wasm", sha256.Sum256([]byte(dir))))
	// Update checks the digest, so a missing or half-written file only costs a build.
	previous, _ := os.ReadFile(file)
	module, err := build.Update(context.Background(), dir, previous)
	if err == nil && !bytes.Equal(module, previous) && os.MkdirAll(filepath.Dir(file), 0o700) == nil {
		_ = os.WriteFile(file, module, 0o600)
	}
	return module, err
}
