package wazero

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"

	wf "github.com/toolhost/toolhost/internal/wasmfile"
	"github.com/toolhost/toolhost/tiers/wasm/internal/engine"
)

const additions = 10_000

// compiled returns the folder of a module whose function "sum" is long.
func compiled(t *testing.T) string {
	t.Helper()
	module, err := wf.Parse([]byte("\x00asm\x01\x00\x00\x00"))
	if err != nil {
		t.Fatal(err)
	}
	code := wf.Code{}.Const(wf.I64, 0)
	for range additions {
		code = code.Const(wf.I64, 1).Op(wf.OpI64Add)
	}
	module.AddEmptyMemory()
	module.AddExport(engine.MemoryExport, wf.KindMemory, 0)
	module.AddExport("sum", wf.KindFunc, module.AddFunc(wf.FuncType{Results: []wf.ValueType{wf.I64}}, code))
	dir := t.TempDir()
	if err := (Engine{}).Compile(module.Encode(), dir); err != nil {
		t.Fatal(err)
	}
	if len(codeFiles(dir)) == 0 {
		t.Skip("wazero only interprets on this machine")
	}
	return dir
}

func TestAnOutlineRunsItsModulesCode(t *testing.T) {
	dir := compiled(t)
	if outline, err := os.ReadFile(filepath.Join(dir, outlineFile)); err != nil || len(outline) > 512 {
		t.Fatalf("the outline has %d bytes, %v", len(outline), err)
	}
	m, err := Engine{}.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	in, err := m.Instantiate(engine.Config{Call: new(engine.Call)})
	if err != nil {
		t.Fatal(err)
	}
	defer in.Close()
	stack := []uint64{0}
	if fuel, err := in.Func("sum")(stack, 1<<20); err != nil || stack[0] != additions || fuel != 2*additions+2 {
		t.Errorf("got %d for %d fuel, %v", stack[0], fuel, err)
	}
}

func TestAnOutlineIsNeverRunInPlaceOfItsCode(t *testing.T) {
	dir := compiled(t)
	interpreter := wazero.NewRuntimeWithConfig(t.Context(), wazero.NewRuntimeConfigInterpreter())
	defer interpreter.Close(t.Context())
	if checkFound(interpreter, dir) == nil {
		t.Error("an interpreter would run the outline")
	}

	// A file's name depends on the processor.
	for _, file := range codeFiles(dir) {
		if err := os.Rename(filepath.Join(dir, file), filepath.Join(dir, file+"0")); err != nil {
			t.Fatal(err)
		}
	}
	for range 2 { // the first leaves the probe's outline, compiled
		if _, err := (Engine{}).Open(dir); err == nil || !strings.Contains(err.Error(), "another processor") {
			t.Errorf("got %v", err)
		}
	}
}
