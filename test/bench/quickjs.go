//go:build cgo

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	wt "github.com/bytecodealliance/wasmtime-go/v48"

	"github.com/toolhost/toolhost/internal/build/quickjs"
)

// newQuickJSEachCall is the usual way to isolate calls, at its fastest: the same engine is compiled
// once, with no fuel, and each call starts an instance of it and runs the tool's script and nothing else.
func newQuickJSEachCall(ctx context.Context) (func() error, error) {
	binary, err := quickjs.Engine(ctx)
	if err != nil {
		return nil, err
	}
	source, err := os.ReadFile(filepath.Join(scriptDir, "main.js"))
	if err != nil {
		return nil, err
	}
	script := fmt.Appendf(bytes.Replace(source, []byte("export default "), nil, 1), "JSON.stringify(count(JSON.parse(%q)))\x00", wordcountInput)
	engine := wt.NewEngine()
	module, err := wt.NewModule(engine, binary)
	if err != nil {
		return nil, err
	}
	linker := wt.NewLinker(engine)
	for _, imp := range module.Imports() {
		t := imp.Type().FuncType()
		zeros := make([]wt.Val, len(t.Results()))
		for i := range zeros {
			zeros[i] = wt.ValI32(0)
		}
		if err := linker.FuncNew(imp.Module(), *imp.Name(), t, func(*wt.Caller, []wt.Val) ([]wt.Val, *wt.Trap) { return zeros, nil }); err != nil {
			return nil, err
		}
	}
	return func() error {
		store := wt.NewStore(engine)
		defer store.Close()
		instance, err := linker.Instantiate(store, module)
		if err != nil {
			return err
		}
		call := func(name string, args ...any) int32 {
			result, failure := instance.GetFunc(store, name).Call(store, args...)
			err = errors.Join(err, failure)
			pointer, _ := result.(int32)
			return pointer
		}
		call("_initialize")
		call("qjs_init")
		memory, at := instance.GetExport(store, "memory").Memory(), call("malloc", len(script))
		copy(memory.UnsafeData(store)[at:], script)
		end := at + int32(len(script)) - 1
		at = call("qjs_get_string", call("qjs_eval", at, end-at, end, 0))
		output, _, _ := bytes.Cut(memory.UnsafeData(store)[at:], []byte{0})
		return checkWordcount(output, err)
	}, nil
}
