package quickjs

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	wf "github.com/toolhost/toolhost/internal/wasmfile"
)

const (
	toolhost = "toolhost_v1"
	wasi     = "wasi_snapshot_preview1"

	// maxStack is how much of QuickJS's stack JavaScript may use before it gets a RangeError.
	// The engine's own stack must last that long, or recursion would end in a trap with no JavaScript frames.
	maxStack = 256 << 10
)

// hostImports take the places of the engine's six imports from "env", so that no function's index changes.
var hostImports = []struct{ module, name, signature string }{
	{toolhost, "input_read", "ii:i"},
	{toolhost, "output_write", "ii:"},
	{toolhost, "fail", "iii:"},
	{wasi, "poll_oneoff", "iiii:i"},
	{wasi, "proc_exit", "i:"},
	{toolhost, "http_request", "iiiii:i"},
}

// A linker adds the functions that join QuickJS, the runtime in wasm-sdk/js and the module ABI.
type linker struct {
	*wf.Module
	// functions are the engine's exports, and the imports, by name.
	functions map[string]uint32
	// These are globals: the JSContext, 64 bytes of memory, and the runtime's two entry points.
	context, scratch, callEntry, warmEntry uint32
}

// Link returns the module that runs a script on [Engine].
func Link(engine []byte, script Script) ([]byte, error) {
	if err := check(engine); err != nil {
		return nil, err
	}
	module, err := wf.Parse(engine)
	if err != nil {
		return nil, err
	}
	l := &linker{Module: module, functions: map[string]uint32{}}
	if err := l.replaceImports(script.HTTP); err != nil {
		return nil, err
	}
	for i, imp := range l.Imports {
		l.functions[imp.Name] = uint32(i)
	}
	for _, export := range l.Exports {
		l.functions[export.Name] = export.Index
	}
	l.context, l.scratch, l.callEntry, l.warmEntry = l.AddGlobal(wf.I32), l.AddGlobal(wf.I32), l.AddGlobal(wf.I64), l.AddGlobal(wf.I64)
	l.RemoveExports()
	l.AddExport("memory", wf.KindMemory, 0)
	l.AddExport("_initialize", wf.KindFunc, l.addInitialize(script))
	l.AddExport("toolhost_warm", wf.KindFunc, l.addWarm())
	l.AddExport("toolhost_call", wf.KindFunc, l.addCall())
	return l.Encode(), nil
}

// replaceImports turns each call to "env" into a zero: the time zone is UTC, and the other five are never switched on.
func (l *linker) replaceImports(http bool) error {
	err := l.RewriteCode(func(body *wf.Body) wf.Code {
		code := body.Declare()
		for op, raw := range body.Instructions() {
			if callee, _ := binary.Uvarint(raw[1:]); op == wf.OpCall && callee < uint64(len(hostImports)) {
				t := l.Imports[callee].Type
				code = code.Op(slices.Repeat([]wf.Opcode{wf.OpDrop}, len(t.Params))...)
				for _, result := range t.Results {
					code = code.Const(result, 0)
				}
			} else {
				code = append(code, raw...)
			}
		}
		return code
	})
	for i, imp := range hostImports {
		if imp.name == "http_request" && !http {
			imp = hostImports[0]
		}
		if err == nil {
			err = l.ReplaceImport(uint32(i), imp.module, imp.name, signature(imp.signature))
		}
	}
	return err
}

// addInitialize starts QuickJS, and runs the script with the natives.
func (l *linker) addInitialize(script Script) uint32 {
	natives := l.natives()
	names := make([]string, len(natives))
	for i, n := range natives {
		names[i] = n.name
	}
	text := fmt.Appendf(nil, "\"use strict\"; ([%s]) => { const native = {%[1]s};\n%s\nreturn [runtime.call, runtime.warm] }\x00",
		strings.Join(names, ", "), script.Text)
	size := int64(len(text))

	const source, value = 0, 1 // locals
	c := l.code().call("_initialize").call("qjs_init").trapIf().i32(maxStack).call("qjs_set_max_stack_size")
	c = c.call("qjs_get_context_ptr").store(l.context).i32(1).i32(64).call("calloc").store(l.scratch)

	c = c.ctx().call("JS_NewArray").set(value)
	for i, n := range natives {
		place := l.AddToTable(l.AddFunc(signature("iIii:I"), n.code.Code))
		c = c.ctx().get(value).i32(int64(i))
		c = c.ctx().i32(int64(place)).emptyString().i32(n.arguments).i32(0).i32(0).call("JS_NewCFunction2")
		c = c.call("JS_SetPropertyUint32").Op(wf.OpDrop)
	}
	c = c.load(l.scratch).get(value).memory(opStore64, 0)

	c = c.i32(size).call("malloc").tee(source).Op(opIsZero).trapIf()
	c = c.get(source).i32(0).i32(size).memoryInit(l.AddPassiveData(text))
	c = c.ctx().ctx().get(source).i32(size - 1).emptyString().i32(evalGlobal).call("JS_Eval").set(value).get(source).call("free")
	c = c.get(value).i64(undefined).i32(1).load(l.scratch).call("JS_Call").tee(value).isException().trapIf()
	for i, entry := range []uint32{l.callEntry, l.warmEntry} {
		c = c.ctx().get(value).i32(int64(i)).call("JS_GetPropertyUint32").store(entry)
	}
	return l.addWithLocals(":", "iI", c)
}

func (l *linker) addWarm() uint32 {
	const limit, clockReads, randomReads = 0, 1, 2
	freePages := l.code().get(limit).i64(16).Op(opShiftRight64, opWrap).index(opMemorySize, 0).Op(opSubtract)
	c := l.code().enter(l.warmEntry, freePages, l.code().get(clockReads), l.code().get(randomReads))
	// If a collection were nearly due at the snapshot, every call would pay for it.
	c = c.call("qjs_run_gc").call("qjs_get_allocated_size").i32(1 << 20).Op(opAdd).call("qjs_set_gc_threshold")
	return l.addWithLocals("Iii:i", "", c)
}

// addCall reads the input, and looks in it for 16 digits in a row: fewer always fit a number exactly.
func (l *linker) addCall() uint32 {
	const length, input, at, run = 0, 1, 2, 3
	c := l.code().get(length).i32(1).Op(opAdd).call("malloc").tee(input).Op(opIsZero).trapIf()
	c = c.get(input).get(length).call("input_read").get(input).Op(opAdd).tee(at).i32(0).memory(opStore8, 0)

	c = c.index(wf.OpLoop, emptyBlock)
	c = c.get(run).i32(1).Op(opAdd).get(at).memory(opLoad8, 0).i32('0').Op(opSubtract).i32(10).Op(opBelow, opMultiply).tee(run)
	c = c.i32(16).Op(opBelow).get(input).get(at).Op(opBelow, opAnd)
	c = c.get(at).i32(1).Op(opSubtract).set(at).index(wf.OpBrIf, 0).Op(wf.OpEnd)

	longDigits := l.code().i32(15).get(run).Op(opBelow)
	return l.addWithLocals("i:", "iii", c.enter(l.callEntry, l.code().get(input), l.code().get(length), longDigits).Op(wf.OpDrop))
}

// addWithLocals adds a function whose locals are more parameters of a second one.
func (l *linker) addWithLocals(outer, locals string, body code) uint32 {
	t, extra := signature(outer), signature(locals+":").Params
	c := l.code()
	for i := range t.Params {
		c = c.get(uint32(i))
	}
	for _, local := range extra {
		c.Code = c.Const(local, 0)
	}
	inner := l.AddFunc(wf.FuncType{Params: slices.Concat(t.Params, extra), Results: t.Results}, body.Code)
	return l.AddFunc(t, c.Index(wf.OpCall, inner))
}

// A native is a function that the runtime can call. wasm-sdk/js/runtime/native.d.ts says what each does.
type native struct {
	name      string
	arguments int64
	code      code
}

func (l *linker) natives() []native {
	// A native's parameters are (context, this, argc, argv). Two serve as locals.
	const value, pointer = 1, 2
	utf8 := func() code {
		c := l.code().ctx().load(l.scratch).argument(0).i32(0).call("JS_ToCStringLen2").tee(pointer)
		return c.Op(opIsZero).throwIf()
	}
	length := l.code().load(l.scratch).memory(opLoad32, 0)
	all := []native{
		{"address", 1, l.code().ctx().load(l.scratch).argument(0).call("JS_GetUint8Array").Op(opExtend)},
		{"encode", 1, utf8().ctx().get(pointer).then(length).call("JS_NewUint8ArrayCopy").set(value).
			ctx().get(pointer).call("JS_FreeCString").get(value)},
		{"decode", 2, l.code().ctx().integers(2).call("JS_NewStringLen")},
		{"parseJSON", 2, l.code().ctx().integers(2).emptyString().call("JS_ParseJSON")},
		{"evaluate", 3, l.code().ctx().integers(3).i32(evalModule).call("JS_Eval")},
		{"runJob", 0, l.code().call("qjs_execute_pending_job").tee(pointer).i32(0).Op(opLess).throwIf().get(pointer).Op(opExtend)},
		{"output", 1, utf8().get(pointer).then(length).call("output_write").i64(undefined)},
	}
	for _, imp := range l.Imports {
		if slices.Contains([]string{"fail", "http_request", "fd_write", "poll_oneoff", "random_get", "proc_exit"}, imp.Name) {
			c := l.code().integers(len(imp.Type.Params)).call(imp.Name)
			if len(imp.Type.Results) == 0 {
				c = c.i32(0)
			}
			all = append(all, native{imp.Name, int64(len(imp.Type.Params)), c.Op(opExtend)})
		}
	}
	return all
}
