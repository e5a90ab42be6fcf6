package server

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func FuzzUnpackWritesOnlyPlainFilesInside(f *testing.F) {
	for _, entry := range []tar.Header{{Name: "a", Mode: 0o6777}, {Name: "../a"}, {Name: "d/", Typeflag: tar.TypeDir, Mode: 0o777}, {Name: "l", Typeflag: tar.TypeSymlink, Linkname: ".."}} {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		_, _ = w.WriteHeader(&entry), w.Close()
		f.Add(archive.Bytes())
	}
	f.Fuzz(func(t *testing.T, archive []byte) {
		st := &staging{server: New(Config{}), dir: t.TempDir()}
		inside := filepath.Join(st.dir, "tool")
		_ = st.unpack(bytes.NewReader(archive), inside, 1<<20)
		_ = filepath.Walk(st.dir, func(path string, info fs.FileInfo, err error) error {
			if path != st.dir && (err != nil || !strings.HasPrefix(path, inside) || info.Mode()&^(fs.ModeDir|0o755) != 0 && runtime.GOOS != "windows") {
				t.Errorf("it made %s: %v, %v", path, info, err)
			}
			return nil
		})
	})
}
