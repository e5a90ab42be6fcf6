package build

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/plaintext"
)

// keptSettings are the user's Go settings that say where things are, and not
// how they compile. All others, such as GOFLAGS and GOEXPERIMENT, are dropped.
var keptSettings = []string{"GOAUTH", "GOCACHE", "GOCACHEPROG", "GOINSECURE", "GOMODCACHE", "GONOPROXY", "GONOSUMDB",
	"GOPATH", "GOPRIVATE", "GOPROXY", "GOSUMDB", "GOTMPDIR", "GOTOOLCHAIN", "GOVCS"}

// The link drops debugging information, so making it would only cost time.
var fixedSettings = []string{"GOENV=off", "GOWORK=off", "GOOS=wasip1", "GOARCH=wasm", "CGO_ENABLED=0",
	"GOFLAGS=-trimpath -buildvcs=false -pgo=off -gcflags=all=-dwarf=false"}

// A toolchain runs the go command in one tool's folder.
type toolchain struct {
	name    string // the folder, as the user wrote it
	dir     string // the folder, absolute
	env     []string
	version string
}

func findToolchain(ctx context.Context, dir string) (*toolchain, error) {
	t := &toolchain{name: dir}
	var err error
	if t.dir, err = filepath.Abs(dir); err == nil {
		t.dir, err = filepath.EvalSymlinks(t.dir) // a linked folder's module is above the folder, not the link
	}
	if err != nil {
		return nil, err
	}
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		isGo := strings.HasPrefix(name, "GO") && (!strings.Contains(name, "_") || name[2] == '_') // GOOGLE_... is not
		if !isGo || name == "GOENV" || name == "GOROOT" || slices.Contains(keptSettings, name) {
			t.env = append(t.env, variable)
		}
	}
	// Asking first keeps what `go env -w` stored, before that file is turned off.
	t.env = append(t.env, "GOWORK=off", "PWD="+t.dir)
	out, err := t.run(ctx, append([]string{"env", "-json", "GOVERSION", "GOMOD"}, keptSettings...)...)
	if err != nil {
		return nil, err
	}
	var settings map[string]string
	if err := json.Unmarshal(out, &settings); err != nil {
		return nil, fmt.Errorf("cannot read the output of `go env`: %w", err)
	}
	if file := settings["GOMOD"]; file == "" || file == os.DevNull {
		return nil, fmt.Errorf("cannot build %s: it is in no Go module; run `go mod init NAME` and `go mod tidy` there", dir)
	}
	for _, name := range keptSettings {
		t.env = append(t.env, name+"="+settings[name])
	}
	t.env, t.version = append(t.env, fixedSettings...), settings["GOVERSION"]
	return t, nil
}

func (t *toolchain) run(ctx context.Context, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = t.dir, t.env, &stderr, time.Second
	out, err := cmd.Output()
	switch {
	case err == nil:
		return out, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("cannot build %s: %w", t.name, context.Cause(ctx))
	case errors.Is(err, exec.ErrNotFound):
		return nil, fmt.Errorf("cannot build %s: there is no go command on PATH; install Go from https://go.dev/dl/, "+
			"or use a folder that holds the built module without its source", t.name)
	}
	return nil, fmt.Errorf("cannot build %s:\n%s", t.name, cmp.Or(t.tidy(stderr.String()), err.Error()))
}

// tidy makes the compiler's paths usable from where the user stands, and its text safe for a terminal.
func (t *toolchain) tidy(messages string) string {
	var lines []string
	for line := range strings.Lines(messages) {
		if strings.HasPrefix(line, "# ") || strings.HasPrefix(line, "go: downloading ") {
			continue
		}
		line = strings.TrimRight(line, "\r\n")
		if file, rest, ok := strings.Cut(line, ".go:"); ok && !strings.ContainsAny(file, " \t") && !filepath.IsAbs(file) {
			line = filepath.Join(t.name, file) + ".go:" + rest
		}
		lines = append(lines, plaintext.Line(strings.ReplaceAll(line, "\t", "    ")))
	}
	return strings.Join(lines, "\n")
}
