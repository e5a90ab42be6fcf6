package languages

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/build"
	"github.com/toolhost/toolhost/internal/build/quickjs"
	"github.com/toolhost/toolhost/internal/testtools"
	"github.com/toolhost/toolhost/tiers"
	wasmsdk "github.com/toolhost/toolhost/wasm-sdk"
)

func TestSameBytesFromAnyFolder(t *testing.T) {
	for _, example := range []string{"cron", "fuzzy-match", "subnet"} {
		t.Run(example, func(t *testing.T) {
			source := filepath.Join("../../examples", example)
			want := testtools.Module(t, source)
			parent := write(t, t.TempDir(), map[string]string{"tsconfig.json": `{"compilerOptions": {"verbatimModuleSyntax": true, "paths": {"*": ["x"]}}}`})
			dir := filepath.Join(parent, "deeper", "my tool")
			if err := os.CopyFS(dir, os.DirFS(source)); err != nil {
				t.Fatal(err)
			}
			t.Setenv("CCC_OVERRIDE_OPTIONS", "O0")
			t.Setenv("RUSTFLAGS", "-Copt-level=0")
			if got, err := build.Update(t.Context(), dir, nil); err != nil || !bytes.Equal(got, want) {
				t.Errorf("the module differs: %v", err)
			}
		})
	}
}

func TestBuildErrors(t *testing.T) {
	for name, c := range map[string]struct {
		files   map[string]string
		needs   string // an example, whose compiler the case needs
		noPath  bool
		wantAll []string
	}{
		"no clang":      {files: map[string]string{"main.c": ""}, noPath: true, wantAll: []string{"clang", "apt-get install", "WASI_SDK_PATH"}},
		"no rustc":      {files: map[string]string{"main.rs": ""}, noPath: true, wantAll: []string{"no rustc", "rustup target add wasm32-wasip1"}},
		"no npm":        {files: map[string]string{"main.js": "export default 1"}, noPath: true, wantAll: []string{"install Node.js", quickjs.EnvVar}},
		"two languages": {files: map[string]string{"main.js": "", "main.ts": ""}, wantAll: []string{"main.js and main.ts"}},
		"bad C":         {files: map[string]string{"main.c": "\nint main() { oops(); }"}, needs: "subnet", wantAll: []string{"DIR/main.c:2:14"}},
		"a crate":       {files: map[string]string{"main.rs": "use serde::X; fn main() {}"}, needs: "fuzzy-match", wantAll: []string{"DIR/main.rs:1:5", "Cargo"}},
		"bad script":    {files: map[string]string{"main.ts": `import "./b"; export default 1`, "b.ts": "\nlet = ;"}, wantAll: []string{"DIR/b.ts:2:"}},
		"no export":     {files: map[string]string{"main.js": "export const a = 1"}, wantAll: []string{"DIR/main.js:1: there is no default export"}},
		"Node's module": {files: map[string]string{"main.js": `import "node:fs"; export default 1`}, wantAll: []string{"none of Node's modules"}},
		"no package":    {files: map[string]string{"main.js": `import "absent"; export default 1`}, wantAll: []string{"npm install"}},
	} {
		t.Run(name, func(t *testing.T) {
			if c.needs != "" {
				testtools.Module(t, "../../examples/"+c.needs)
			}
			dir := write(t, t.TempDir(), c.files)
			if c.noPath {
				for variable, value := range map[string]string{"PATH": "", "RUSTC": "", quickjs.EnvVar: "", "WASI_SDK_PATH": dir, "HOME": dir, "XDG_CACHE_HOME": dir} {
					t.Setenv(variable, value)
				}
			}
			_, err := build.Update(t.Context(), dir, nil)
			if err == nil {
				t.Fatal("it built")
			}
			wantIn(t, strings.ReplaceAll(err.Error(), dir, "DIR"), c.wantAll...)
		})
	}
}

func TestAnotherQuickJSIsRefused(t *testing.T) {
	testtools.Module(t, "testdata/js")
	engine, err := quickjs.Engine(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	dir := write(t, t.TempDir(), map[string]string{"same": string(engine), "other": string(engine) + "\x00\x01\x00"})
	for file, refused := range map[string]bool{"same": false, "other": true} {
		t.Setenv(quickjs.EnvVar, filepath.Join(dir, file))
		if _, err := quickjs.Engine(t.Context()); (err != nil) != refused {
			t.Errorf("%s: %v", file, err)
		}
	}
}

func TestSourceAsPeopleSaveIt(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"a script with a package": {
			"main.js":                    "\ufeffimport word from 'word';\r\nimport data from './data.json';\r\nexport default () => word + data.mark;\r\n",
			"data.json":                  "\ufeff{\"mark\": \"!\"}\r\n",
			"node_modules/word/index.js": "module.exports = 'hi'",
		},
		"a C command":    {"main.c": "\ufeff#include <stdio.h>\r\nconst char *word(void);\r\nint main(void) { printf(\"\\\"%s\\\"\", word()); }\r\n", "lib/-a b.c": `const char *word(void) { return "hi!"; }`},
		"a Rust command": {"main.rs": "\ufeffmod word;\r\nfn main() { print!(\"{:?}\", word::WORD) }\r\n", "word.rs": `pub const WORD: &str = include_str!("word.txt");`, "word.txt": "hi!"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			serveModule(t, write(t, t.TempDir(), files), "", "").wantOutput(t, "", "null", `"hi!"`)
		})
	}
}

func TestGoTrapNamesItsFrames(t *testing.T) {
	t.Parallel()
	s := serveModule(t, write(t, t.TempDir(), map[string]string{
		"go.mod":  "module example.com/deep\n\ngo 1.26.0\n",
		"main.go": "package main\n\nfunc descend(n int) int { return descend(n+1) + 1 }\n\nfunc main() { descend(0) }\n",
	}), "", "")
	result, err := s.host.Call(t.Context(), host.Request{Tool: "probe"})
	if err == nil || tiers.AsError(err).Code != tiers.Crashed {
		t.Fatalf("got %v", err)
	}
	wantIn(t, string(result.Log), "at main.descend (repeated)")
}

func TestTheExampleHasTheCurrentHelper(t *testing.T) {
	copied, err := os.ReadFile("../../examples/read-email/toolhost.py")
	if err != nil || !bytes.Equal(copied, wasmsdk.Files("python")["toolhost.py"]) {
		t.Errorf("copy wasm-sdk/python/toolhost.py to examples/read-email: %v", err)
	}
}
