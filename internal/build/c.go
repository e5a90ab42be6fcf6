package build

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const installC = "install it with `apt-get install clang lld wasi-libc libclang-rt-dev-wasm32`, " +
	"or unpack https://github.com/WebAssembly/wasi-sdk/releases and set WASI_SDK_PATH to that folder"

// A clang is a compiler with all that it needs to link for WASI.
type clang struct {
	command []string
	version string
}

func findClang(ctx context.Context) (clang, error) {
	candidates := append(onPath("clang"), chosen("/opt/wasi-sdk/bin/clang")...)
	lack := "there is no clang on PATH"
	if sdk := os.Getenv("WASI_SDK_PATH"); sdk != "" {
		candidates, lack = chosen(filepath.Join(sdk, "bin", "clang")), "there is no bin/clang in $WASI_SDK_PATH"
	}
	for _, program := range candidates {
		command, libc := withWASI(program)
		asking := func(question string) string { return ask(ctx, append(slices.Clip(command), question)...) }
		switch {
		case command == nil:
			lack = program + " has no C library for WASI"
		case !exists(asking("-print-libgcc-file-name")):
			lack = program + " has no runtime library for WASI"
		case !filepath.IsAbs(asking("-print-prog-name=wasm-ld")) && onPath("wasm-ld") == nil:
			lack = program + " has no wasm-ld to link with"
		default:
			return clang{command, fmt.Sprint(asking("--version"), libc.Size(), libc.ModTime().Unix())}, nil
		}
	}
	return clang{}, fmt.Errorf("%w: %s; %s", ErrNoCompiler, lack, installC)
}

// withWASI looks for the C library where wasi-sdk, Homebrew and Debian keep it.
func withWASI(program string) (command []string, libc os.FileInfo) {
	prefix := filepath.Dir(filepath.Dir(program))
	for _, sysroot := range []string{filepath.Join(prefix, "share", "wasi-sysroot"), prefix, "/usr/share/wasi-sysroot", "/usr"} {
		for _, target := range []string{"wasm32-wasip1", "wasm32-wasi"} {
			if libc, err := os.Stat(filepath.Join(sysroot, "lib", target, "libc.a")); err == nil {
				return []string{program, "--target=" + target, "--sysroot=" + sysroot}, libc
			}
		}
	}
	return nil, nil
}

// planC compiles every .c file. One that does not use the SDK is a WASI command.
func planC(ctx context.Context, f folder, _ string) (plan, error) {
	files, err := f.readSource("c", "toolhost.h")
	if err != nil {
		return plan{}, err
	}
	compiler, err := findClang(ctx)
	if err != nil {
		return plan{}, f.errorf("%w", err)
	}
	usesSDK := mentions(files, ".c", "toolhost.h") || mentions(files, ".h", "toolhost.h")
	// A stack that comes first overflows into a trap, and not into the data. Without
	// -O, the link does not run whatever wasm-opt is on PATH, which would drop the functions' names.
	link := slices.Concat(compiler.command, []string{"-o", stagedModule, "-Wl,--stack-first,-z,stack-size=1048576,--strip-debug"})
	if usesSDK {
		link = append(link, "-mexec-model=reactor")
	}
	var commands [][]string
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if path.Ext(name) == ".c" && (usesSDK || !strings.HasPrefix(name, sdkFolder+"/")) {
			object := fmt.Sprintf(".%d.o", len(commands))
			link = append(link, object)
			commands = append(commands, slices.Concat(compiler.command, []string{
				"-std=gnu17", "-O2", "-Wall", "-Werror=implicit-function-declaration", "-Werror=date-time",
				"-I.", "-I" + sdkFolder, "-c", "./" + name, "-o", object,
			}))
		}
	}
	return plan{f.receipt(compiler.version, files), func(ctx context.Context) ([]byte, error) {
		return f.compileStaged(ctx, files, append(commands, link)...)
	}}, nil
}
