package meter

import wf "github.com/toolhost/toolhost/internal/wasmfile"

// A function is one body being instrumented.
type function struct {
	meter
	code         wf.Code
	fuel, length uint32 // added locals
	owed         int64  // for the instructions since the last charge
}

func (m meter) instrument(body *wf.Body) wf.Code {
	f := function{meter: m, code: body.Declare(wf.I64, wf.I32), fuel: body.Locals, length: body.Locals + 1, owed: 1}
	weight := frameWeight(body)
	if weight > 0 {
		f.moveDepth(-weight)
		f.code = f.trapIf(f.code.Index(wf.OpGlobalGet, f.depth).Const(wf.I64, 0).Op(wf.OpI64LtS), TooDeep)
	}
	f.load()
	f.check()

	// The body becomes a block, so that every way out of it passes the epilogue.
	f.code = f.code.Block(m.blockTypes[string(body.Type.Results)])
	var nesting uint32
	for op, raw := range body.Instructions() {
		switch op {
		case wf.OpBlock, wf.OpLoop, wf.OpIf:
			nesting++
		case wf.OpEnd:
			nesting--
		case wf.OpReturn:
			raw = wf.Code{}.Index(wf.OpBr, nesting)
		}
		f.instruction(op, raw)
	}

	f.store()
	if weight > 0 {
		f.moveDepth(weight)
	}
	return f.code.Op(wf.OpEnd)
}

// frameWeight is zero for a function that calls nothing, and so cannot recurse.
func frameWeight(body *wf.Body) int64 {
	var size, calls int64
	for op, raw := range body.Instructions() {
		size += int64(len(raw))
		if op == wf.OpCall || op == wf.OpCallIndirect {
			calls = 1
		}
	}
	return calls * (1 + size/bytesPerDepth)
}

func (f *function) instruction(op wf.Opcode, raw []byte) {
	switch op {
	case wf.OpNop, wf.OpDrop, wf.OpBlock, wf.OpLoop, wf.OpUnreachable, wf.OpElse, wf.OpEnd, wf.OpReturn:
	default:
		f.owed++
	}

	switch op {
	case wf.OpLoop, wf.OpIf, wf.OpElse, wf.OpEnd, wf.OpBr, wf.OpBrIf, wf.OpBrTable, wf.OpReturn:
		f.charge()
	case wf.OpCall, wf.OpCallIndirect, wf.OpUnreachable:
		f.store()
	}
	if isBulk(op) {
		f.code = f.code.Index(wf.OpLocalTee, f.length)
	}

	f.code = append(f.code, raw...)

	switch {
	case op == wf.OpLoop:
		f.check()
	case op == wf.OpCall, op == wf.OpCallIndirect:
		f.load()
	case isBulk(op):
		f.code = f.code.Index(wf.OpLocalGet, f.fuel).Index(wf.OpLocalGet, f.length).Op(wf.OpI64ExtendI32U, wf.OpI64Sub).Index(wf.OpLocalSet, f.fuel)
		f.check()
	}
}

// isBulk reports that an instruction's work is its last operand.
func isBulk(op wf.Opcode) bool {
	switch op {
	case wf.OpMemoryInit, wf.OpMemoryCopy, wf.OpMemoryFill, wf.OpTableInit, wf.OpTableCopy, wf.OpTableFill, wf.OpTableGrow:
		return true
	}
	return false
}

func (f *function) charge() {
	if f.owed > 0 {
		f.code = f.code.Index(wf.OpLocalGet, f.fuel).Const(wf.I64, f.owed).Op(wf.OpI64Sub).Index(wf.OpLocalSet, f.fuel)
		f.owed = 0
	}
}

func (f *function) check() {
	f.charge()
	f.code = f.code.Index(wf.OpLocalGet, f.fuel).Const(wf.I64, 0).Op(wf.OpI64LeS).If()
	f.code = f.code.Index(wf.OpLocalGet, f.fuel).Index(wf.OpCall, f.refuel).Index(wf.OpLocalSet, f.fuel).Op(wf.OpEnd)
}

func (f *function) store() {
	f.charge()
	f.code = f.code.Index(wf.OpLocalGet, f.fuel).Index(wf.OpGlobalSet, f.slice)
}

func (f *function) load() {
	f.code = f.code.Index(wf.OpGlobalGet, f.slice).Index(wf.OpLocalSet, f.fuel)
}

func (f *function) moveDepth(by int64) {
	f.code = f.code.Index(wf.OpGlobalGet, f.depth).Const(wf.I64, by).Op(wf.OpI64Add).Index(wf.OpGlobalSet, f.depth)
}
