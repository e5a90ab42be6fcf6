// Package languages tests the SDKs for C, Rust, JavaScript and Python as they ship:
// built by internal/build, and called through a Host on real tiers.
package languages

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/internal/testtools"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/gvisor"
	"github.com/toolhost/toolhost/tiers/wasm"
	wasmsdk "github.com/toolhost/toolhost/wasm-sdk"
)

const grants = "grants: {egress: [{host: api.example.com, methods: [GET, POST]}]}\n"

// A served tool is the only one of its Host.
type served struct {
	host *host.Host
	// warnings is what the tier logged while loading, such as that it took no snapshot.
	warnings string
}

func write(t testing.TB, dir string, files map[string]string) string {
	t.Helper()
	for name, text := range files {
		name = filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func serve(t testing.TB, tier tiers.Tier, dir string) served {
	t.Helper()
	t.Cleanup(func() { _ = tier.Close() })
	h, err := host.New(host.Config{Tiers: []tiers.Tier{tier}, TrustManifests: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = h.Close() })
	if err := h.Load(t.Context(), dir); err != nil {
		t.Fatal(err)
	}
	return served{host: h}
}

// serveModule builds the source in a folder, and serves it with more lines for its manifest.
func serveModule(t testing.TB, source, engine, manifest string) served {
	t.Helper()
	var log strings.Builder
	tier, err := wasm.New(wasm.Config{Engine: engine, Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))})
	if err != nil {
		t.Fatal(err)
	}
	s := serve(t, tier, write(t, t.TempDir(), map[string]string{
		"tool.yaml": "name: probe\nrun: {wasm: tool.wasm}\n" + manifest, "tool.wasm": string(testtools.Module(t, source)),
	}))
	s.warnings = log.String()
	return s
}

func openSandboxes(ctx context.Context) (tiers.Tier, error) { return gvisor.New(ctx, gvisor.Config{}) }

func servePython(t *testing.T, main string, files map[string]string) served {
	t.Helper()
	installtest.Require(t)
	tier, err := openSandboxes(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	dir := write(t, t.TempDir(), map[string]string{"main.py": main, "toolhost.py": string(wasmsdk.Files("python")["toolhost.py"])})
	return serve(t, tier, write(t, dir, files))
}

func (s served) call(t testing.TB, op, value string) (host.Result, error) {
	return s.host.Call(t.Context(), host.Request{Tool: "probe", Input: []byte(`{"op":"` + op + `","value":` + value + `}`), HTTP: mockAPI{}})
}

func (s served) output(t testing.TB, op, value string) string {
	t.Helper()
	result, err := s.call(t, op, value)
	if err != nil {
		t.Fatalf("%s %.200s: %v\n%s", op, value, err, result.Log)
	}
	return string(result.Output)
}

func (s served) wantOutput(t testing.TB, op, value, want string) {
	t.Helper()
	if got := s.output(t, op, value); got != want {
		t.Errorf("%s %.300s:\ngot  %.300s\nwant %.300s", op, value, got, want)
	}
}

// wantFailure returns the call's message and log.
func (s served) wantFailure(t testing.TB, op, value string, code tiers.Code) (message, log string) {
	t.Helper()
	result, err := s.call(t, op, value)
	if err == nil || tiers.AsError(err).Code != code {
		t.Fatalf("%s %.200s: got %.200s, %v; want %s", op, value, result.Output, err, code)
	}
	return tiers.AsError(err).Message, string(result.Log)
}

func wantIn(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("there is no %q in:\n%s", part, got)
		}
	}
}
