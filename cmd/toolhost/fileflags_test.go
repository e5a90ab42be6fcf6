package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOutStaysInItsFolderAndOverwritesOnlyWhenAsked(t *testing.T) {
	dir := t.TempDir()
	out, precious := filepath.Join(dir, "out"), filepath.Join(dir, "precious")
	for _, err := range []error{
		os.Mkdir(out, 0o755), os.WriteFile(precious, []byte("old"), 0o644), os.WriteFile(filepath.Join(out, "a"), []byte("old"), 0o644),
		os.Symlink(dir, filepath.Join(out, "up")), os.Symlink(precious, filepath.Join(out, "link")),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		name, text string
		overwrite  bool
		wantErr    string
	}{
		{"../precious", "new", true, "relative path"},
		{filepath.ToSlash(precious), "new", true, "relative path"},
		{`..\\precious`, "new", true, "relative path"},
		{"up/precious", "new", true, "escapes"},
		{"link", "new", false, "already there"},
		{"a", "new", false, "already there"},
		{"a", "old", false, ""},
		{"a", "new", true, ""},
		{"link", "new", true, ""},
	} {
		_ = os.Remove(filepath.Join(out, "first"))
		result := `{"files":[{"name":"first","text":""},{"name":"` + c.name + `","text":"` + c.text + `"}]}`
		printed, err := (&fileFlags{out: out, overwrite: c.overwrite}).save([]byte(result))
		if c.wantErr == "" {
			if data, _ := os.ReadFile(filepath.Join(out, c.name)); err != nil || string(data) != c.text {
				t.Errorf("%+v: saved %q, %v", c, data, err)
			}
		} else if _, first := os.Stat(filepath.Join(out, "first")); err == nil || !strings.Contains(err.Error(), c.wantErr) ||
			string(printed) != result || first == nil {
			t.Errorf("%+v: printed %s, %v; it must save nothing, and print the result whole", c, printed, err)
		}
		if data, _ := os.ReadFile(precious); string(data) != "old" {
			t.Fatalf("%+v: wrote outside the folder", c)
		}
	}
}
