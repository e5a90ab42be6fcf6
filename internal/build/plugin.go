package build

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/manifests"
)

// Plugin compiles a plugin for this machine, and reports whether that changed it.
// A plugin with no Go source in its folder is left as it is.
func Plugin(ctx context.Context, m *manifests.Manifest) (changed bool, err error) {
	dir, name := filepath.Dir(m.Path), filepath.FromSlash(m.Run.Plugin)
	root, err := os.OpenRoot(dir)
	if err != nil {
		return false, err
	}
	defer root.Close()
	old, _ := root.ReadFile(name)
	program, err := PluginProgram(ctx, dir, old)
	if errors.Is(err, ErrNoSource) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if err = replaceFile(dir, name, program); err == nil {
		err = root.Chmod(name, 0o755)
	}
	if err != nil {
		return false, fmt.Errorf("cannot write the plugin of %s: %w", m.Path, err)
	}
	return !bytes.Equal(old, program), nil
}

// PluginProgram returns what the Go package in dir builds for this machine, and writes
// nothing there. If previous was built here and is up to date, nothing is linked.
func PluginProgram(ctx context.Context, dir string, previous []byte) ([]byte, error) {
	entries, _ := os.ReadDir(dir)
	if !slices.ContainsFunc(entries, func(e os.DirEntry) bool { return strings.HasSuffix(e.Name(), ".go") }) {
		return nil, fmt.Errorf("%s: %w", dir, ErrNoSource)
	}
	t, err := findToolchain(ctx, dir)
	if err != nil {
		return nil, err
	}
	t.env = append(t.env, "GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH)
	temp, err := os.MkdirTemp("", "toolhost-build-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(temp)
	// go believes the build ID in its output file, so only a program of our own making goes there.
	output, builds := filepath.Join(temp, "plugin"), receipt{dir: t.dir}
	if builds.isRecorded(previous) {
		_ = os.WriteFile(output, previous, 0o700)
	}
	if _, err := t.run(ctx, "build", "-buildmode=exe", "-ldflags=-s -w", "-o", output, "."); err != nil {
		return nil, err
	}
	program, err := os.ReadFile(output)
	if err == nil {
		builds.record(program)
	}
	return program, err
}
