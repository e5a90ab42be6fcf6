package build

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
)

const installRust = "install Rust from https://rustup.rs/ and run `rustup target add wasm32-wasip1`, " +
	"or use `apt-get install rustc libstd-rust-dev-wasm32`"

// unknownCrate matches what each version of rustc says of a crate that it was not given.
var unknownCrate = regexp.MustCompile(`(undeclared|missing|unlinked|find) crate`)

// A rustc is a compiler that has the standard library for WASI.
type rustc struct{ program, target, version string }

func findRustc(ctx context.Context) (rustc, error) {
	candidates, lack := onPath("rustc"), "there is no rustc on PATH"
	if name := os.Getenv("RUSTC"); name != "" {
		candidates, lack = chosen(name), "$RUSTC names no program"
	}
	for _, program := range candidates {
		sysroot := ask(ctx, program, "--print=sysroot")
		for _, target := range []string{"wasm32-wasip1", "wasm32-wasi"} { // the second is its name before 1.78
			if sysroot != "" && exists(sysroot, "lib", "rustlib", target, "lib") {
				return rustc{program, target, ask(ctx, program, "--version")}, nil
			}
		}
		lack = program + " has no standard library for WASI"
	}
	return rustc{}, fmt.Errorf("%w: %s; %s", ErrNoCompiler, lack, installRust)
}

// planRust leaves Cargo out, as build scripts and procedural macros would run the tool's code on
// this machine. A program that does not use the SDK is a WASI command.
func planRust(ctx context.Context, f folder, main string) (plan, error) {
	files, err := f.readSource("rust", "lib.rs")
	if err != nil {
		return plan{}, err
	}
	compiler, err := findRustc(ctx)
	if err != nil {
		return plan{}, f.errorf("%w", err)
	}
	common := []string{compiler.program, "--target=" + compiler.target, "--edition=2021", "-Copt-level=3", "-Cpanic=abort", "-Ccodegen-units=1"}
	// A tool's wrong answer is worse than its crash, so overflow is checked.
	tool := slices.Concat(common, []string{
		"--crate-name=tool", "-Clto", "-Coverflow-checks", "-Clink-args=--strip-debug --demangle", "-o", stagedModule, main,
	})
	commands := [][]string{tool}
	if mentions(files, ".rs", "toolhost::") {
		commands = [][]string{
			slices.Concat(common, []string{"--crate-name=toolhost", "--crate-type=rlib", "-o", "libtoolhost.rlib", sdkFolder + "/lib.rs"}),
			append(tool, "--crate-type=cdylib", "--extern=toolhost=libtoolhost.rlib"),
		}
	}
	return plan{f.receipt(compiler.version, files), func(ctx context.Context) ([]byte, error) {
		module, err := f.compileStaged(ctx, files, commands...)
		if err != nil && unknownCrate.MatchString(err.Error()) {
			err = fmt.Errorf("%w\ntoolhost links no crates; to use them, move main.rs to src/lib.rs and build the module with Cargo", err)
		}
		return module, err
	}}, nil
}
