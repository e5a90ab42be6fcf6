// Package toolfolder says what makes a folder a tool's.
package toolfolder

import (
	"os"
	"path/filepath"
	"slices"
)

const (
	// LockName is the name of the file of approvals.
	LockName = "tools.lock"
	// TestsName is the name of the file of a tool's test cases.
	TestsName = "tests.yaml"
	// MaxDepth is how far below a folder of tools a tool may be.
	MaxDepth = 4
)

var manifestNames = []string{"tool.yaml", "tool.yml"}

// IsManifest reports whether a file's name is a manifest's.
func IsManifest(name string) bool { return slices.Contains(manifestNames, name) }

// Of returns the folder that a user means by path, who may name a tool by its manifest.
func Of(path string) string {
	if IsManifest(filepath.Base(path)) {
		return filepath.Dir(path)
	}
	return path
}

// Manifests returns the names of the manifests in a folder.
func Manifests(folder string) []string {
	return slices.DeleteFunc(slices.Clone(manifestNames), func(name string) bool {
		_, err := os.Lstat(filepath.Join(folder, name))
		return err != nil
	})
}

// IsTool reports whether path names one tool, and not a folder of them.
func IsTool(path string) bool { return len(Manifests(Of(path))) > 0 }
