package wasmfile

import "iter"

// maxLocals is the Web's limit on a function's parameters and locals together.
const maxLocals = 50_000

// A Body is one function's code.
type Body struct {
	// Type is the function's signature.
	Type FuncType
	// Locals counts its parameters and locals.
	Locals uint32

	groups       uint32
	declarations []byte
	code         reader
}

func newBody(t FuncType, data []byte) *Body {
	b := &Body{Type: t, Locals: uint32(len(t.Params)), code: reader{data: data}}
	r := &b.code
	b.groups = r.u32()
	start := r.data
	for i := uint32(0); i < b.groups && r.err == nil; i++ {
		b.Locals += min(r.u32(), maxLocals+1)
		if r.valueType(); b.Locals > maxLocals {
			r.failf("it has more than %d locals", maxLocals)
		}
	}
	b.declarations = start[:len(start)-len(r.data)]
	return b
}

// Declare returns the start of a new body: this one's locals, and then the extra ones.
func (b *Body) Declare(extra ...ValueType) Code {
	code := append(AppendU32(make([]byte, 0, len(b.code.data)+64), b.groups+uint32(len(extra))), b.declarations...)
	for _, t := range extra {
		code = append(code, 1, byte(t))
	}
	return code
}

// Instructions yields each instruction with its bytes.
func (b *Body) Instructions() iter.Seq2[Opcode, []byte] {
	return func(yield func(Opcode, []byte) bool) {
		for r := b.code; len(r.data) > 0; {
			before := r.data
			op := r.instruction()
			if b.code.err = r.err; r.err != nil || !yield(op, before[:len(before)-len(r.data)]) {
				return
			}
		}
	}
}

// instruction passes one instruction. One outside WebAssembly 2.0 is an error:
// guessing its length would let later code hide from a rewriter.
func (r *reader) instruction() Opcode {
	op := Opcode(r.byte())
	switch {
	case op <= 0x01, op == 0x05, op == OpEnd, op == 0x0f, op == 0x1a, op == 0x1b, // control, drop, select
		op >= 0x45 && op <= 0xc4, op == 0xd1: // numeric, ref.is_null
	case op >= 0x02 && op <= 0x04: // block, loop, if
		r.blockType()
	case op == 0x0c, op == 0x0d, op == 0x10, op >= 0x20 && op <= 0x26, // br, br_if, call, variables, table.get and set
		op == 0x3f, op == OpMemoryGrow, op == 0xd2: // memory.size, ref.func
		r.u32()
	case op == 0x0e: // br_table
		r.each(func() { r.u32() })
		r.u32()
	case op == 0x11: // call_indirect
		r.u32()
		r.u32()
	case op == 0x1c: // typed select
		r.valueTypes()
	case op >= 0x28 && op <= 0x3e: // loads and stores
		r.memoryArgument()
	case op == OpI32Const, op == 0x42:
		r.skipNumber()
	case op == 0x43:
		r.take(4)
	case op == 0x44:
		r.take(8)
	case op == 0xd0: // ref.null
		r.valueType()
	case op == prefixMisc>>16:
		return r.miscInstruction()
	case op == prefixSIMD>>16:
		return r.simdInstruction()
	default:
		r.failf("instruction %#x is not supported (threads, tail calls, exceptions and GC are not); build without that feature", uint32(op))
	}
	return op
}

func (r *reader) blockType() {
	// One negative byte is the empty type or a value type; anything else is a type's index.
	if len(r.data) > 0 && r.data[0] > 0x40 && r.data[0] < 0x80 {
		r.valueType()
	} else {
		r.skipNumber()
	}
}

func (r *reader) memoryArgument() {
	if r.u32() >= 0x40 {
		r.failf("more than one memory is not supported")
	}
	r.u32()
}

func (r *reader) miscInstruction() Opcode {
	sub := r.u32()
	switch {
	case sub <= 7: // saturating conversions
	case sub == 8, sub == 10, sub == 12, sub == 14: // init and copy, of memories and tables
		r.u32()
		r.u32()
	case sub <= 17:
		r.u32()
	default:
		r.failf("instruction 0xfc %d is not supported; build without that feature", sub)
	}
	return prefixMisc | Opcode(sub)
}

func (r *reader) simdInstruction() Opcode {
	sub := r.u32()
	switch {
	case sub <= 11, sub == 92, sub == 93: // loads and the store
		r.memoryArgument()
	case sub == 12, sub == 13: // v128.const, i8x16.shuffle
		r.take(16)
	case sub >= 21 && sub <= 34: // lanes
		r.byte()
	case sub >= 84 && sub <= 91: // loads and stores of a lane
		r.memoryArgument()
		r.byte()
	case sub > 255:
		r.failf("relaxed SIMD is not supported; build without that feature")
	}
	return prefixSIMD | Opcode(sub)
}
