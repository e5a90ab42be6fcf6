package install

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"
)

func TestEnsureFillsOnceAndWhole(t *testing.T) {
	d := Dir(t.TempDir())
	broken := errors.New("broken")
	if _, err := d.Ensure(t.Context(), "kind/a", func(string) error { return broken }); !errors.Is(err, broken) || exists(d.Path("kind/a")) {
		t.Fatalf("a failed fill gave %v, or left its entry", err)
	}
	// This is what a killed process leaves.
	if err := os.MkdirAll(d.Path("kind/a.partial/half"), 0o755); err != nil {
		t.Fatal(err)
	}

	var fills atomic.Int32
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			dir, err := d.Ensure(t.Context(), "kind/a", func(dir string) error {
				fills.Add(1)
				return os.WriteFile(filepath.Join(dir, "whole"), nil, 0o644)
			})
			if entries, _ := os.ReadDir(dir); err != nil || len(entries) != 1 || entries[0].Name() != "whole" {
				t.Errorf("got %v, %v", entries, err)
			}
		})
	}
	wg.Wait()
	if fills.Load() != 1 {
		t.Errorf("filled %d times", fills.Load())
	}
}

func TestWaitForLockEndsWithContext(t *testing.T) {
	d := Dir(t.TempDir())
	unlock, err := d.Lock(t.Context(), "a")
	if err != nil {
		t.Fatal(err)
	}
	defer unlock()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := d.Lock(ctx, "a"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestMissingProgramsNameSetup(t *testing.T) {
	d := Dir(t.TempDir())
	for _, want := range []string{"not installed", "is gone"} {
		if _, err := d.Programs(); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "toolhost setup") {
			t.Errorf("got %v, want %q", err, want)
		}
		if err := d.SetPrograms(Programs{Runsc: d.Path("runsc")}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAgentDigestFollowsItsSourceAlone(t *testing.T) {
	module := fstest.MapFS{
		"go.mod": {}, "go.sum": {},
		"cmd/main.go":    {Data: []byte(`package main; import "` + modulePath + `/used"`)},
		"used/a.go":      {Data: []byte("package used")},
		"used/a_test.go": {Data: []byte("package used")},
		"other/a.go":     {Data: []byte("package other")},
	}
	digest := func() string {
		src, err := readSource(module, "cmd")
		if err != nil {
			t.Fatal(err)
		}
		return src.digest()
	}
	for _, name := range slices.Sorted(maps.Keys(module)) {
		before := digest()
		module[name].Data = append(module[name].Data, '\n')
		if want := name != "other/a.go" && name != "used/a_test.go"; (digest() != before) != want {
			t.Errorf("editing %s: changed is %t", name, !want)
		}
	}
}
