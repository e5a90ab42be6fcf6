//go:build unix

package images

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// archive makes a tar from entries written as "folder/", "file=text", "link->target", "hard=>target" or "device!".
// Every mode is setuid and private.
func archive(entries ...string) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, entry := range entries {
		header := &tar.Header{Name: entry, Typeflag: tar.TypeDir, Mode: 0o6600, ModTime: time.Unix(1e9, 0)}
		var text string
		if name, target, ok := strings.Cut(entry, "->"); ok {
			header.Name, header.Linkname, header.Typeflag = name, target, tar.TypeSymlink
		} else if name, target, ok := strings.Cut(entry, "=>"); ok {
			header.Name, header.Linkname, header.Typeflag = name, target, tar.TypeLink
		} else if name, contents, ok := strings.Cut(entry, "="); ok {
			header.Name, header.Size, header.Typeflag, text = name, int64(len(contents)), tar.TypeReg, contents
		} else if name, ok := strings.CutSuffix(entry, "!"); ok {
			header.Name, header.Typeflag, header.Devmajor, header.Devminor = name, tar.TypeChar, 1, 3
		}
		if w.WriteHeader(header) == nil {
			_, _ = w.Write([]byte(text))
		}
	}
	_ = w.Close()
	return out.Bytes()
}

// list returns a folder's files and links as archive takes them, and checks every mode.
func list(t testing.TB, dir string) string {
	t.Helper()
	var entries []string
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(path, dir+"/")
		switch mode := info.Mode(); {
		case mode&fs.ModeSymlink != 0:
			target, _ := os.Readlink(path)
			entries = append(entries, name+"->"+target)
		case mode == 0o644 || mode == 0o755:
			text, _ := os.ReadFile(path)
			entries = append(entries, name+"="+string(text))
		case mode != fs.ModeDir|0o755:
			t.Errorf("%s has the mode %s", name, mode)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(entries, " ")
}

// unpackBesideCanary applies layers, and checks that the folder next to the image is untouched.
// In a layer, OUTSIDE stands for that folder.
func unpackBesideCanary(t *testing.T, layers ...string) (string, error) {
	t.Helper()
	dir := t.TempDir()
	outside := filepath.Join(dir, "outside")
	writeFile(t, filepath.Join(outside, "canary"), []byte("secret"))
	before := snapshot(t, outside)
	root, err := newTree(t.Context(), filepath.Join(dir, "root"), 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	defer root.close()
	for _, layer := range layers {
		if err = root.addLayer(bytes.NewReader(archive(strings.Fields(strings.ReplaceAll(layer, "OUTSIDE", outside))...))); err != nil {
			break
		}
	}
	if err == nil {
		err = root.makeMountPoints()
	}
	if beside, _ := os.ReadDir(dir); len(beside) != 2 || !maps.Equal(before, snapshot(t, outside)) {
		t.Errorf("unpacking wrote outside the image: %v, %v", beside, snapshot(t, outside))
	}
	canary, _ := os.Stat(filepath.Join(outside, "canary"))
	_ = filepath.Walk(filepath.Join(dir, "root"), func(path string, info fs.FileInfo, _ error) error {
		if os.SameFile(info, canary) {
			t.Errorf("%s is a hard link to a file outside the image", path)
		}
		return nil
	})
	return strings.ReplaceAll(list(t, filepath.Join(dir, "root")), outside, "OUTSIDE"), err
}

func snapshot(t *testing.T, dir string) map[string]string {
	t.Helper()
	state := map[string]string{}
	_ = filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			text, _ := os.ReadFile(path)
			state[path] = info.Mode().String() + info.ModTime().String() + string(text)
		}
		return nil
	})
	return state
}

func writeFile(t *testing.T, path string, data []byte) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o644); err != nil {
		t.Fatal(err)
	}
}

// Layers are separated by "|".
var layerCases = []struct{ name, layers, want, wantErr string }{
	{name: "later layer wins", layers: "a=1 b=1 | a=2", want: "a=2 b=1"},
	{name: "kinds replace each other", layers: "a/x=1 b=1 c->b | a=2 b/ b/x=2 c/ c/x=2", want: "a=2 b/x=2 c/x=2"},
	{name: "whiteout", layers: "a=1 d/x=1 b=1 | .wh.a= .wh.d= .wh.none=", want: "b=1"},
	{name: "whiteout spares its own layer", layers: "d/old=1 | d/new=2 .wh.d=", want: "d/new=2"},
	{name: "opaque folder", layers: "d/old=1 d/e/old=1 k=1 | d/e/new=2 d/.wh..wh..opq= d/z=2", want: "d/e/new=2 d/z=2 k=1"},
	{name: "whiteout of dot and dot-dot", layers: "d/a=1 | d/.wh..= d/.wh...= .wh...= .wh.=", want: "d/a=1"},
	{name: "absolute link is followed inside", layers: "run/ var/run->/run var/run/pid=1", want: "run/pid=1 var/run->/run"},
	{name: "hard link keeps the old contents", layers: "a=1 b=>a | a=2", want: "a=2 b=1"},
	{name: "devices are dropped", layers: "null=1 | null! a=1", want: "a=1"},
	{name: "mount points are emptied", layers: "a=1 tmp/x=1 proc->OUTSIDE tool=1", want: "a=1"},
	{name: "absolute name", layers: "OUTSIDE/canary=x /a=1 | OUTSIDE/.wh.canary=", want: "a=1"},
	{name: "dot-dot name", layers: "../outside/canary=x", wantErr: "leads outside"},
	{name: "write through a relative link", layers: "l->../outside l/canary=x", want: "l->../outside outside/canary=x"},
	{name: "write over a link", layers: "l->OUTSIDE/canary l=x", want: "l=x"},
	{name: "whiteout through a link", layers: "l->../outside | l/.wh.canary= l/.wh..wh..opq=", want: "l->../outside"},
	{name: "hard link out", layers: "h=>../outside/canary", wantErr: "leads outside"},
	{name: "absolute hard link out", layers: "h=>OUTSIDE/canary", wantErr: "no file of the image"},
	{name: "hard link through a link", layers: "l->OUTSIDE h=>l/canary", wantErr: "no file of the image"},
	{name: "hard link to a link", layers: "l->OUTSIDE/canary h=>l", want: "h->OUTSIDE/canary l->OUTSIDE/canary"},
	{name: "link loop", layers: "a->b b->a a/x=1", wantErr: "too many symbolic links"},
	{name: "file as a folder", layers: "a=1 a/x=1", wantErr: "not a folder"},
	{name: "too large", layers: "a=1 | b=" + strings.Repeat("x", 1<<20), wantErr: "ceiling of 1 MiB"},
}

func TestLayers(t *testing.T) {
	for _, c := range layerCases {
		t.Run(c.name, func(t *testing.T) {
			got, err := unpackBesideCanary(t, strings.Split(c.layers, "|")...)
			switch {
			case c.wantErr != "":
				wantError(t, err, c.wantErr)
			case err != nil:
				t.Error(err)
			case got != c.want:
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func FuzzLayers(f *testing.F) {
	for _, c := range layerCases {
		if len(c.layers) < 200 {
			f.Add(c.layers)
		}
	}
	f.Fuzz(func(t *testing.T, layers string) {
		if len(layers) > 500 || strings.Count(layers, "/") > 40 {
			t.Skip()
		}
		_, _ = unpackBesideCanary(t, strings.Split(layers, "|")...)
	})
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}
