package tool

import (
	"context"
	"errors"
	"unsafe"
)

//go:wasmimport toolhost_v1 input_read
//go:noescape
func inputRead(buffer unsafe.Pointer, length int32) int32

//go:wasmimport toolhost_v1 output_write
//go:noescape
func outputWrite(data unsafe.Pointer, length int32)

//go:wasmimport toolhost_v1 fail
//go:noescape
func fail(kind int32, message string)

// The kinds that fail takes.
const (
	toolError int32 = iota
	invalidInput
)

// smallInput saves most calls an allocation.
var smallInput [1024]byte

//go:wasmexport toolhost_call
func call(inputLength int32) {
	if registered == nil {
		fail(toolError, "this tool has no handler; its author must call tool.Handle from func init, because main never runs")
		return
	}
	reseed()
	input := smallInput[:]
	if int(inputLength) > len(input) {
		input = make([]byte, inputLength)
	}
	n := inputRead(unsafe.Pointer(unsafe.SliceData(input)), inputLength)
	if err := registered.call(context.Background(), input[:n:n], output{}); err != nil {
		kind := toolError
		if errors.Is(err, ErrInvalidInput) {
			kind = invalidInput
		}
		fail(kind, err.Error())
	}
}

type output struct{}

// Write takes one whole value from a json.Encoder, and leaves off the newline after it.
func (output) Write(value []byte) (int, error) {
	outputWrite(unsafe.Pointer(unsafe.SliceData(value)), int32(len(value)-1))
	return len(value), nil
}
