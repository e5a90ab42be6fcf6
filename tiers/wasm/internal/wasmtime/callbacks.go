//go:build cgo

package wasmtime

// #include <stddef.h>
// #include <stdint.h>
import "C"

import (
	"runtime/cgo"
	"unsafe"

	"github.com/toolhost/toolhost/imports"
	"github.com/toolhost/toolhost/internal/guest"
)

// table is all that the linker holds, and all that a guest can call.
var table = imports.Table()

//export toolhostImport
func toolhostImport(handle, index C.uintptr_t, values *C.uint64_t, count C.size_t, memory unsafe.Pointer, size C.size_t) C.int {
	in := cgo.Handle(handle).Value().(*instance)
	in.call.Memory = unsafe.Slice((*byte)(memory), size)
	result, err := table[index].Call(&in.call.State, unsafe.Slice((*uint64)(values), count))
	if err != nil {
		in.ended = err
		return 1
	}
	*values = C.uint64_t(result)
	return 0
}

//export toolhostExpired
func toolhostExpired(handle C.uintptr_t) C.int {
	in := cgo.Handle(handle).Value().(*instance)
	if in.call.Expired() {
		in.ended = guest.ErrExpired
		return 1
	}
	return 0
}
