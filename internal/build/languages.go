package build

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/internal/build/quickjs"
	"github.com/toolhost/toolhost/internal/plaintext"
)

// ErrNoCompiler means that this machine cannot compile C or Rust for WASI. The error says what to install.
var ErrNoCompiler = errors.New("no compiler")

// A plan is a build that has read its source, and has compiled nothing yet.
type plan struct {
	receipt
	compile func(context.Context) ([]byte, error)
}

// A folder is a tool's, as the user wrote it and as an absolute path.
type folder struct{ name, dir string }

// languages are those other than Go, by the file that marks a tool as written in one.
var languages = map[string]func(ctx context.Context, f folder, main string) (plan, error){
	"main.c": planC, "main.rs": planRust, "main.js": planScript, "main.mjs": planScript, "main.ts": planScript,
}

// mainFiles returns one file for each language that a folder has source in. Go, which may use C, hides the others.
func mainFiles(dir string) (found []string) {
	entries, _ := os.ReadDir(dir) // reading the tool reports an unreadable folder
	for _, entry := range entries {
		switch name := entry.Name(); {
		case entry.IsDir():
		case strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") && name[0] != '.' && name[0] != '_':
			return []string{name}
		case languages[name] != nil:
			found = append(found, name)
		}
	}
	return found
}

func makePlan(ctx context.Context, dir string) (plan, error) {
	found := mainFiles(dir)
	if len(found) > 1 {
		return plan{}, fmt.Errorf("cannot build %s: it has %s, and a tool has one main file; rename the others", dir, strings.Join(found, " and "))
	}
	if len(found) == 1 && languages[found[0]] != nil {
		absolute, err := filepath.Abs(dir)
		if err != nil {
			return plan{}, err
		}
		return languages[found[0]](ctx, folder{dir, absolute}, found[0])
	}
	src, err := listSource(ctx, dir)
	if err != nil {
		return plan{}, err
	}
	return plan{receipt{src.dir, src.fingerprint}, src.compile}, nil
}

// receipt stands for a build of these files by a compiler of that version.
func (f folder) receipt(version string, files map[string][]byte) receipt {
	hash := sha256.New()
	fmt.Fprintf(hash, "%x %q\n", recipeDigest(), version)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		fmt.Fprintf(hash, "%q %x\n", name, sha256.Sum256(files[name]))
	}
	return receipt{f.dir, [sha256.Size]byte(hash.Sum(nil))}
}

func (f folder) errorf(format string, args ...any) error {
	return fmt.Errorf("cannot build %s: %w", f.name, fmt.Errorf(format, args...))
}

// failed reports a compiler's messages, with paths that are usable from where the user stands, and safe for a terminal.
func (f folder) failed(messages string) error {
	var lines []string
	for line := range strings.Lines(strings.TrimSpace(messages)) {
		line = strings.TrimRight(line, "\r\n")
		path := strings.TrimPrefix(strings.TrimLeft(line, " "), "--> ")
		if file, rest, ok := strings.Cut(path, ":"); ok && !filepath.IsAbs(file) {
			if info, err := os.Stat(filepath.Join(f.dir, file)); err == nil && !info.IsDir() {
				line = line[:len(line)-len(path)] + filepath.Join(f.name, file) + ":" + rest
			}
		}
		lines = append(lines, plaintext.Line(strings.ReplaceAll(line, "\t", "    ")))
	}
	return fmt.Errorf("cannot build %s:\n%s", f.name, strings.Join(lines, "\n"))
}

// planScript bundles at once: that is quick, and nothing else knows which files a script imports.
func planScript(_ context.Context, f folder, main string) (plan, error) {
	script, err := quickjs.Bundle(f.dir, main)
	if err != nil {
		return plan{}, f.failed(err.Error())
	}
	return plan{f.receipt("", map[string][]byte{main: script.Text}), func(ctx context.Context) ([]byte, error) {
		engine, err := quickjs.Engine(ctx)
		if err != nil {
			return nil, f.errorf("%w", err)
		}
		return quickjs.Link(engine, script)
	}}, nil
}
