package lockfile_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/lockfile/locktest"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/manifests"
)

func randomLock(r *rand.Rand, names ...string) lockfile.Lock {
	lock, at := lockfile.Lock{}, time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	for _, name := range names {
		e := &lockfile.Entry{Pin: locktest.Pin(r), ApprovedTier: manifests.GVisor, Reasons: []string{"why"}, Expires: locktest.Pick(r, time.Time{}, at)}
		e.Name = name
		e.Approvals = []lockfile.Approval{{By: "a by " + locktest.Text(r), At: at}, {By: "b", At: at, Key: "K", Signature: "S"}}
		if r.IntN(2) == 0 {
			e.Exception = &lockfile.Exception{Tier: manifests.Wasm, Reason: "r" + locktest.Text(r), Expires: at, Approvals: e.Approvals[1:]}
		}
		lock[name] = e
	}
	return lock
}

func TestLockReadsBackExactly(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		lock := randomLock(r, "b", "A", "0", "end-of-lock", "toolhost-lock-format", "_")
		text := lock.Encode()
		if strings.ContainsFunc(strings.ReplaceAll(string(text), "\n", ""), plaintext.Hidden) {
			t.Fatalf("a character is hidden in %q", text)
		}
		for _, saved := range [][]byte{text, append([]byte("\ufeff"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...)} {
			if back, err := lockfile.Parse("f", saved); err != nil || !reflect.DeepEqual(back, lock) {
				t.Fatalf("%v in\n%s\nwhich reads as\n%s", err, text, back.Encode())
			}
		}
	}
}

// TestEveryFieldIsPinned fails when a manifest gains a field that an approval does not cover.
func TestEveryFieldIsPinned(t *testing.T) {
	pin := lockfile.Pin{Manifest: manifests.Manifest{Grants: manifests.Grants{Egress: []manifests.Egress{{}}}}}
	id := func() lockfile.Subject { return (&lockfile.Entry{Pin: pin}).ID() }
	var visit func(v reflect.Value, name string)
	visit = func(v reflect.Value, name string) {
		before := id()
		switch {
		case name == ".Manifest.Path" || name == ".Manifest.Trust.Answered" || name == ".Manifest.Run.NoPull": // no key of tool.yaml
			return
		case v.Kind() == reflect.Struct:
			for field, value := range v.Fields() {
				visit(value, name+"."+field.Name)
			}
			return
		case v.Kind() == reflect.Slice && v.Len() > 0:
			visit(v.Index(0), name)
			return
		case v.Kind() == reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		case v.Kind() == reflect.Bool:
			v.SetBool(true)
		case v.Kind() == reflect.String:
			v.SetString("x")
		default:
			v.Set(reflect.ValueOf(1).Convert(v.Type()))
		}
		if id() == before {
			t.Errorf("%s is not pinned", name)
		}
	}
	visit(reflect.ValueOf(&pin).Elem(), "")
}

func TestDamageNeverReadsAsAnotherLock(t *testing.T) {
	lock := randomLock(rand.New(rand.NewPCG(2, 2)), "a")
	text := lock.Encode()
	check := func(how string, damaged []byte) {
		t.Helper()
		if back, err := lockfile.Parse("f", damaged); err == nil && !reflect.DeepEqual(back, lock) {
			t.Fatalf("%s, it reads as\n%s", how, back.Encode())
		} else if err != nil && back != nil {
			t.Fatalf("%s, it gives both entries and %v", how, err)
		}
	}
	for i := range text {
		check(fmt.Sprint("cut at ", i), text[:i])
		flipped := bytes.Clone(text)
		flipped[i] ^= 1
		check(fmt.Sprint("flipped at ", i), flipped)
	}
	lines := slices.Collect(bytes.Lines(text))
	for i := range lines {
		check(fmt.Sprint("without line ", i+1), bytes.Join(slices.Delete(slices.Clone(lines), i, i+1), nil))
		check(fmt.Sprint("with two of line ", i+1), bytes.Join(slices.Insert(slices.Clone(lines), i, lines[i]), nil))
	}
}

// TestFormatOneStillVerifies reads a lock as an earlier toolhost signed it. Never write that file again.
func TestFormatOneStillVerifies(t *testing.T) {
	lock, err := lockfile.Read("testdata/format1.lock")
	if err != nil || len(lock) != 2 {
		t.Fatal(lock, err)
	}
	for _, e := range lock {
		if _, good := e.Approvals[0].Signer(e.ID()); !good {
			t.Errorf("the signature on %s no longer verifies", e.Name)
		}
	}
	e := lock["parser"]
	if _, good := e.Exception.Approvals[0].Signer(e.ExceptionID()); !good {
		t.Error("the signature on the exception no longer verifies")
	}
}

func TestUpdatesAreAtomicAndNoneIsLost(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tools.lock")
	var group sync.WaitGroup
	for i := range uint64(8) {
		group.Go(func() {
			name := fmt.Sprint("t", i)
			err := lockfile.Update(t.Context(), path, func(lock lockfile.Lock) error {
				lock[name] = randomLock(rand.New(rand.NewPCG(i, i)), name)[name]
				return nil
			})
			if _, readErr := lockfile.Read(path); err != nil || readErr != nil {
				t.Error(err, readErr)
			}
		})
	}
	group.Wait()
	refused := errors.New("refused")
	if err := lockfile.Update(t.Context(), path, func(lock lockfile.Lock) error { clear(lock); return refused }); !errors.Is(err, refused) {
		t.Error(err)
	}
	lock, err := lockfile.Read(path)
	if files, _ := os.ReadDir(filepath.Dir(path)); len(lock) != 8 || len(files) != 1 {
		t.Errorf("%d entries and %d files, %v; want 8 and 1", len(lock), len(files), err)
	}
}

// TestApprovalsOfDifferentToolsMerge has two people approve, again and again, from what their last merge left.
func TestApprovalsOfDifferentToolsMerge(t *testing.T) {
	r, dir := rand.New(rand.NewPCG(5, 5)), t.TempDir()
	ours, base, theirs := filepath.Join(dir, "ours"), filepath.Join(dir, "base"), filepath.Join(dir, "theirs")
	want, merged := lockfile.Lock{}, lockfile.Lock{}.Encode()
	for round := range 60 {
		if round%10 == 0 {
			want, merged = lockfile.Lock{}, lockfile.Lock{}.Encode()
		}
		names := []string{"a1", "a2", "a3", "a4", "a5", "b1", "b2", "c1"}
		r.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		args := []string{"merge-file", "--stdout", ours, base, theirs}
		isNew := func(name string) bool { return want[name] == nil }
		if slices.ContainsFunc(names[:2], isNew) && slices.ContainsFunc(names[2:4], isNew) {
			args = slices.Insert(args, 1, "--union") // only two new tools need the driver
		}
		for path, approved := range map[string]lockfile.Lock{base: nil, ours: randomLock(r, names[:2]...), theirs: randomLock(r, names[2:4]...)} {
			maps.Copy(want, approved)
			if err := errors.Join(os.WriteFile(path, merged, 0o644),
				lockfile.Update(t.Context(), path, func(lock lockfile.Lock) error { maps.Copy(lock, approved); return nil })); err != nil {
				t.Fatal(err)
			}
		}
		var err error
		if merged, err = exec.Command("git", args...).Output(); err != nil {
			t.Fatalf("round %d, %s: %v\n%s", round, names[:4], err, merged)
		}
		if got, err := lockfile.Parse("merged", merged); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("round %d, %s: %v\n%s", round, names[:4], err, merged)
		}
	}
}

func TestLocate(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{
		"tools/tools.lock", "tools/a/tool.yaml", "tools/a/tools.lock", "tools/team/b/tool.yaml", "alone/tool.yaml",
		"tools/clone/.git/HEAD", "tools/clone/c/tool.yaml", "tmp/tools.lock", "tmp/d/tool.yaml",
	} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Chmod(filepath.Join(dir, "tmp"), 0o777|os.ModeSticky); err != nil {
		t.Fatal(err)
	}
	for from, want := range map[string]string{
		"tools": "tools", "tools/a": "tools", "tools/a/tool.yaml": "tools", "tools/team/b": "tools", "tools/team": "tools/team",
		"alone": "alone", "tools/clone/c": "tools/clone/c", "tmp/d": "tmp/d",
	} {
		if got := lockfile.Locate(filepath.Join(dir, from)); got != filepath.Join(dir, want, "tools.lock") {
			t.Errorf("%s: got %s, want the lock in %s", from, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(randomLock(rand.New(rand.NewPCG(3, 3)), "a").Encode())
	f.Fuzz(func(t *testing.T, text []byte) {
		if lock, err := lockfile.Parse("f", text); err == nil {
			if back, err := lockfile.Parse("f", lock.Encode()); err != nil || !bytes.Equal(back.Encode(), lock.Encode()) {
				t.Errorf("it does not read back: %v", err)
			}
		}
	})
}
