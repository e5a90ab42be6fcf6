package build

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// recipe is the code that decides a module's bytes. A change to it makes every module stale.
//
//go:embed *.go derive/*.go quickjs/*.go
var recipe embed.FS

var recipeDigest = sync.OnceValue(func() []byte {
	hash := sha256.New()
	_ = fs.WalkDir(recipe, ".", func(name string, _ fs.DirEntry, _ error) error {
		data, _ := recipe.ReadFile(name) // a folder has none
		fmt.Fprintf(hash, "%d:%s", len(data), data)
		return nil
	})
	return hash.Sum(nil)
})

// A receipt says what a folder's last build read. It is kept in the user's cache, because
// the fingerprint depends on paths and the module must not. Losing it costs one build.
type receipt struct {
	dir         string // absolute
	fingerprint [sha256.Size]byte
}

func (r receipt) file() (dir, name string, err error) {
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "toolhost", "builds-v1"), fmt.Sprintf("%x", sha256.Sum256([]byte(r.dir))), err
}

func (r receipt) text(module []byte) []byte {
	return fmt.Appendf(nil, "%x %x\n", r.fingerprint, sha256.Sum256(module))
}

func (r receipt) record(module []byte) {
	if dir, name, err := r.file(); err == nil && os.MkdirAll(dir, 0o700) == nil {
		_ = replaceFile(dir, name, r.text(module))
	}
}

func (r receipt) isRecorded(module []byte) bool {
	dir, name, err := r.file()
	if err != nil {
		return false
	}
	recorded, err := os.ReadFile(filepath.Join(dir, name))
	return err == nil && bytes.Equal(recorded, r.text(module))
}
