// Package build compiles a tool in Go, C, Rust, JavaScript or TypeScript to
// WebAssembly, and stores a Go tool's schemas in its module. It runs no part of the tool.
// The same source and toolchain give the same bytes, whatever the folder and the user's settings.
package build

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/toolhost/toolhost/internal/wasmfile"
	"github.com/toolhost/toolhost/manifests"
)

// ErrNoSource means that a tool is not a Wasm module with source in its folder.
var ErrNoSource = errors.New("no source to build")

// Ensure builds a first-party tool if its module is missing or stale, and
// reports whether it did. It leaves alone any tool with no source, and a
// third-party tool, whose source is compiled only when someone asks for that.
func Ensure(ctx context.Context, m *manifests.Manifest) (built bool, err error) {
	if m.Trust.ThirdParty {
		return false, nil
	}
	if m.Run.Plugin != "" {
		return Plugin(ctx, m)
	}
	stale, err := Stale(ctx, m)
	if err != nil || !stale {
		return false, err
	}
	return true, Build(ctx, m)
}

// Stale reports whether a tool has source, and its module is not known to be what that builds now.
func Stale(ctx context.Context, m *manifests.Manifest) (bool, error) {
	if !hasSource(m) {
		return false, nil
	}
	src, err := makePlan(ctx, filepath.Dir(m.Path))
	if err != nil {
		return false, err
	}
	module, err := os.ReadFile(filepath.Join(src.dir, m.Run.Wasm))
	return err != nil || !src.isRecorded(module), nil
}

// Build compiles a tool and replaces its module in one step.
func Build(ctx context.Context, m *manifests.Manifest) error {
	module, err := Module(ctx, m)
	if err != nil {
		return err
	}
	if err := replaceFile(filepath.Dir(m.Path), filepath.FromSlash(m.Run.Wasm), module); err != nil {
		return fmt.Errorf("cannot write the module of %s: %w", m.Path, err)
	}
	return nil
}

// Module compiles a tool, and writes nothing in its folder.
func Module(ctx context.Context, m *manifests.Manifest) ([]byte, error) {
	dir := filepath.Dir(m.Path)
	if !hasSource(m) {
		return nil, fmt.Errorf("%s: %w", dir, ErrNoSource)
	}
	return Update(ctx, dir, nil)
}

// Update returns the module that the source in dir builds, which is
// previous, with nothing compiled, if that is known to be up to date.
func Update(ctx context.Context, dir string, previous []byte) ([]byte, error) {
	src, err := makePlan(ctx, dir)
	if err != nil {
		return nil, err
	}
	if previous != nil && src.isRecorded(previous) {
		return previous, nil
	}
	// Code and schemas are read at different moments, so an edit between them means another round.
	for range 3 {
		module, err := src.compile(ctx)
		if err != nil {
			return nil, err
		}
		before := src.fingerprint
		if src, err = makePlan(ctx, dir); err != nil {
			return nil, err
		}
		if src.fingerprint == before {
			src.record(module)
			return module, nil
		}
	}
	return nil, fmt.Errorf("cannot build %s: its source keeps changing", dir)
}

func hasSource(m *manifests.Manifest) bool {
	return m.Run.Wasm != "" && len(mainFiles(filepath.Dir(m.Path))) > 0
}

func (s *source) compile(ctx context.Context) ([]byte, error) {
	if !s.usesSDK() {
		return s.link(ctx, "exe", "")
	}
	// The compiler goes first, as it explains broken code best.
	binary, err := s.link(ctx, "c-shared", "")
	if err != nil {
		return nil, err
	}
	found, err := s.analyse()
	if err != nil {
		return nil, fmt.Errorf("cannot build %s:\n%w", s.name, err)
	}
	if found.seededAt != "" {
		if binary, err = s.link(ctx, "c-shared", fmt.Sprintf("-X %q", sdkPath+".seededAt="+found.seededAt)); err != nil {
			return nil, err
		}
	}
	module, err := wasmfile.Parse(binary)
	if err != nil {
		return nil, fmt.Errorf("cannot build %s with %s: %w", s.name, s.version, err)
	}
	if err := module.SetDescription(found.description); err != nil {
		return nil, err
	}
	return module.Encode(), nil
}

func (s *source) link(ctx context.Context, mode, linkerFlags string) ([]byte, error) {
	temp, err := os.MkdirTemp("", "toolhost-build-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(temp)
	output := filepath.Join(temp, "tool.wasm")
	// With -s, a trap's frames would have no names.
	if _, err := s.run(ctx, "build", "-buildmode="+mode, "-ldflags=-w -buildid= "+linkerFlags, "-o", output, "."); err != nil {
		return nil, err
	}
	return os.ReadFile(output)
}

// replaceFile is atomic, stays within dir whatever links it holds, and does not touch a file that is already right.
func replaceFile(dir, name string, data []byte) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if old, err := root.ReadFile(name); err == nil && bytes.Equal(old, data) {
		return nil
	}
	if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	temp := filepath.Join(filepath.Dir(name), "."+rand.Text()+".tmp")
	if err = root.WriteFile(temp, data, 0o644); err == nil {
		err = root.Rename(temp, name)
	}
	if err != nil {
		_ = root.Remove(temp)
	}
	return err
}
