package manifests

import (
	"cmp"
	"path/filepath"

	"github.com/toolhost/toolhost/internal/yamlfile"
)

// Sources returns the files that a tool's manifest is read from: tool.yaml, and then those of its schemas.
func (r Reader) Sources(dir string) ([]FolderEntry, error) {
	root, err := openFolder(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	m, text, err := r.readManifest(root)
	if err != nil {
		return nil, err
	}
	files := []FolderEntry{{Path: filepath.Base(m.Path), Mode: 0o644, Data: text}}
	_, err = parse(m.Path, text, func(name string) ([]byte, error) {
		data, err := yamlfile.ReadFile(root.OpenFile, name, cmp.Or(r.MaxManifest, DefaultMaxManifest))
		files = append(files, FolderEntry{Path: name, Mode: 0o644, Data: data})
		return data, err
	})
	return files, err
}
