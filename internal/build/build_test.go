package build

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/toolhost/toolhost/internal/wasmfile"
	"github.com/toolhost/toolhost/manifests"
)

const greeter = `package main

import (
	"context"

	"example.com/greet/words"
	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

func greet(_ context.Context, in words.Input) (string, error) { return words.Hello + in.Name, nil }

func init() { tool.Handle(greet) }

func main() {}
`

const words = `package words

import _ "embed"

//go:embed hello.txt
var Hello string

type Input struct {
	Name string
}
`

// newTool makes an author's module, with its own copy of the SDK, and any files replaced.
func newTool(t *testing.T, replaced map[string]string) *manifests.Manifest {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "my tool")
	if err := os.CopyFS(filepath.Join(dir, "sdk/wasm-sdk/tool"), os.DirFS("../../wasm-sdk/tool")); err != nil {
		t.Fatal(err)
	}
	for _, files := range []map[string]string{{
		"tool.yaml":       "name: greet\nrun: {wasm: out/greet.wasm}\n",
		"go.mod":          "module example.com/greet\ngo 1.26.0\nrequire github.com/toolhost/toolhost v0.0.0\nreplace github.com/toolhost/toolhost => ./sdk\n",
		"sdk/go.mod":      "module github.com/toolhost/toolhost\ngo 1.26.0\n",
		"main.go":         greeter,
		"words/words.go":  words,
		"words/hello.txt": "Hello, ",
	}, replaced} {
		for name, text := range files {
			write(t, filepath.Join(dir, name), text)
		}
	}
	m, err := manifests.Read(dir)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// write removes the file if text is empty.
func write(t *testing.T, name, text string) {
	t.Helper()
	err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o644))
	if text == "" {
		err = os.Remove(name)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func beside(m *manifests.Manifest, name string) string {
	return filepath.Join(filepath.Dir(m.Path), name)
}

func module(t *testing.T, m *manifests.Manifest) []byte {
	t.Helper()
	binary, err := Module(t.Context(), m)
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

func TestSameBytesFromAnyFolderAndSettings(t *testing.T) {
	first := newTool(t, nil)
	want := module(t, first)
	if _, err := os.Stat(beside(first, "out")); err == nil {
		t.Error("building to memory wrote in the folder")
	}
	if bytes.Contains(want, []byte("my tool")) {
		t.Error("the module holds its folder's path")
	}

	stored, err := os.ReadFile(goEnvFile(t))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		t.Fatal(err)
	}
	second := newTool(t, map[string]string{
		"settings":   string(stored) + "\nGOFLAGS=-gcflags=-N\nGOEXPERIMENT=nogreenteagc\n",
		"../go.work": "go 1.26.0\n",
		".git/HEAD":  "not a repository",
	})
	for name, value := range map[string]string{"GOENV": beside(second, "settings"), "GOFLAGS": "-tags=other -ldflags=-X=main.a=b",
		"GOWASM": "satconv", "GOOS": "plan9", "GOARCH": "386", "CGO_ENABLED": "1", "GOFIPS140": "latest"} {
		t.Setenv(name, value)
	}
	if !bytes.Equal(module(t, second), want) {
		t.Error("another folder and other settings gave other bytes")
	}
}

func goEnvFile(t *testing.T) string {
	out, err := (&toolchain{}).run(t.Context(), "env", "GOENV")
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(out))
}

func TestStaleness(t *testing.T) {
	m := newTool(t, nil)
	for _, want := range []bool{true, false} {
		if built, err := Ensure(t.Context(), m); err != nil || built != want {
			t.Fatalf("Ensure: built %v, %v; want %v", built, err, want)
		}
	}
	for name, c := range map[string]struct {
		addition string
		stale    bool
	}{
		"main.go":                   {"var a = 1\n", true},
		"new.go":                    {"package main\n", true},
		"words/words.go":            {"var A = 1\n", true},
		"words/hello.txt":           {"dear ", true},
		"sdk/wasm-sdk/tool/tool.go": {"var a = 1\n", true},
		"go.mod":                    {"godebug panicnil=1\n", true},
		"out/greet.wasm":            {"\x00\x01\x00", true},
		"main_test.go":              {"package main\n", false},
		"README.md":                 {"Greets.\n", false},
	} {
		before, _ := os.ReadFile(beside(m, name))
		write(t, beside(m, name), string(before)+c.addition)
		if stale, err := Stale(t.Context(), m); err != nil || stale != c.stale {
			t.Errorf("after a change to %s: stale %v, %v", name, stale, err)
		}
		write(t, beside(m, name), string(before))
	}
	if stale, err := Stale(t.Context(), m); err != nil || stale {
		t.Errorf("with every change undone: stale %v, %v", stale, err)
	}
}

func TestRacingBuilds(t *testing.T) {
	m := newTool(t, nil)
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			if err := Build(t.Context(), m); err != nil {
				t.Error(err)
			}
			if tool, err := manifests.ReadTool(filepath.Dir(m.Path)); err != nil || !bytes.Contains(tool.InputSchema, []byte(`"Name"`)) {
				t.Errorf("reading the built tool: %v", err)
			}
		})
	}
	wg.Wait()
	if entries, err := os.ReadDir(beside(m, "out")); err != nil || len(entries) != 1 {
		t.Errorf("left %v, %v", entries, err)
	}
}

func TestPlainCommand(t *testing.T) {
	parsed, err := wasmfile.Parse(module(t, newTool(t, map[string]string{"main.go": "package main\nfunc main() {}\n"})))
	if err != nil {
		t.Fatal(err)
	}
	if _, ok := parsed.Export("_start"); !ok {
		t.Error("not a WASI command")
	}
}

func TestWhatEnsureLeavesAlone(t *testing.T) {
	t.Setenv("PATH", "")
	for name, files := range map[string]map[string]string{
		"prebuilt":    {"main.go": "", "main_test.go": "package main\n"},
		"third-party": {"tool.yaml": "name: a\nrun: {wasm: a.wasm}\ntrust: {source: third-party}\n"},
		"native":      {"tool.yaml": "name: a\nrun: {command: [a]}\n"},
	} {
		if built, err := Ensure(t.Context(), newTool(t, files)); built || err != nil {
			t.Errorf("%s: built %v, %v", name, built, err)
		}
	}
	if _, err := Module(t.Context(), newTool(t, map[string]string{"main.go": ""})); !errors.Is(err, ErrNoSource) {
		t.Errorf("got %v, want ErrNoSource", err)
	}
	if _, err := Ensure(t.Context(), newTool(t, nil)); err == nil || !strings.Contains(err.Error(), "install Go") {
		t.Errorf("with no toolchain: %v", err)
	}
}

func TestErrorsKeepTheOldModule(t *testing.T) {
	const registration = "func init() { tool.Handle(greet) }"
	change := func(pairs ...string) map[string]string {
		return map[string]string{"main.go": strings.NewReplacer(pairs...).Replace(greeter)}
	}
	for want, files := range map[string]map[string]string{
		"my tool/main.go:10:89: in.Nam undefined":           change("in.Name", "in.Nam"),
		"my tool/main.go:14: tool.Handle is called in main": change(registration, "", "main() {}", "main() { tool.Handle(greet) }"),
		"nothing calls tool.Handle":                         change(registration, "var _ = tool.InvalidInput"),
		"my tool/main.go:13: a second tool.Handle":          change(registration, registration+"\n"+registration),
		"In is a type parameter": change(registration,
			"func init() { add(greet) }\nfunc add[In any](f func(context.Context, In) (string, error)) { tool.Handle(f) }"),
		"my tool/words/words.go:9: field Name": {"words/words.go": strings.Replace(words, "Name string", "Name string `minimum:\"1\"`", 1)},
		"must be package main":                 {"main.go": "package greet\n"},
		"go mod init":                          {"go.mod": ""},
	} {
		files["out/greet.wasm"] = "old"
		m := newTool(t, files)
		if err := Build(t.Context(), m); err == nil || !strings.Contains(filepath.ToSlash(err.Error()), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if old, _ := os.ReadFile(beside(m, "out/greet.wasm")); string(old) != "old" {
			t.Errorf("%s: the old module is gone", want)
		}
	}
}

func TestModuleIsNotWrittenThroughALink(t *testing.T) {
	m, elsewhere := newTool(t, nil), t.TempDir()
	if err := os.Symlink(elsewhere, beside(m, "out")); err != nil {
		t.Skip("no symbolic links here:", err)
	}
	err := Build(t.Context(), m)
	if entries, _ := os.ReadDir(elsewhere); err == nil || len(entries) > 0 {
		t.Errorf("got %v, and wrote %v", err, entries)
	}
}

func TestDrawsAtInitialisation(t *testing.T) {
	for declarations, want := range map[string]string{
		"var N = rand.N(6)":                                            "dice.go:3",
		"func init() { a() }\nfunc a() { rand.Int() }":                 "dice.go:4",
		"var N = func() int { return rand.Int() }()":                   "dice.go:3",
		"var o sync.Once\nfunc init() { o.Do(func() { rand.Int() }) }": "dice.go:4",

		"var R = rand.New(rand.NewPCG(1, 2)).Int()":                                    "",
		"var Roll = func() int { return rand.Int() }":                                  "",
		"var Lazy = sync.OnceValue(rand.Int)":                                          "",
		"func init() { a() }\nfunc a() { a() }\nfunc Roll() int { return rand.Int() }": "",
	} {
		m := newTool(t, map[string]string{"words/dice.go": "package words\nimport (\"math/rand/v2\"; \"sync\"); var _ sync.Once\n" + declarations})
		src, err := listSource(t.Context(), filepath.Dir(m.Path))
		if err != nil {
			t.Fatal(err)
		}
		if found, err := src.analyse(); err != nil || found.seededAt != want {
			t.Errorf("%s: got %q, %v; want %q", declarations, found.seededAt, err, want)
		}
	}
}
