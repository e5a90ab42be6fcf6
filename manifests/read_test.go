package manifests_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/internal/wasmfile"
	"github.com/toolhost/toolhost/manifests"
)

const (
	emptyModule = "\x00asm\x01\x00\x00\x00"
	// importing has one type, and imports m.b, m.a and m.b again.
	importing   = emptyModule + "\x01\x04\x01\x60\x00\x00" + "\x02\x13\x03\x01m\x01b\x00\x00\x01m\x01a\x00\x00\x01m\x01b\x00\x00"
	wasmTool    = "name: a\nrun:\n  wasm: a.wasm\n"
	commandTool = "name: a\nrun:\n  command: [sh, main.sh]\n"
)

// files maps a path to its contents, or to "-> TARGET" for a link. A path that ends in * is executable.
type files map[string]string

func (f files) write(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "tool")
	for name, text := range f {
		name, mode := filepath.Join(dir, name), fs.FileMode(0o600)
		if trimmed, ok := strings.CutSuffix(name, "*"); ok {
			name, mode = trimmed, 0o700
		}
		err := os.MkdirAll(filepath.Dir(name), 0o755)
		if target, ok := strings.CutPrefix(text, "-> "); ok {
			err = errors.Join(err, os.Symlink(target, name))
		} else {
			err = errors.Join(err, os.WriteFile(name, []byte(text), mode))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func (f files) read(t *testing.T) *manifests.Tool {
	t.Helper()
	tool, err := manifests.ReadTool(f.write(t))
	if err != nil {
		t.Fatal(err)
	}
	return tool
}

func TestReadToolCapturesTheModule(t *testing.T) {
	tool := files{"tool.yml": wasmTool, "a.wasm": "-> out/b.wasm", "out/b.wasm": importing}.read(t)
	if string(tool.Module) != importing || !slices.Equal(tool.Imports, []string{"m.a", "m.b"}) || tool.Folder != nil {
		t.Errorf("got %+v", tool)
	}
	const want = "sha256:93a44bbb96c751218e4c00d479e4c14358122a389acca16205b1e4d0dc5f9476"
	if got := (files{"tool.yaml": wasmTool, "a.wasm": emptyModule}).read(t).Digest; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestSchemasComeFromFilesOrTheModule(t *testing.T) {
	module, _ := wasmfile.Parse([]byte(emptyModule))
	if err := module.SetDescription(wasmfile.Description{InputSchema: []byte(`{"title":"in"}`), OutputSchema: []byte(`{"title":"out"}`)}); err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]string{
		"":                        `{"title":"in"}`,
		"input_schema: s/in.json": `{"z":1.10,"a":"\/"}`,
		"input_schema: s/in.yaml": `{"z":1.10,"a":12345678901234567890123}`,
	} {
		tool := files{
			"tool.yaml": wasmTool + line, "a.wasm": string(module.Encode()),
			"s/in.json": "\ufeff{\r\n\t\"z\": 1.10,\r\n\t\"a\": \"\\/\"}", "s/in.yaml": "z: 1.10\na: 12345678901234567890123",
		}.read(t)
		if string(tool.InputSchema) != want || string(tool.OutputSchema) != `{"title":"out"}` {
			t.Errorf("%q: got %s and %s, want %s", line, tool.InputSchema, tool.OutputSchema, want)
		}
	}
}

func TestFolderDigestCoversWhatTheToolSees(t *testing.T) {
	base := files{"tool.yaml": commandTool, "main.sh": "echo", "lib/a": "1"}
	tool := base.read(t)
	if got := fmt.Sprint(tool.Folder); got != "[{lib/a -rw-r--r-- [49]} {main.sh -rw-r--r-- [101 99 104 111]}]" {
		t.Errorf("got %s", got)
	}
	seen := map[string]bool{tool.Digest: true}
	for _, other := range []files{
		{"main.sh": "echo", "lib/a": "2"}, {"main.sh": "echo", "lib/b": "1"}, {"main.sh*": "echo", "lib/a": "1"},
		{"main.sh": "echo", "lib/a": "1", ".env": ""}, {"main.sh": "echo", "lib/a": "1", "lib/tool.yaml": ""}, {"main.sh": "echo"},
	} {
		other["tool.yaml"] = commandTool
		if digest := other.read(t).Digest; seen[digest] {
			t.Errorf("%v has the digest of another folder", other)
		} else {
			seen[digest] = true
		}
	}
	maps.Copy(base, files{"tool.yaml": commandTool + "# note", "tools.lock": "", "tests.yaml": "", ".git/HEAD": "", "lib/__pycache__/a.pyc": ""})
	if got := base.read(t); got.Digest != tool.Digest || len(got.Folder) != 2 {
		t.Errorf("files that are left out changed the folder: %v", got.Folder)
	}
}

func TestBadFolders(t *testing.T) {
	small := manifests.Reader{MaxManifest: 100, MaxModule: 8, MaxFolder: 10}
	for want, f := range map[string]files{
		`tool.yaml:3: run.wasm: "a.wasm" does not exist; build it`:          {"tool.yaml": wasmTool},
		`tool.yaml:3: run.wasm: "a.wasm": not a WebAssembly binary`:         {"tool.yaml": wasmTool, "a.wasm": "(module)"},
		`"a.wasm": it is not a regular file`:                                {"tool.yaml": wasmTool, "a.wasm/b": ""},
		`"a.wasm" is a link that is absolute or leads outside`:              {"tool.yaml": wasmTool, "a.wasm": "-> ../b.wasm", "../b.wasm": emptyModule},
		`"tool.yaml" is a link`:                                             {"tool.yaml": "-> ../b.yaml", "../b.yaml": wasmTool},
		`"s/in.json" is a link`:                                             {"tool.yaml": wasmTool + "input_schema: s/in.json", "s": "-> ..", "../in.json": "{}"},
		`"lib/key" is a link`:                                               {"tool.yaml": commandTool, "lib/key": "-> ../../key", "../key": "x"},
		`"lib/up" is a link to a folder that contains it`:                   {"tool.yaml": commandTool, "lib/up": "-> .."},
		`in.json:2: the key "a" is repeated`:                                {"tool.yaml": wasmTool + "input_schema: in.json", "in.json": "{\"a\":1,\n\"a\":2}"},
		`in.json:3: not valid JSON`:                                         {"tool.yaml": wasmTool + "input_schema: in.json", "in.json": "{\n\"a\":1,\n}"},
		`run.plugin: "a" does not exist`:                                    {"tool.yaml": "name: a\nrun: {plugin: a}"},
		"both a tool.yaml and a tool.yml":                                   {"tool.yaml": wasmTool, "tool.yml": wasmTool},
		"there is no tool.yaml":                                             {"main.go": ""},
		"ceiling of 100 bytes; make it smaller, or raise ceilings.manifest": {"tool.yaml": wasmTool + strings.Repeat("#", 100)},
		"ceiling of 8 bytes; make it smaller, or raise ceilings.module":     {"tool.yaml": wasmTool, "a.wasm": importing},
		"ceiling of 10 bytes; make it smaller, or raise ceilings.folder":    {"tool.yaml": commandTool, "a": "123456", "b": "123456"},
	} {
		_, err := small.ReadTool(f.write(t))
		if _, ok := errors.AsType[*manifests.Error](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestDefaultCeilings(t *testing.T) {
	dir := files{"tool.yaml": wasmTool + strings.Repeat("#", 1<<20-len(wasmTool)), "a.wasm": emptyModule}.write(t)
	if _, err := manifests.ReadTool(dir); err != nil {
		t.Errorf("at the ceiling: %v", err)
	}
	for _, c := range []struct {
		file, want string
		size       int64
	}{{"a.wasm", "ceiling of 64 MiB", 64<<20 + 1}, {"tool.yaml", "ceiling of 1 MiB", 1<<20 + 1}} {
		if err := os.Truncate(filepath.Join(dir, c.file), c.size); err != nil {
			t.Fatal(err)
		}
		if _, err := manifests.ReadTool(dir); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestFind(t *testing.T) {
	dir := files{
		"b/tool.yaml": "", "a/tool.yml": "", "team/c/tool.yaml": "", "d": "-> b", "loop": "-> .", "README.md": "", "docs/a.md": "",
		"b/inner/tool.yaml": "", ".old/tool.yaml": "", "testdata/x/tool.yaml": "",
	}.write(t)
	for from, want := range map[string]string{".": "[a b d team/c]", "b": "[b]", "b/tool.yaml": "[b]"} {
		found, err := manifests.Find(filepath.Join(dir, from))
		if got := strings.ReplaceAll(filepath.ToSlash(fmt.Sprint(found)), filepath.ToSlash(dir)+"/", ""); got != want || err != nil {
			t.Errorf("%s: got %s, %v; want %s", from, got, err, want)
		}
	}
	for from, want := range map[string]error{"docs": manifests.ErrNoTools, "absent": fs.ErrNotExist} {
		if _, err := manifests.Find(filepath.Join(dir, from)); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", from, err, want)
		}
	}
}
