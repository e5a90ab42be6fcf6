package wasmfile

import "iter"

// An Opcode names an instruction. One with a prefix byte holds it in bits 16 to 23.
type Opcode uint32

const (
	prefixMisc Opcode = 0xfc << 16
	prefixSIMD Opcode = 0xfd << 16
)

// The instructions that rewriters look for or emit.
const (
	OpEnd        Opcode = 0x0b
	OpGlobalGet  Opcode = 0x23
	OpGlobalSet  Opcode = 0x24
	OpTableSet   Opcode = 0x26
	OpMemoryGrow Opcode = 0x40
	OpI32Const   Opcode = 0x41
	OpDataDrop          = prefixMisc | 9
	OpTableInit         = prefixMisc | 12
	OpElemDrop          = prefixMisc | 13
	OpTableCopy         = prefixMisc | 14
	OpTableGrow         = prefixMisc | 15
	OpTableFill         = prefixMisc | 17
)

// A Body is one function's code.
type Body struct {
	// Index is the function's index, counting imported ones.
	Index uint32
	// Locals is the encoded vector of local declarations, which starts the body.
	Locals []byte

	code reader
}

func newBody(index uint32, data []byte) *Body {
	b := &Body{Index: index, code: reader{data: data}}
	b.code.each(func() {
		b.code.u32()
		b.code.valueType()
	})
	b.Locals = data[: len(data)-len(b.code.data) : len(data)-len(b.code.data)]
	return b
}

// Instructions yields each instruction with its bytes, once.
func (b *Body) Instructions() iter.Seq2[Opcode, []byte] {
	return func(yield func(Opcode, []byte) bool) {
		for r := &b.code; len(r.data) > 0; {
			before := r.data
			op := r.instruction()
			if r.err != nil || !yield(op, before[:len(before)-len(r.data)]) {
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
