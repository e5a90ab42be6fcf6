//go:build linux

// Ceilings tries each stated ceiling just below and far above, through
// `toolhost run`, with a cap on its memory and time.
//
//	go run ./test/ceilings
//
// Run it from the root of the checkout. Files take root and `toolhost setup`.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"
)

const (
	kib, mib, gib = 1 << 10, 1 << 20, 1 << 30

	manifest = "name: sizes\nrun: {wasm: sizes.wasm}\n"
)

// A trial is one call. It is below a ceiling if it has no refusal.
type trial struct {
	name string
	// prepare changes the tool's folder, and returns the arguments that follow it.
	prepare func(dir string) []string
	refusal string
	// memory caps the private, writable memory of each process.
	memory int
}

var trials = []trial{
	{"input, 8 MiB", input(8 * mib), "", gib},
	{"input, 1 GiB", input(gib), "8 MiB", gib},
	{"output, 8 MiB", asks(8*mib-2, 0), "", gib},
	{"output, 1 GiB", asks(gib, 0), "output_limit", gib},
	{"log, 64 KiB", asks(0, 64*kib), "", gib},
	{"log, 1 GiB (it is cut)", asks(0, gib), "", gib},
	{"JSON depth, 256", nested(256), "", gib},
	{"JSON depth, 4,000,000", nested(4_000_000), "too_large", gib},
	{"manifest, 1 MiB", padManifest(mib), "", gib},
	{"manifest, 8 GiB", grow("tool.yaml", 8*gib), "1 MiB", gib},
	{"module, 64 MiB", padModule(64 * mib), "", 2 * gib},
	{"module, 8 GiB", grow("sizes.wasm", 8*gib), "64 MiB", gib},
	{"files, 256 MiB", file(256 * mib), "", 4 * gib},
	{"files, 8 GiB", file(8 * gib), "256 MiB", gib},
}

func main() {
	if err := tryAll(); err != nil {
		fmt.Fprintln(os.Stderr, "ceilings:", err)
		os.Exit(1)
	}
}

func tryAll() (failed error) {
	work, err := os.MkdirTemp("", "ceilings")
	must(err)
	defer os.RemoveAll(work)
	program, module := filepath.Join(work, "toolhost"), filepath.Join(work, "sizes.wasm")
	build := exec.Command("sh", "-c", `go build -o "$0" ./cmd/toolhost && GOOS=wasip1 GOARCH=wasm go build -o "$1" ./test/ceilings/testdata/sizes`, program, module)
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	code, err := os.ReadFile(module)
	must(err)

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	// The first call compiles the module, so that the others need not.
	for _, t := range append([]trial{{"the first call", asks(0, 0), "", gib}}, trials...) {
		dir := filepath.Join(work, "sizes")
		must(os.RemoveAll(dir), os.Mkdir(dir, 0o755))
		write(dir, "tool.yaml", manifest)
		write(dir, "sizes.wasm", string(code))
		args := append([]string{fmt.Sprint("--data=", t.memory), program, "--state", filepath.Join(work, "state"), "run", dir}, t.prepare(dir)...)
		took, peak, err := t.run(args)
		if fmt.Fprintf(table, "%s\t%.2f s\t%d MiB\t%s\n", t.name, took.Seconds(), peak/mib, t.refusal); err != nil {
			failed = errors.Join(failed, fmt.Errorf("%s: %w", t.name, err))
		}
	}
	return failed
}

func (t trial) run(args []string) (took time.Duration, peak int64, err error) {
	patience := time.Minute
	if t.refusal != "" {
		patience = 5 * time.Second
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "prlimit", args...)
	cmd.Stderr = &stderr
	start := time.Now()
	if err = cmd.Run(); cmd.ProcessState == nil {
		return 0, 0, err
	}
	took, peak = time.Since(start), cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss*kib
	said := stderr.String()
	if (err == nil) != (t.refusal == "") || ctx.Err() != nil || !strings.Contains(said, t.refusal) || len(said) > 128*kib {
		return took, peak, fmt.Errorf("%s, with %d bytes on stderr: %.500s", cmd.ProcessState, len(said), said)
	}
	return took, peak, nil
}

func must(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		panic(err)
	}
}

func write(dir, name, text string) string {
	must(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	return filepath.Join(dir, name)
}

func asks(output, log int) func(string) []string {
	return func(string) []string { return []string{fmt.Sprintf(`{"output":%d,"log":%d}`, output, log)} }
}

func input(size int) func(string) []string {
	return func(dir string) []string {
		path := write(dir, "../input", `"`+strings.Repeat("x", min(size, 16*mib)-2)+`"`)
		must(os.Truncate(path, int64(size)))
		return []string{"@" + path}
	}
}

func nested(depth int) func(string) []string {
	return func(dir string) []string {
		return []string{"@" + write(dir, "../input", strings.Repeat("[", depth)+strings.Repeat("]", depth))}
	}
}

// grow makes a file sparse and huge.
func grow(name string, size int64) func(string) []string {
	return func(dir string) []string {
		must(os.Truncate(filepath.Join(dir, name), size))
		return nil
	}
}

// padManifest fills nearly all the manifest with a schema, which is its costliest part.
func padManifest(size int) func(string) []string {
	return func(dir string) []string {
		var text strings.Builder
		text.WriteString(manifest + "input_schema:\n  properties:\n")
		for i := 0; text.Len() < size-size/32; i++ {
			fmt.Fprintf(&text, "    p%d: {type: string, description: %s}\n", i, strings.Repeat("x", 200))
		}
		write(dir, "tool.yaml", text.String()+strings.Repeat("#", size-text.Len()))
		return nil
	}
}

// padModule adds a custom section.
func padModule(size int) func(string) []string {
	return func(dir string) []string {
		code, err := os.ReadFile(filepath.Join(dir, "sizes.wasm"))
		must(err)
		code = append(binary.AppendUvarint(append(code, 0), uint64(size-len(code)-5)), "\x03pad"...)
		write(dir, "sizes.wasm", string(code))
		return grow("sizes.wasm", int64(size))(dir)
	}
}

func file(size int64) func(string) []string {
	return func(dir string) []string {
		write(dir, "tool.yaml", manifest+"files: {in: [data]}\nlimits: {timeout: 1m}\n")
		path := write(dir, "../data", "\xff")
		must(os.Truncate(path, size))
		return []string{"--file", "data=" + path}
	}
}
