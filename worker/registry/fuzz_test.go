package registry

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/manifests"
)

func FuzzHead(f *testing.F) {
	pin := &lockfile.Pin{Manifest: manifests.Manifest{Name: "a", Run: manifests.Run{Wasm: "a"}, Limits: manifests.DefaultLimits()}, Code: "sha256:1"}
	for _, approval := range []*lockfile.Entry{nil, bare(pin)} {
		record, _ := json.Marshal(head{Format: format, Current: newVersion(pin, approval, []string{strings.Repeat("a", 64)})})
		if _, err := (&Follower{}).parse("a", record, &head{}); err != nil {
			f.Fatal(err)
		}
		f.Add(record)
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		if r, err := (&Follower{}).parse("a", record, &head{}); err == nil && (r.Pin.Name != "a" || r.label != labelOf(&r.Pin)) {
			t.Errorf("a record passed for another: %+v", r)
		}
	})
}

// FuzzUnpack has an archive hold a link and then a file, which is how one would reach outside its folder.
func FuzzUnpack(f *testing.F) {
	f.Add("link", "..", "link/outside", 1)
	f.Add("link", "../outside", "link", 1)
	f.Add("link", "x", "../outside", 1)
	f.Add("link", "x", "large", 1<<16)
	f.Fuzz(func(t *testing.T, link, target, file string, size int) {
		var packed bytes.Buffer
		size = min(max(size, 0), 1<<20)
		if pack(&packed, nil, func(w *tar.Writer) error {
			_ = w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: link, Linkname: target})
			_ = w.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: file, Size: int64(size)})
			_, err := w.Write(make([]byte, size))
			return err
		}) != nil {
			return
		}
		outer := t.TempDir()
		if err := os.Mkdir(filepath.Join(outer, "inner"), 0o700); err != nil {
			t.Fatal(err)
		}
		root, err := os.OpenRoot(filepath.Join(outer, "inner"))
		if err != nil {
			t.Fatal(err)
		}
		defer root.Close()
		if err := unpack(&packed, root, new(int64(4096))); err == nil && size > 4096 {
			t.Error("it took more than its room")
		}
		if entries, _ := os.ReadDir(outer); len(entries) != 1 {
			t.Errorf("it wrote outside its folder: %v", entries)
		}
	})
}
