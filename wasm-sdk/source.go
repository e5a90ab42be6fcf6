// Package wasmsdk carries the source of the SDKs, so that toolhost can start
// and build a tool with no checkout and no published package.
package wasmsdk

import (
	"embed"
	"io/fs"
	"strings"
)

//go:embed tool c/*.[ch] rust/*.rs rust/Cargo.toml js/*.ts js/runtime/*.ts python/*.py
var source embed.FS

// Files returns the files below one of this package's folders, without tests, by their paths in it.
func Files(folder string) map[string][]byte {
	files := map[string][]byte{}
	_ = fs.WalkDir(source, folder, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasSuffix(name, "_test.go") && !strings.Contains(name, "/testdata/") {
			files[strings.TrimPrefix(name, folder+"/")], err = source.ReadFile(name)
		}
		return err
	})
	return files
}
