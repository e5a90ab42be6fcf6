// Package test holds the checks that span packages.
package test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/toolhost/toolhost"

// dependencies returns, for each package that matches, all that it links.
func dependencies(t *testing.T, pattern string) map[string][]string {
	t.Helper()
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"/"+pattern).Output()
	if err != nil {
		t.Fatal(err)
	}
	all := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		all[fields[0]] = fields[1:]
	}
	if len(all) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return all
}

func TestImportsPointDown(t *testing.T) {
	layers := []string{"cmd", "worker", "host", "tiers", "manifests", "imports", "wasm-sdk"}
	layerOf := func(pkg string) int {
		return slices.IndexFunc(layers, func(layer string) bool { return strings.HasPrefix(pkg+"/", module+"/"+layer+"/") })
	}
	for pkg, links := range dependencies(t, "...") {
		for _, other := range links {
			if layerOf(other) >= 0 && layerOf(other) < layerOf(pkg) {
				t.Errorf("%s depends on %s, which is above it", pkg, other)
			}
		}
	}
}

func TestWhatStaysOut(t *testing.T) {
	engines := []string{"wasmtime", "wazero", "containerd"}
	for pattern, banned := range map[string][]string{
		"cmd/...":       {"extism"},
		"host":          append(engines, module+"/tiers/wasm", module+"/tiers/sandbox", "nats-io/nats.go", "nats-server"),
		"worker/client": append(engines, "nats-server"),
		"wasm-sdk/tool": {"github.com/", "golang.org/", "runtime/cgo"},
	} {
		for pkg, links := range dependencies(t, pattern) {
			for _, other := range links {
				if slices.ContainsFunc(banned, func(part string) bool { return strings.Contains(other, part) }) {
					t.Errorf("%s links %s", pkg, other)
				}
			}
		}
	}
}
