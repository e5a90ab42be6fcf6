//go:build cgo

// Package wasmtime runs modules on Wasmtime, with its fuel and its epochs.
package wasmtime

// #include <stdlib.h>
// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	wt "github.com/bytecodealliance/wasmtime-go/v48"

	"github.com/toolhost/toolhost/imports"
	"github.com/toolhost/toolhost/tiers/wasm/internal/engine"
)

const (
	enginePackage = "github.com/bytecodealliance/wasmtime-go/v48"
	codeFile      = "module.cwasm"
	// maxStack is the guest's share of the stack of the thread that calls it.
	maxStack = 1 << 20
)

// Engine is Wasmtime.
type Engine struct{}

// shared is the process's one engine. It holds no state of any guest.
var shared = sync.OnceValue(func() *wt.Engine {
	c := wt.NewConfig()
	c.SetConsumeFuel(true)
	c.SetEpochInterruption(true)
	c.SetMaxWasmStack(maxStack)
	c.SetCraneliftOptLevel(wt.OptLevelSpeed)
	c.SetNativeUnwindInfo(runtime.GOOS == "windows") // only debuggers need it, and it slows loading
	// WebAssembly 2.0 and no more: both engines run it, and each proposal is more to trust.
	for _, disable := range []func(bool){
		c.SetWasmThreads, c.SetWasmRelaxedSIMD, c.SetWasmMultiMemory, c.SetWasmMemory64, c.SetWasmTailCall,
		c.SetWasmWideArithmetic, c.SetWasmGC, c.SetWasmFunctionReferences, c.SetWasmExceptions,
	} {
		disable(false)
	}
	return wt.NewEngineWithConfig(c)
})

var linker = sync.OnceValues(func() (*wt.Linker, error) {
	if err := checkThreadStack(); err != nil {
		return nil, err
	}
	l := wt.NewLinker(shared())
	for i, f := range table {
		module, name, signature := C.CString(f.Module), C.CString(f.Name), funcType(f)
		failure := C.shim_define(native(l), module, name, native(signature), C.uintptr_t(i))
		C.free(unsafe.Pointer(module))
		C.free(unsafe.Pointer(name))
		signature.Close()
		if failure != nil {
			return nil, fmt.Errorf("linking %s: %w", f.Name, consume(C.shim_outcome{error: failure}))
		}
	}
	return l, nil
})

func funcType(f imports.Func) *wt.FuncType {
	kinds := map[byte]wt.ValKind{engine.I32: wt.KindI32, engine.I64: wt.KindI64}
	convert := func(types []byte) (converted []*wt.ValType) {
		for _, t := range types {
			converted = append(converted, wt.NewValType(kinds[t]))
		}
		return converted
	}
	params, results := engine.Types(f)
	return wt.NewFuncType(convert(params), convert(results))
}

// native returns the C object behind one of wasmtime-go's, which the caller must keep alive.
func native(wrapper any) unsafe.Pointer {
	return reflect.ValueOf(wrapper).Elem().FieldByName("_ptr").UnsafePointer()
}

// nativeValue returns the address of the C struct inside a Func or a Memory.
func nativeValue(wrapper any) unsafe.Pointer {
	return reflect.ValueOf(wrapper).Elem().FieldByName("val").Addr().UnsafePointer()
}

// Name implements [engine.Engine].
func (Engine) Name() string { return "wasmtime" }

// Version implements [engine.Engine]. Wasmtime also refuses code made under other settings.
func (Engine) Version() string {
	return engine.ModuleVersion(enginePackage)
}

// Validate implements [engine.Engine].
func (Engine) Validate(module []byte) error { return oneLine(wt.ModuleValidate(shared(), module)) }

// Compile implements [engine.Engine].
func (Engine) Compile(module []byte, dir string) error {
	compiled, err := wt.NewModule(shared(), module)
	if err != nil {
		return oneLine(err)
	}
	defer compiled.Close()
	code, err := compiled.Serialize()
	if err != nil {
		return oneLine(err)
	}
	return os.WriteFile(filepath.Join(dir, codeFile), code, 0o600)
}

// Open implements [engine.Engine].
func (Engine) Open(dir string) (engine.Module, error) {
	compiled, err := wt.NewModuleDeserializeFile(shared(), filepath.Join(dir, codeFile))
	if err != nil {
		return nil, oneLine(err)
	}
	return module{compiled}, nil
}

// oneLine folds Wasmtime's list of causes.
func oneLine(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(strings.Join(strings.Fields(strings.ReplaceAll(err.Error(), "\n\nCaused by:", ":")), " "))
}
