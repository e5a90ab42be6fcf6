package manifests

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/toolhost/toolhost/internal/toolfolder"
)

// ErrNoTools means that a folder holds no tool.
var ErrNoTools = errors.New("no tools")

// Find returns dir if it is a tool's folder, or else the tools' folders up to
// four levels below it, in order. It skips hidden folders, testdata and
// node_modules. If there are none, the error matches [ErrNoTools].
func Find(dir string) ([]string, error) {
	dir = toolfolder.Of(dir)
	if toolfolder.IsTool(dir) {
		return []string{dir}, nil
	}
	found, err := findBelow(dir, 1)
	if err != nil {
		return nil, folderError(dir, err)
	}
	if len(found) == 0 {
		return nil, &Error{Path: dir, Message: "there is no tool.yaml in this folder or below it; name a tool's folder, or a folder of them", Err: ErrNoTools}
	}
	return found, nil
}

func findBelow(dir string, depth int) (found []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name, child := entry.Name(), filepath.Join(dir, entry.Name())
		switch {
		case entry.Type().IsRegular() || strings.HasPrefix(name, ".") || name == "testdata" || name == "node_modules":
		case len(toolfolder.Manifests(child)) > 0:
			found = append(found, child)
		case entry.IsDir() && depth < toolfolder.MaxDepth:
			below, _ := findBelow(child, depth+1) // one unreadable folder must not hide the others
			found = append(found, below...)
		}
	}
	return found, err
}
