package main

import (
	"encoding/binary"
	"maps"
	"os"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
)

// withReviewCommands adds to a script's commands:
//
//	module FILE NAME...   writes a module with no code that imports the WASI functions named
//	replace FILE OLD NEW  edits a file, in which OLD must be
//	keep NAME             sets a variable to the last stdout
func withReviewCommands(commands map[string]func(*testscript.TestScript, bool, []string)) map[string]func(*testscript.TestScript, bool, []string) {
	maps.Insert(commands, maps.All(map[string]func(*testscript.TestScript, bool, []string){
		"module": writeModule,
		"replace": func(ts *testscript.TestScript, _ bool, args []string) {
			text := ts.ReadFile(args[0])
			if !strings.Contains(text, args[1]) {
				ts.Fatalf("%s lacks %q", args[0], args[1])
			}
			ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.ReplaceAll(text, args[1], args[2])), 0o644))
		},
		"keep": func(ts *testscript.TestScript, _ bool, args []string) {
			ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
		},
	}))
	return commands
}

// writeModule gives every import the type (i32, i32) -> i32.
func writeModule(ts *testscript.TestScript, _ bool, args []string) {
	sized := func(text string) string { return string(binary.AppendUvarint(nil, uint64(len(text)))) + text }
	imports := string(rune(len(args) - 1))
	for _, name := range args[1:] {
		imports += sized("wasi_snapshot_preview1") + sized(name) + "\x00\x00"
	}
	module := "\x00asm\x01\x00\x00\x00" + "\x01" + sized("\x01\x60\x02\x7f\x7f\x01\x7f") + "\x02" + sized(imports)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(module), 0o644))
}
