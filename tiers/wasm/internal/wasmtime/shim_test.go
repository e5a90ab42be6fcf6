//go:build cgo

package wasmtime

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A C compiler refuses two declarations of one function that differ.
func TestShimAgreesWithWasmtimesHeaders(t *testing.T) {
	ask := func(args ...string) string {
		out, err := exec.Command("go", args...).Output()
		if err != nil {
			t.Fatal(err)
		}
		return strings.TrimSpace(string(out))
	}
	headers := filepath.Join(ask("list", "-f", "{{.Dir}}", enginePackage), "build", "include")
	cc := append(strings.Fields(ask("env", "CC")), "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-isystem", headers, "-include", "wasmtime.h", "shim.c")
	if out, err := exec.Command(cc[0], cc[1:]...).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
