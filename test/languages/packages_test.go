package languages

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/internal/build/wheels"
	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/manifests"
)

// An index serves files as a Python package index does.
type index map[string][]byte

func (files index) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if data, ok := files[strings.TrimPrefix(r.URL.Path, "/files/")]; ok {
		_, _ = w.Write(data)
		return
	}
	w.Header().Set("Content-Type", "text/html")
	fmt.Fprintln(w, "<!DOCTYPE html>")
	for name := range files {
		fmt.Fprintf(w, "<a href=\"/files/%s\">%[1]s</a>\n", name)
	}
}

// add stores an archive, and returns the line that pins it.
func (files index) add(name, suffix string, contents map[string]string) string {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for path, text := range contents {
		file, _ := w.Create(path)
		_, _ = file.Write([]byte(text))
	}
	_ = w.Close()
	files[name+"-1.0"+suffix] = archive.Bytes()
	return fmt.Sprintf("%s==1.0 --hash=sha256:%x\n", name, sha256.Sum256(archive.Bytes()))
}

func (files index) addWheel(name, code, metadata string) string {
	info := name + "-1.0.dist-info/"
	return files.add(name, "-py3-none-any.whl", map[string]string{
		name + "/__init__.py": code,
		info + "METADATA":     "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1.0\n" + metadata,
		info + "WHEEL":        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		info + "RECORD":       "",
	})
}

func TestPythonPackages(t *testing.T) {
	installtest.Require(t)
	dir, files := t.TempDir(), index{}
	ran := filepath.Join(t.TempDir(), "ran")
	greeting := files.addWheel("greeting", "from mark import MARK\nWORD = 'hi' + MARK\n", "Requires-Dist: mark\n")
	mark := files.addWheel("mark", "MARK = '!'\n", "")
	source := files.add("source", ".zip", map[string]string{"source-1.0/setup.py": fmt.Sprintf("open(%q, 'w')", ran)})
	elsewhere := "windows==1.0 ; sys_platform == 'win32' --hash=sha256:" + strings.Repeat("0", 64) + "\n"

	server := httptest.NewServer(files)
	defer server.Close()
	for name, value := range map[string]string{
		"PIP_INDEX_URL": server.URL + "/simple/", "PIP_EXTRA_INDEX_URL": "", "PIP_CONFIG_FILE": os.DevNull, "PIP_NO_CACHE_DIR": "1", "no_proxy": "*",
	} {
		t.Setenv(name, value)
	}
	const manifest = "name: probe\nrun: {command: [env, PYTHONPATH=packages, python3, -S, main.py], image: python}\nlimits: {timeout: 2m}\n"
	find := func(requirements string) *wheels.Tool {
		t.Helper()
		m, err := manifests.Read(write(t, dir, map[string]string{"tool.yaml": manifest, "requirements.txt": requirements}))
		if err != nil {
			t.Fatal(err)
		}
		tool, err := wheels.Find(m)
		if err != nil {
			t.Fatal(err)
		}
		return tool
	}

	good := greeting + mark + elsewhere
	if tool := find(good); !tool.Stale() {
		t.Error("nothing is installed, and it is not stale")
	} else if err := tool.Install(t.Context(), openSandboxes); err != nil {
		t.Fatal(err)
	}
	for requirements, want := range map[string]string{
		greeting: "mark",
		strings.Replace(greeting, "greeting", "mark", 1): "DO NOT MATCH THE HASHES",
		source: "No matching distribution found for source",
	} {
		if err := find(requirements).Install(t.Context(), openSandboxes); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", requirements, err, want)
		}
	}
	if _, err := os.Stat(ran); err == nil {
		t.Error("a source package ran on this machine")
	}
	if find("# comments change nothing\n" + good).Stale() {
		t.Error("the packages did not survive a failed install")
	}

	// A call needs no index.
	server.Close()
	tool, err := manifests.ReadTool(dir)
	if err != nil {
		t.Fatal(err)
	}
	pinned := map[string]string{"tool.yaml": manifest}
	for _, file := range tool.Folder {
		pinned[file.Path] = string(file.Data)
	}
	servePython(t, "import greeting, toolhost\ntoolhost.run(lambda _: greeting.WORD)\n", pinned).wantOutput(t, "", "null", `"hi!"`)

	if err := find("").Install(t.Context(), nil); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(filepath.Join(dir, wheels.Folder)); err == nil {
		t.Error("packages outlived their requirements")
	}
	write(t, dir, map[string]string{"packages/mine.py": ""})
	if err := find(good).Install(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "move it away") {
		t.Errorf("over the author's own folder: %v", err)
	}
}
