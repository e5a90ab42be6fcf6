// Package meter rewrites a module to count its own fuel and call depth and to
// notice a request to stop, for an engine that does none of these soundly.
//
// It charges what Wasmtime does: one unit for entering a function, one for each
// instruction but those that only give structure, and one for each byte or
// element that a bulk instruction moves. The count is kept in a local, written
// to a global around calls, and checked wherever unbounded work could follow:
// at function entries, loop heads and bulk instructions.
package meter

import (
	"fmt"

	wf "github.com/toolhost/toolhost/internal/wasmfile"
)

// Version is part of the key of cached code. Raise it when Instrument's output changes.
const Version = "1"

// The mutable i64 globals that Instrument exports. The host sets each before a call.
const (
	// Slice and Reserve add up to the fuel that is left. The host puts all of it in Reserve.
	Slice   = "toolhost:slice"
	Reserve = "toolhost:reserve"
	// Depth is how much deeper calls may nest.
	Depth = "toolhost:depth"
	// Stop ends the guest within a slice, once it is not zero.
	Stop = "toolhost:stop"
	// Cause tells the meter's own traps from the guest's, for which it stays zero.
	Cause = "toolhost:cause"
)

// The values of [Cause].
const (
	OutOfFuel = iota + 1
	Stopped
	TooDeep
)

const (
	// MaxDepth is what Depth starts at: as many frames as Wasmtime's stack holds of the smallest.
	MaxDepth = 1 << 16
	// bytesPerDepth makes a long function, whose frame is large, count as several.
	bytesPerDepth = 4 << 10
	// sliceSize is about a millisecond of work.
	sliceSize = 1 << 20
	// maxLocals bounds what a few bytes of declarations can make an engine allocate.
	maxLocals = 16 << 20
)

type meter struct {
	slice, reserve, depth, stop, cause uint32 // globals
	refuel                             uint32 // a function
	blockTypes                         map[string]uint32
}

// Instrument returns a metered module. Its input must be valid, since an
// invalid one could name what is added; have a memory; and import no globals.
func Instrument(binary []byte) ([]byte, error) {
	module, err := wf.Parse(binary)
	if err != nil {
		return nil, err
	}
	global := func(name string) uint32 {
		index := module.AddGlobal(wf.I64)
		module.AddExport(name, wf.KindGlobal, index)
		return index
	}
	m := meter{
		slice: global(Slice), reserve: global(Reserve), depth: global(Depth), stop: global(Stop), cause: global(Cause),
		refuel: uint32(len(module.Funcs)), blockTypes: addBlockTypes(module),
	}
	var locals int64
	err = module.RewriteCode(func(body *wf.Body) wf.Code {
		locals += int64(body.Locals)
		return m.instrument(body)
	})
	if err != nil {
		return nil, err
	}
	if locals > maxLocals {
		return nil, fmt.Errorf("the module's functions have %d locals, and the ceiling is %d", locals, maxLocals)
	}
	i64 := []wf.ValueType{wf.I64}
	module.AddFunc(wf.FuncType{Params: i64, Results: i64}, m.refuelCode())
	return module.Encode(), nil
}

// addBlockTypes adds a signature with no parameters for each list of results.
func addBlockTypes(module *wf.Module) map[string]uint32 {
	indexes := map[string]uint32{}
	var added []wf.FuncType
	for _, t := range module.Types {
		if _, ok := indexes[string(t.Results)]; !ok {
			indexes[string(t.Results)] = uint32(len(module.Types) + len(added))
			added = append(added, wf.FuncType{Results: t.Results})
		}
	}
	module.AddTypes(added...)
	return indexes
}

// refuelCode takes what is left of a slice, which is zero or less, and returns the next.
func (m meter) refuelCode() wf.Code {
	const left = 0
	c := wf.Code{}.Index(wf.OpGlobalGet, m.reserve).Index(wf.OpLocalGet, left).Op(wf.OpI64Add).Index(wf.OpLocalTee, left)
	c = c.Index(wf.OpGlobalSet, m.reserve).Const(wf.I64, 0).Index(wf.OpGlobalSet, m.slice)
	c = m.trapIf(c.Index(wf.OpLocalGet, left).Const(wf.I64, 0).Op(wf.OpI64LeS), OutOfFuel)
	// Growing by nothing returns to Go for a moment, where the scheduler and the collector get their turn.
	c = c.Const(wf.I32, 0).Index(wf.OpMemoryGrow, 0).Op(wf.OpDrop)
	c = m.trapIf(c.Const(wf.I64, 0).Index(wf.OpGlobalGet, m.stop).Op(wf.OpI64LtS), Stopped)
	c = c.Const(wf.I64, sliceSize).Index(wf.OpLocalGet, left).Op(wf.OpI64LtS).If()
	c = c.Const(wf.I64, sliceSize).Index(wf.OpLocalSet, left).Op(wf.OpEnd)
	c = c.Index(wf.OpGlobalGet, m.reserve).Index(wf.OpLocalGet, left).Op(wf.OpI64Sub).Index(wf.OpGlobalSet, m.reserve)
	return c.Index(wf.OpLocalGet, left).Index(wf.OpGlobalSet, m.slice).Index(wf.OpLocalGet, left)
}

func (m meter) trapIf(c wf.Code, cause int64) wf.Code {
	return c.If().Const(wf.I64, cause).Index(wf.OpGlobalSet, m.cause).Op(wf.OpUnreachable, wf.OpEnd)
}
