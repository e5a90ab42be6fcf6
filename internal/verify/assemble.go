package verify

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/toolhost/toolhost/internal/wasmfile"
	"github.com/toolhost/toolhost/manifests"
)

// The Wasm probes are assembled here, so that verify needs no compiler.

const wasi = "wasi_snapshot_preview1"

// Every probe imports these, in this order.
const (
	fdWrite = iota
	fdRead
	pathOpen
)

// Places in a probe's memory.
const (
	atVector = 0
	atFile   = 16
	atCount  = 20
	atMark   = 24
	atText   = 1024
	atBuffer = 8192
)

const (
	opI32Load  = 0x28
	opI32Store = 0x36
	opI32Ne    = 0x47
	opI32Or    = 0x72
	opI64GtU   = 0x56
	emptyBlock = 0x40
)

type code = wasmfile.Code

// module returns a WASI command that runs body, with text in its memory, an i32
// global and an i64 global. Each extra is one more import from WASI, of the type () -> i32.
func module(text string, body code, extra ...string) *manifests.Tool {
	i, l := byte(wasmfile.I32), byte(wasmfile.I64)
	imports := [][]byte{wasiImport("fd_write", 0), wasiImport("fd_read", 0), wasiImport("path_open", 1)}
	for _, name := range extra {
		imports = append(imports, wasiImport(name, 2))
	}
	m, err := wasmfile.Parse(slices.Concat([]byte("\x00asm\x01\x00\x00\x00"),
		section(wasmfile.TypeSection, signature(i, i, i, i), signature(i, i, i, i, i, l, l, i, i), signature()),
		section(wasmfile.ImportSection, imports...),
		section(wasmfile.MemorySection, []byte{0, 1}),
		section(wasmfile.DataSection, slices.Concat([]byte{0}, i32(atText).Op(wasmfile.OpEnd), sized([]byte(text))))))
	if err != nil {
		panic(err) // only the text varies, and it cannot make a module invalid
	}
	m.AddGlobal(wasmfile.I32)
	m.AddGlobal(wasmfile.I64)
	m.AddExport("memory", wasmfile.KindMemory, 0)
	m.AddExport("_start", wasmfile.KindFunc, m.AddFunc(wasmfile.FuncType{}, body))

	tool := newTool()
	tool.Run.Wasm, tool.Module = "verify.wasm", m.Encode()
	tool.Digest = fmt.Sprintf("sha256:%x", sha256.Sum256(tool.Module))
	return tool
}

func sized(data []byte) []byte { return append(wasmfile.AppendU32(nil, uint32(len(data))), data...) }

func section(id wasmfile.SectionID, entries ...[]byte) []byte {
	return append([]byte{byte(id)}, sized(append(wasmfile.AppendU32(nil, uint32(len(entries))), slices.Concat(entries...)...))...)
}

// signature encodes a function type that returns an i32.
func signature(params ...byte) []byte {
	return slices.Concat([]byte{0x60}, sized(params), []byte{1, byte(wasmfile.I32)})
}

func wasiImport(name string, typeIndex byte) []byte {
	return slices.Concat(sized([]byte(wasi)), sized([]byte(name)), []byte{byte(wasmfile.KindFunc), typeIndex})
}

func i32(v int) code   { return code{}.Const(wasmfile.I32, int64(v)) }
func i64(v int64) code { return code{}.Const(wasmfile.I64, v) }

func load(address int) code { return append(i32(address), opI32Load, 2, 0) }

func store(address int, value code) code {
	return slices.Concat(i32(address), value, code{opI32Store, 2, 0})
}

func invoke(function uint32, args ...code) code {
	return slices.Concat(args...).Index(wasmfile.OpCall, function).Op(wasmfile.OpDrop)
}

func when(condition, then code) code { return slices.Concat(condition.If(), then).Op(wasmfile.OpEnd) }

// transfer reads or writes one buffer, and leaves the count at atCount.
func transfer(function uint32, fd code, address int, size code) code {
	return slices.Concat(store(atVector, i32(address)), store(atVector+4, size), invoke(function, fd, i32(atVector), i32(1), i32(atCount)))
}

// sayText prints the module's text.
func sayText(text string) code { return transfer(fdWrite, i32(1), atText, i32(len(text))) }

// printFile tries the module's text as a path in each folder that it may have been handed.
func printFile(path string) (body code) {
	const followLinks, rightToRead = 1, 2
	for folder := 3; folder < 8; folder++ {
		body = slices.Concat(body,
			invoke(pathOpen, i32(folder), i32(followLinks), i32(atText), i32(len(path)), i32(0), i64(rightToRead), i64(0), i32(0), i32(atFile)),
			transfer(fdRead, load(atFile), atBuffer, i32(wasmfile.PageSize-atBuffer)),
			transfer(fdWrite, i32(1), atBuffer, load(atCount)))
	}
	return body
}

// spin goes round a loop so many times, and calls nothing.
func spin(rounds int64) code {
	next := slices.Concat(code{}.Index(wasmfile.OpGlobalGet, 1), i64(1)).Op(wasmfile.OpI64Add).Index(wasmfile.OpGlobalSet, 1)
	again := i64(rounds).Index(wasmfile.OpGlobalGet, 1).Op(opI64GtU).Index(wasmfile.OpBrIf, 0)
	return slices.Concat(code{byte(wasmfile.OpLoop), emptyBlock}, next, again).Op(wasmfile.OpEnd)
}

// grown adds pages of memory, and is true if that worked.
func grown(pages int) code {
	return append(i32(pages).Index(wasmfile.OpMemoryGrow, 0), i32(-1).Op(opI32Ne)...)
}

// marked is true if mark has run, by what it left in memory or in a global.
func marked() code { return load(atMark).Index(wasmfile.OpGlobalGet, 0).Op(opI32Or) }
func mark() code   { return append(store(atMark, i32(1)), i32(1).Index(wasmfile.OpGlobalSet, 0)...) }
