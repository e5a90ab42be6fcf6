package compiler

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestPruneRemovesTheOldestAndTheAbandoned(t *testing.T) {
	dir := t.TempDir()
	for name, age := range map[string]time.Duration{
		"v1-a/checksum": 0, "v1-b/checksum": 2 * grace, "v1-c/checksum": 4 * grace, "v1-d/checksum": 5 * grace,
		"v1-draft-new/code": 0, "v1-draft-old/code": 3 * grace / 2, "not-ours/file": 9 * grace,
	} {
		path := filepath.Join(dir, name)
		_ = os.Mkdir(filepath.Dir(path), 0o700)
		if err := os.WriteFile(path, make([]byte, 100), 0o600); err != nil {
			t.Fatal(err)
		}
		_ = os.Chtimes(filepath.Dir(path), time.Time{}, time.Now().Add(-age))
	}
	prune(dir, 450)
	left, _ := filepath.Glob(filepath.Join(dir, "*"))
	if got := strings.ReplaceAll(strings.Join(left, " "), dir+string(filepath.Separator), ""); got != "not-ours v1-a v1-b v1-draft-new" {
		t.Errorf("left %s", got)
	}
}
