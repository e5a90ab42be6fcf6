package engine

import (
	"regexp"
	"runtime/debug"
	"strings"

	"github.com/toolhost/toolhost/imports"
	"github.com/toolhost/toolhost/internal/wasmfile"
)

// The types that imports use, as the binary format encodes them.
const (
	I32 = byte(wasmfile.I32)
	I64 = byte(wasmfile.I64)
)

var typeName = regexp.MustCompile(`i32|i64`)

// Types returns an import's signature as lists of I32 and I64.
func Types(f imports.Func) (params, results []byte) {
	list := func(text string) (types []byte) {
		for _, name := range typeName.FindAllString(text, -1) {
			types = append(types, map[string]byte{"i32": I32, "i64": I64}[name])
		}
		return types
	}
	before, after, _ := strings.Cut(f.Signature(), "->")
	return list(before), list(after)
}

// ModuleVersion returns the version of a Go module that this program was built with.
func ModuleVersion(path string) string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range info.Deps {
			if m.Path == path {
				return m.Version
			}
		}
	}
	return "unknown"
}
