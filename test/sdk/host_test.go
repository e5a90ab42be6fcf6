// Package sdk tests the Go SDK and the Wasm examples as they ship: built by
// internal/build, and called through a Host on the real Wasm tier.
package sdk

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/testtools"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/wasm"
)

// A served tool is the only one of its Host.
type served struct {
	t    *testing.T
	host *host.Host
	// warnings is what the tier logged while loading, such as that it took no snapshot.
	warnings string
}

func serve(t *testing.T, dir string) served {
	t.Helper()
	var log strings.Builder
	tier, err := wasm.New(wasm.Config{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tier.Close() })
	h, err := host.New(host.Config{Tiers: []tiers.Tier{tier}, TrustManifests: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { h.Close() })
	if err := h.Load(t.Context(), dir); err != nil {
		t.Fatal(err)
	}
	return served{t, h, log.String()}
}

// serveTestdata serves a tool of testdata, with more lines for its manifest.
func serveTestdata(t *testing.T, name, manifest string) served {
	t.Helper()
	dir := t.TempDir()
	for file, data := range map[string][]byte{
		"tool.yaml": []byte("name: " + name + "\nrun: {wasm: tool.wasm}\n" + manifest),
		"tool.wasm": testtools.Module(t, filepath.Join("testdata", name)),
	} {
		if err := os.WriteFile(filepath.Join(dir, file), data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return serve(t, dir)
}

func (s served) call(input string) (host.Result, error) {
	return s.host.Call(s.t.Context(), host.Request{Tool: s.host.List()[0].Name, Input: []byte(input)})
}

func (s served) output(input string) string {
	s.t.Helper()
	result, err := s.call(input)
	if err != nil {
		s.t.Fatalf("%.100s: %v\n%s", input, err, result.Log)
	}
	s.t.Logf("%d bytes in: %d fuel", len(input), result.Fuel)
	return string(result.Output)
}
