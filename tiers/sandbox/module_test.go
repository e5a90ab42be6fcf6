//go:build linux

package sandbox

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestPruneKeepsTheNewAndTheUsed(t *testing.T) {
	parent := t.TempDir()
	folder := func(digit string) string { return filepath.Join(parent, strings.Repeat(digit, 64)) }
	for i, dir := range []string{folder("a"), folder("b"), folder("c"), filepath.Join(parent, "other")} {
		if err := os.Mkdir(dir, 0o755); err != nil {
			t.Fatal(err)
		}
		_ = os.Chtimes(dir, time.Time{}, time.Now().Add(-time.Duration(i)*time.Hour))
	}
	inUse := lockOf(folder("c"))
	if err := inUse.RLock(); err != nil {
		t.Fatal(err)
	}
	defer inUse.Close()
	prune(parent, 1)
	var left string
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		left += entry.Name()[:1]
	}
	if left != "aco" {
		t.Errorf("%q are left", left)
	}
}
