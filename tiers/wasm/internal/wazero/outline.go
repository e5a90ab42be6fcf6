package wazero

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/tetratelabs/wazero"

	wf "github.com/toolhost/toolhost/internal/wasmfile"
)

// wazero finds cached code by its module's bytes, and first validates them all again. That is over half
// of loading a Go tool, which every sandbox does. So a folder keeps the module's outline, in which
// each function only traps, and files the real code where wazero looks for the outline's.

// probe is a module whose start function does nothing. It is stored as a tool is, so its outline starts only if wazero finds what is stored.
const probe = "\x00asm\x01\x00\x00\x00" + "\x01\x04\x01\x60\x00\x00" + "\x03\x02\x01\x00" + "\x08\x01\x00" + "\x0a\x04\x01\x02\x00\x0b"

func outlineOf(binary []byte) ([]byte, error) {
	module, err := wf.Parse(binary)
	if err != nil {
		return nil, err
	}
	const noLocals = 0
	err = module.RewriteCode(func(*wf.Body) wf.Code { return wf.Code{noLocals}.Op(wf.OpUnreachable, wf.OpEnd) })
	return module.Encode(), err
}

// store compiles a module into dir, and returns what opens that code: its outline or, where wazero only interprets, itself.
func store(binary []byte, dir string) ([]byte, error) {
	code, err := compileInto(binary, dir)
	if err != nil || len(code) == 0 {
		return binary, err
	}
	outline, err := outlineOf(binary)
	if err != nil {
		return nil, err
	}
	place, err := compileInto(outline, dir)
	if err != nil {
		return nil, err
	}
	if len(code) != 1 || len(place) != 1 {
		return nil, errors.New("this version of wazero does not keep a module's code in one file")
	}
	return outline, os.Rename(filepath.Join(dir, code[0]), filepath.Join(dir, place[0]))
}

func compileInto(binary []byte, dir string) (added []string, _ error) {
	before := codeFiles(dir)
	m, err := newModule(dir)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	if err := m.compile(binary); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(codeFiles(dir), func(file string) bool { return slices.Contains(before, file) }), nil
}

// checkFound fails if a runtime would run an outline itself, in place of the code in dir.
func checkFound(runtime wazero.Runtime, dir string) error {
	if len(codeFiles(dir)) == 0 {
		return nil // the module is whole
	}
	outline, err := outlineOf([]byte(probe))
	if err == nil {
		_, err = runtime.Instantiate(context.Background(), outline)
	}
	if err != nil {
		return fmt.Errorf("its code was compiled for another processor, or cannot be run here: %w", err)
	}
	return nil
}

// codeFiles lists wazero's cache, which is a folder in dir.
func codeFiles(dir string) []string {
	files, _ := fs.Glob(os.DirFS(dir), "*/*") // only a pattern can be wrong
	return files
}
