package imports

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"flag"
	"fmt"
	"go/build"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/toolhost/toolhost/internal/wasmfile"
)

var update = flag.Bool("update", false, "write surface.txt again")

func TestSurfaceIsRecorded(t *testing.T) {
	source, err := os.ReadFile("imports.go")
	if err != nil {
		t.Fatal(err)
	}
	var record bytes.Buffer
	fmt.Fprintf(&record, "# What a Wasm guest can import. Written by `go generate ./imports`.\n")
	fmt.Fprintf(&record, "imports.go sha256:%x\n\n", sha256.Sum256(source))
	for _, f := range Table() {
		fmt.Fprintf(&record, "%s.%s%s: %s; grant: %s; %s\n", f.Module, f.Name, f.Signature(), f.Kind, cmp.Or(f.Grant, "none"), f.Reason)
	}
	if *update {
		if err := os.WriteFile("surface.txt", record.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	recorded, err := os.ReadFile("surface.txt")
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(recorded, record.Bytes()) {
		t.Error("imports.go has changed: run `go generate ./imports`, and have both files reviewed")
	}
}

func TestThePackageIsOneFile(t *testing.T) {
	everything := build.Default
	everything.UseAllFiles = true
	pkg, err := everything.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	if got := slices.Concat(pkg.GoFiles, pkg.CgoFiles, pkg.CFiles, pkg.SFiles); !slices.Equal(got, []string{"imports.go"}) {
		t.Errorf("source files are %v; all that a guest can reach belongs in imports.go", got)
	}
}

// wazero's WASI is an independent list of preview 1's functions and their types.
func TestEveryWASIFunctionIsListed(t *testing.T) {
	runtime := wazero.NewRuntimeWithConfig(t.Context(), wazero.NewRuntimeConfigInterpreter())
	defer runtime.Close(t.Context())
	reference, err := wasi_snapshot_preview1.NewBuilder(runtime).Compile(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	types := func(from []byte) (to []wasmfile.ValueType) {
		for _, b := range from {
			to = append(to, wasmfile.ValueType(b))
		}
		return to
	}
	for name, f := range reference.ExportedFunctions() {
		signature := wasmfile.FuncType{Params: types(f.ParamTypes()), Results: types(f.ResultTypes())}
		if _, err := Check(wasi, name, signature.String()); err != nil {
			t.Error(err)
		}
	}
	listed := slices.DeleteFunc(Table(), func(f Func) bool { return f.Module != wasi })
	if got, want := len(listed), len(reference.ExportedFunctions()); got != want {
		t.Errorf("the table has %d WASI functions, and preview 1 has %d", got, want)
	}
}

func TestCheckNamesWhatItRefuses(t *testing.T) {
	for _, c := range []struct{ module, name, signature, want string }{
		{"env", "system", "(i32) -> i32", `"env.system"`},
		{"wasi_unstable", "fd_write", "(i32, i32, i32, i32) -> i32", `"wasi_unstable.fd_write"`},
		{wasi, "proc_exit", "(i64)", "proc_exit as (i64), but it is (i32)"},
		{"env", "\x1b[2J", "()", `"env.\x1b[2J"`},
	} {
		if _, err := Check(c.module, c.name, c.signature); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %s", err, c.want)
		}
	}
}
