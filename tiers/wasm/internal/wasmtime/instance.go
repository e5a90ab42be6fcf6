//go:build cgo

package wasmtime

// #include <stdlib.h>
// #include "shim.h"
// #cgo noescape shim_call
// #cgo nocallback shim_memory
import "C"

import (
	"errors"
	"fmt"
	"regexp"
	"runtime/cgo"
	"strings"
	"unsafe"

	wt "github.com/bytecodealliance/wasmtime-go/v48"

	"github.com/toolhost/toolhost/tiers/wasm/internal/engine"
)

type module struct{ *wt.Module }

type instance struct {
	store *wt.Store
	inner *wt.Instance
	guest *C.shim_guest
	call  *engine.Call
	ended error // why a callback stopped the guest
}

func (m module) Instantiate(config engine.Config) (engine.Instance, error) {
	if len(config.Dirs) > 0 {
		return nil, errors.New("files are served by the wazero engine only")
	}
	l, err := linker()
	if err != nil {
		return nil, err
	}
	store := wt.NewStore(shared())
	store.Limiter(config.MemoryLimit, -1, 1, -1, 1)
	C.shim_watch_epoch(native(store))
	// Wasmtime fills tables and memory with code of its own, which is metered too.
	if err := store.SetFuel(1 << 62); err != nil {
		store.Close()
		return nil, err
	}
	inner, err := l.Instantiate(store, m.Module)
	if err != nil {
		store.Close()
		if strings.Contains(err.Error(), "mmap") {
			return nil, fmt.Errorf("%w; each instance reserves 4 GiB of address space, so lift `ulimit -v` or use the wazero engine", oneLine(err))
		}
		return nil, oneLine(err)
	}

	in := &instance{store: store, inner: inner, call: config.Call}
	in.guest = (*C.shim_guest)(C.malloc(C.sizeof_shim_guest))
	in.guest.handle = C.uintptr_t(cgo.NewHandle(in))
	in.guest.context = unsafe.Pointer(store.Context())
	memory := inner.GetExport(store, engine.MemoryExport)
	defer memory.Close()
	in.guest.memory = *(*[3]C.uint64_t)(nativeValue(memory.Memory()))
	return in, nil
}

func (in *instance) Func(name string) engine.Func {
	export := in.inner.GetExport(in.store, name)
	if export == nil {
		return nil
	}
	defer export.Close()
	f := export.Func()
	if f == nil {
		return nil
	}
	signature := f.Type(in.store)
	defer signature.Close()
	count := max(len(signature.Params()), len(signature.Results()))
	if count > C.SHIM_MAX_VALUES {
		return nil
	}
	value := nativeValue(f)
	return func(stack []uint64, fuel uint64) (uint64, error) {
		values := (*C.uint64_t)(unsafe.SliceData(stack[:count]))
		epochs.enter()
		outcome := C.shim_call(in.guest, value, values, C.size_t(count), C.uint64_t(fuel))
		epochs.leave()
		used := fuel - uint64(outcome.fuel_left)
		if outcome.trap == nil && outcome.error == nil {
			return used, nil
		}
		err := consume(outcome)
		if in.ended != nil {
			err, in.ended = in.ended, nil
		}
		return used, err
	}
}

var causes = map[C.int]string{
	0: engine.StackOverflow, 1: engine.BadAddress, 3: engine.BadTableEntry, 4: engine.BadTableEntry, 5: engine.BadSignature,
	6: engine.Overflow, 7: engine.DivideByZero, 8: engine.BadConversion, 9: engine.Unreachable,
}

const outOfFuel = 11

// frame matches a line such as "  0:  0x32c - module!function".
var frame = regexp.MustCompile(`(?m)^ *\d+: [^!\n]*!(.*)$`)

// consume frees a trap or an error and returns it as a Go error.
func consume(outcome C.shim_outcome) error {
	var message C.shim_bytes
	code := C.shim_consume(outcome, &message)
	defer C.free(message.data)
	text := C.GoStringN((*C.char)(message.data), C.int(message.size))
	if code == outOfFuel {
		return engine.ErrOutOfFuel
	}
	if cause, ok := causes[code]; ok {
		return &engine.Trap{Cause: cause, Frames: engine.Frames(text, frame)}
	}
	return errors.New(text)
}

func (in *instance) Memory() []byte {
	memory := C.shim_memory(in.guest)
	return unsafe.Slice((*byte)(memory.data), memory.size)
}

func (in *instance) Close() {
	in.store.Close()
	cgo.Handle(in.guest.handle).Delete()
	C.free(unsafe.Pointer(in.guest))
}
