package build

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/toolfolder"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/yamlfile"
	wasmsdk "github.com/toolhost/toolhost/wasm-sdk"
)

// C and Rust are compiled in a copy of the tool's folder, by relative paths and with
// almost no environment, so that the module depends on nothing but those files and the compiler.

const (
	// sdkFolder is where `toolhost new` puts a copy of the SDK.
	sdkFolder = "sdk"
	// stagedModule is the compiler's output.
	stagedModule = "tool.wasm"

	maxSourceFiles = 10_000
	maxSourceBytes = 256 << 20
)

// keptVariables say where a compiler and its libraries are.
var keptVariables = []string{"DEVELOPER_DIR", "HOME", "LD_LIBRARY_PATH", "PATH", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN",
	"SYSTEMROOT", "TEMP", "TMP", "TMPDIR", "USERPROFILE"}

// isSource leaves out what no compiler reads, and rustup's files, which can name any program as the compiler.
func isSource(name string) bool {
	base := path.Base(name)
	return !strings.HasPrefix(base, ".") && !strings.HasPrefix(base, "rust-toolchain") && path.Ext(base) != ".wasm" &&
		!toolfolder.IsManifest(name) &&
		!slices.Contains([]string{toolfolder.LockName, "Cargo.lock", "node_modules", "target", "testdata", "tests.yaml"}, name)
}

// readSource returns the folder's files, with this program's SDK for the language unless it has its own.
func (f folder) readSource(language, sdkMark string) (map[string][]byte, error) {
	root, err := os.OpenRoot(f.dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	files, room := map[string][]byte{}, int64(maxSourceBytes)
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		switch skip := name != "." && !isSource(name); {
		case skip && entry.IsDir():
			return fs.SkipDir
		case skip:
			return nil
		case err != nil || entry.IsDir():
			return err
		}
		data, err := yamlfile.ReadFile(root.OpenFile, name, room)
		if _, tooLarge := errors.AsType[*yamlfile.CeilingError](err); tooLarge || len(files) == maxSourceFiles {
			return f.errorf("it is past the ceiling of %d files or %s; move what the compiler does not read to testdata",
				maxSourceFiles, units.Size(maxSourceBytes))
		} else if err != nil {
			return f.errorf("cannot read %q (%w); the source must be files inside the folder", name, yamlfile.Cause(err))
		}
		files[name], room = data, room-int64(len(data))
		return nil
	})
	if _, own := files[path.Join(sdkFolder, sdkMark)]; !own {
		for name, data := range wasmsdk.Files(language) {
			files[path.Join(sdkFolder, name)] = data
		}
	}
	return files, err
}

// mentions reports whether one of the author's own files with that extension holds a text.
func mentions(files map[string][]byte, extension, text string) bool {
	for name, data := range files {
		if path.Ext(name) == extension && !strings.HasPrefix(name, sdkFolder+"/") && bytes.Contains(data, []byte(text)) {
			return true
		}
	}
	return false
}

// compileStaged runs commands in a temporary copy of files, and returns the module that they leave there.
func (f folder) compileStaged(ctx context.Context, files map[string][]byte, commands ...[]string) ([]byte, error) {
	stage, err := os.MkdirTemp("", "toolhost-build-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(stage)
	for name, data := range files {
		file := filepath.Join(stage, filepath.FromSlash(name))
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, data, 0o600)); err != nil {
			return nil, err
		}
	}
	for _, command := range commands {
		if messages, err := runCompiler(ctx, stage, command...); ctx.Err() != nil {
			return nil, f.errorf("%w", context.Cause(ctx))
		} else if err != nil {
			return nil, f.failed(cmp.Or(messages, err.Error()))
		}
	}
	return os.ReadFile(filepath.Join(stage, stagedModule))
}

// runCompiler returns what a command printed.
func runCompiler(ctx context.Context, dir string, command ...string) (string, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.WaitDelay, cmd.Env = dir, time.Second, []string{"LC_ALL=C"}
	for _, name := range keptVariables {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

// ask puts a question to a compiler, in a folder that is no tool's. A failure is an empty answer.
func ask(ctx context.Context, command ...string) string {
	answer, err := runCompiler(ctx, filepath.Dir(command[0]), command...)
	if err != nil {
		return ""
	}
	return answer
}

// onPath returns every program of that name on PATH, as the first may have no Wasm target.
func onPath(name string) (programs []string) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if program, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(program) {
			programs = append(programs, program)
		}
	}
	return programs
}

// chosen returns the program that the user named, by an absolute path, or nothing if there is none.
func chosen(name string) []string {
	program, err := exec.LookPath(name)
	if err == nil {
		program, err = filepath.Abs(program)
	}
	if err != nil {
		return nil
	}
	return []string{program}
}

func exists(parts ...string) bool {
	_, err := os.Stat(filepath.Join(parts...))
	return err == nil
}
