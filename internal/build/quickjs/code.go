package quickjs

import (
	"strings"

	wf "github.com/toolhost/toolhost/internal/wasmfile"
)

// The instructions that only this package emits. Those with no width in their name are for i32.
const (
	opLoad32       wf.Opcode = 0x28
	opLoad64       wf.Opcode = 0x29
	opLoad8        wf.Opcode = 0x2d
	opStore64      wf.Opcode = 0x37
	opStore8       wf.Opcode = 0x3a
	opMemorySize   wf.Opcode = 0x3f
	opIsZero       wf.Opcode = 0x45
	opLess         wf.Opcode = 0x48
	opBelow        wf.Opcode = 0x49 // unsigned
	opEqual64      wf.Opcode = 0x51
	opAdd          wf.Opcode = 0x6a
	opSubtract     wf.Opcode = 0x6b
	opMultiply     wf.Opcode = 0x6c
	opAnd          wf.Opcode = 0x71
	opShiftRight64 wf.Opcode = 0x88
	opWrap         wf.Opcode = 0xa7
	opExtend                 = wf.OpI64ExtendI32U

	emptyBlock = 0x40
)

// A JSValue is an i64 with a tag in its upper half. An integer's tag is zero.
const (
	undefined = 3 << 32
	exception = 6 << 32
)

// The flags of JS_Eval.
const (
	evalGlobal = 0
	evalModule = 1
)

// signature reads parameters, ":" and results, where i is i32 and I is i64.
func signature(text string) wf.FuncType {
	types := func(letters string) (list []wf.ValueType) {
		for _, letter := range letters {
			list = append(list, map[rune]wf.ValueType{'i': wf.I32, 'I': wf.I64}[letter])
		}
		return list
	}
	params, results, _ := strings.Cut(text, ":")
	return wf.FuncType{Params: types(params), Results: types(results)}
}

// code is a function's body being written. Its methods work as append does.
type code struct {
	wf.Code
	l *linker
}

func (l *linker) code() code { return code{l: l} }

func (c code) with(more wf.Code) code { return code{more, c.l} }

func (c code) Op(ops ...wf.Opcode) code          { return c.with(c.Code.Op(ops...)) }
func (c code) then(more code) code               { return c.with(append(c.Code, more.Code...)) }
func (c code) index(op wf.Opcode, i uint32) code { return c.with(c.Index(op, i)) }
func (c code) i32(v int64) code                  { return c.with(c.Const(wf.I32, v)) }
func (c code) i64(v int64) code                  { return c.with(c.Const(wf.I64, v)) }
func (c code) get(local uint32) code             { return c.index(wf.OpLocalGet, local) }
func (c code) set(local uint32) code             { return c.index(wf.OpLocalSet, local) }
func (c code) tee(local uint32) code             { return c.index(wf.OpLocalTee, local) }
func (c code) load(global uint32) code           { return c.index(wf.OpGlobalGet, global) }
func (c code) store(global uint32) code          { return c.index(wf.OpGlobalSet, global) }
func (c code) ctx() code                         { return c.load(c.l.context) }
func (c code) isException() code                 { return c.i64(exception).Op(opEqual64) }
func (c code) trapIf() code                      { return c.with(c.If()).Op(wf.OpUnreachable, wf.OpEnd) }
func (c code) throwIf() code                     { return c.with(c.If()).i64(exception).Op(wf.OpReturn, wf.OpEnd) }

// emptyString is the end of the scratch memory, where nothing is written.
func (c code) emptyString() code { return c.load(c.l.scratch).i32(63).Op(opAdd) }

func (c code) memory(op wf.Opcode, offset uint32) code {
	return c.with(wf.AppendU32(c.Index(op, 0), offset))
}

func (c code) memoryInit(segment uint32) code {
	return c.with(append(wf.AppendU32(append(c.Code, 0xfc, 8), segment), 0))
}

func (c code) call(name string) code {
	index, ok := c.l.functions[name]
	if !ok {
		panic("the pinned QuickJS has no function " + name)
	}
	return c.index(wf.OpCall, index)
}

const argv = 3 // a native's last parameter

// argument is one of a native's, as a JSValue.
func (c code) argument(i uint32) code { return c.get(argv).memory(opLoad64, 8*i) }

// integers are a native's first arguments, each as an i32.
func (c code) integers(count int) code {
	for i := range uint32(count) {
		c = c.get(argv).memory(opLoad32, 8*i)
	}
	return c
}

// enter calls an entry point of the runtime with integers, and leaves its result as one.
// The runtime catches what the tool throws, so an exception means that memory ran out.
func (c code) enter(entry uint32, arguments ...code) code {
	const first, result = 8, 48 // in the scratch memory, past what natives use
	for i, argument := range arguments {
		c = c.load(c.l.scratch).then(argument).Op(opExtend).memory(opStore64, first+8*uint32(i))
	}
	c = c.load(c.l.scratch).ctx().load(entry).i64(undefined).i32(int64(len(arguments))).load(c.l.scratch).i32(first).Op(opAdd)
	c = c.call("JS_Call").memory(opStore64, result)
	return c.load(c.l.scratch).memory(opLoad64, result).isException().trapIf().load(c.l.scratch).memory(opLoad32, result)
}
