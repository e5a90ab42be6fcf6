//go:build linux

package snapshot

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/toolhost/toolhost/internal/install"
)

func fileOf(t *testing.T, data []byte) *os.File {
	file, err := os.CreateTemp(t.TempDir(), "")
	if err == nil {
		_, err = file.Write(data)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

func TestCopyIsExact(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		data := make([]byte, random.IntN(200*pageSize))
		for range random.IntN(60) * min(len(data), 1) {
			data[random.IntN(len(data))] = 1
		}
		from, to := fileOf(t, data), fileOf(t, nil)
		err := Copy(to, from)
		got, _ := os.ReadFile(to.Name())
		whole, _ := checksum(from.Name())
		if sparse, _ := checksum(to.Name()); err != nil || !bytes.Equal(got, data) || whole != sparse {
			t.Fatalf("%d bytes became %d, %v; %s and %s", len(data), len(got), err, whole, sparse)
		}
	}
}

func TestSnapshotIsMadeOnceUnlessDamaged(t *testing.T) {
	store := Store{Dir: install.Dir(t.TempDir()), Logger: slog.New(slog.DiscardHandler)}
	contents := append(make([]byte, 2*pageSize), "memory"...)
	source := fileOf(t, contents)
	var builds atomic.Int64
	get := func(key Key) (dir string) {
		_, memory, _, err := store.Get(t.Context(), key, func(save func(state, memory *os.File) error) error {
			builds.Add(1)
			return save(source, source)
		})
		if got, _ := os.ReadFile(memory); err != nil || !bytes.Equal(got, contents) {
			t.Errorf("%d bytes, %v", len(got), err)
		}
		return filepath.Dir(memory)
	}
	_, _, _, err := store.Get(t.Context(), "a", func(save func(state, memory *os.File) error) error {
		return errors.Join(save(source, source), errors.New("cut short"))
	})
	if err == nil {
		t.Error("a failed build gave a snapshot")
	}
	var together sync.WaitGroup
	for range 4 {
		together.Go(func() { get("a") })
	}
	if together.Wait(); builds.Load() != 1 {
		t.Errorf("it was built %d times", builds.Load())
	}
	for _, name := range []string{stateFile, memoryFile, recordFile} {
		for _, damaged := range [][]byte{nil, contents[pageSize:], append([]byte{1}, contents[1:]...)} {
			file, before := filepath.Join(get("a"), name), builds.Load()
			if err := os.Remove(file); err != nil || damaged != nil && os.WriteFile(file, damaged, 0o644) != nil {
				t.Fatal(err)
			}
			if get("a"); builds.Load() != before+1 {
				t.Errorf("damage to %s went unseen", name)
			}
		}
	}
}

func TestOldSnapshotsArePruned(t *testing.T) {
	store := Store{Dir: install.Dir(t.TempDir())}
	for i := range kept + 3 {
		if err := os.MkdirAll(store.Dir.Path(Key(fmt.Sprint(i)).entry()), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	source := fileOf(t, []byte("x"))
	_, _, _, err := store.Get(t.Context(), "new", func(save func(state, memory *os.File) error) error { return save(source, source) })
	if left, _ := filepath.Glob(store.Dir.Path(parent + "/*[^k]")); err != nil || len(left) != kept {
		t.Errorf("%d are left, %v", len(left), err)
	}
}
