package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/internal/testtools"
)

// languages gives each one's main file, and an example that needs the same compiler.
var languages = map[string]struct{ main, example string }{
	"go": {"main.go", "wordcount"}, "c": {"main.c", "subnet"}, "rust": {"main.rs", "fuzzy-match"},
	"js": {"main.js", "cron"}, "ts": {"main.ts", "cron"}, "python": {"main.py", "read-email"},
}

func needsLanguage(t *testing.T, language string) {
	t.Helper()
	if language == "python" {
		installtest.Require(t)
	} else {
		testtools.Example(t, languages[language].example)
	}
}

// An author's first minutes, in a folder outside the checkout and with no module proxy.
func TestNewToolInEachLanguage(t *testing.T) {
	for language, files := range languages {
		t.Run(language, func(t *testing.T) {
			needsLanguage(t, language)
			dir := filepath.Join(t.TempDir(), "my tools", "007")
			launch(t, nil, "new", dir, "--lang", language).exits(0, `007\n$`, `toolhost run '.*007' `)
			launch(t, nil, "GOPROXY=off", "test", dir).exits(0, `ok +greets(?s:.*)ok +refuses`, "")
			if language == "js" || language == "rust" {
				return // dev does nothing for them that it does not for ts and c
			}

			dev := launch(t, nil, "GOPROXY=off", "dev", dir, "--listen", "127.0.0.1:0")
			dev.await("it printed its URL", func() bool { return strings.HasSuffix(dev.stdout.String(), "\n") })
			call := func() *process {
				return launch(t, nil, "call", "007", `{"name":"Ada"}`, "--nats", strings.TrimSpace(dev.stdout.String()))
			}
			source, err := os.ReadFile(filepath.Join(dir, files.main))
			if err != nil {
				t.Fatal(err)
			}
			if language != "python" {
				writeFile(t, dir, files.main, string(source)+"\n)")
				dev.awaitLog(filepath.Join(dir, files.main) + ":")
			}
			call().exits(0, `^{"greeting":"Hello, Ada!"}\n$`, nothing)

			writeFile(t, dir, files.main, strings.Replace(string(source), "Hello", "Goodbye", 1))
			dev.await("it reloaded", func() bool { return strings.Count(dev.stderr.String(), "msg=loaded tool=007") == 2 })
			call().exits(0, `^{"greeting":"Goodbye, Ada!"}\n$`, nothing)
			dev.signal(syscall.SIGINT)
			dev.exits(0, "", "")
		})
	}
}

func TestExampleInEachLanguage(t *testing.T) {
	for _, language := range []string{"c", "rust", "ts", "python"} {
		t.Run(language, func(t *testing.T) {
			needsLanguage(t, language)
			source := filepath.Join("../../examples", languages[language].example)
			dir := source
			if language != "python" {
				tests, err := os.ReadFile(filepath.Join(source, "tests.yaml"))
				if err != nil {
					t.Fatal(err)
				}
				dir = filepath.Dir(writeFile(t, testtools.Build(t, source), "tests.yaml", string(tests)))
			}
			launch(t, nil, "test", dir).exits(0, `\bok\b`, "")
		})
	}
}

func TestCrashIsPrintedOnce(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "tool.yaml", "name: boom\nrun: {wasm: boom.wasm}\n")
	writeFile(t, dir, "go.mod", "module example.com/boom\n\ngo 1.26.0\n")
	writeFile(t, dir, "main.go", "package main\n\nfunc main() {\n\tprintln(\"last words\")\n\tpanic(\"boom\")\n}\n")
	run := launch(t, nil, "run", dir)
	run.exits(1, nothing, `^last words\npanic: boom\n(?s:.*)main\.main\(\)\n.*main\.go:5.*\ntoolhost: .*see its log\n$`)
	writeFile(t, dir, "tests.yaml", "toolhost: 1\ncases: [{name: a, input: {}, output: 1}]\n")
	test := launch(t, nil, "test", dir)
	test.exits(1, "", "")
	for _, p := range []*process{run, test} {
		if count := strings.Count(p.stdout.String()+p.stderr.String(), "panic: boom"); count != 1 {
			t.Errorf("%s prints the trace %d times", p.cmd, count)
		}
	}
	// A script that reads the JSON may not see stderr.
	launch(t, nil, "run", dir, "--json").exits(1, `"message":".*panic: boom`, "")
}
