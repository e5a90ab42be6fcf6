package host_test

import (
	"context"
	"os"
	"path/filepath"

	"github.com/toolhost/toolhost/internal/build"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// builtWordcount builds the example outside the repository.
func builtWordcount() (dir string, remove func()) {
	const source = "../examples/wordcount"
	module, err := build.Update(context.Background(), source, nil)
	check(err)
	manifest, err := os.ReadFile(filepath.Join(source, "tool.yaml"))
	check(err)
	dir, err = os.MkdirTemp("", "wordcount")
	check(err)
	check(os.WriteFile(filepath.Join(dir, "tool.yaml"), manifest, 0o644))
	check(os.WriteFile(filepath.Join(dir, "wordcount.wasm"), module, 0o644))
	return dir, func() { os.RemoveAll(dir) }
}
