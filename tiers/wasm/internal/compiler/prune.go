package compiler

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	maxCacheBytes = 2 << 30
	// grace protects what is being written or opened.
	grace = time.Hour
)

// prune removes the entries used longest ago until the cache fits, and drafts
// that a killed process left. Code that is already loaded stays usable.
func prune(dir string, limit int64) {
	listed, _ := os.ReadDir(dir)
	var entries []fs.FileInfo
	for _, d := range listed {
		if info, err := d.Info(); err == nil && strings.HasPrefix(d.Name(), entryPrefix) {
			entries = append(entries, info)
		}
	}
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		size, finished := treeSize(path)
		total += size
		if (total > limit || !finished) && time.Since(entry.ModTime()) > grace {
			_ = os.RemoveAll(path)
		}
	}
}

func treeSize(root string) (size int64, hasChecksum bool) {
	_ = filepath.Walk(root, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			size += info.Size()
			hasChecksum = hasChecksum || info.Name() == checksumFile
		}
		return nil
	})
	return size, hasChecksum
}
