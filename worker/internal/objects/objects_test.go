package objects

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/tiers"
)

const mebi = 1 << 20

func newStore(t *testing.T, size int64, keep time.Duration) *Store {
	t.Parallel()
	return New(natstest.Connect(t, natstest.Start(t, &server.Options{MaxPayload: 64 << 10}).ClientURL()), "tools", size, keep, mebi)
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func put(t *testing.T, s *Store, data []byte) string {
	t.Helper()
	ref, err := s.Put(t.Context(), "alice", data)
	if err != nil {
		t.Fatal(err)
	}
	return ref
}

func wantError(t *testing.T, err error, code tiers.Code, part string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want %s that says %q", err, code, part)
	}
}

func TestObjectsAreThoseOfNATS(t *testing.T) {
	s := newStore(t, 8*mebi, time.Hour)
	js, _ := jetstream.New(s.conn)
	for _, size := range []int{0, 1, 32 << 10, 32<<10 + 1, 300_000} {
		data := noise(1, size)
		ref := put(t, s, data)
		ours, err := s.Get(t.Context(), "alice", ref, int64(size))
		bucket, bucketErr := js.ObjectStore(t.Context(), "tools_objects")
		if err = errors.Join(err, bucketErr); err != nil {
			t.Fatal(err)
		}
		theirs, err := bucket.GetBytes(t.Context(), s.place("alice", ref).name)
		if err != nil || !bytes.Equal(ours, data) || !bytes.Equal(theirs, data) {
			t.Errorf("%d bytes came back as %d and %d, %v", size, len(ours), len(theirs), err)
		}
	}
}

func TestConcurrentUploadsVerifyOrFailLoudly(t *testing.T) {
	s := newStore(t, 4*mebi, time.Hour)
	for _, size := range []int{100_000, 500_000} { // twenty of the first fit, and of the second do not
		var uploads sync.WaitGroup
		refs := make([]string, 20)
		for i := range refs {
			uploads.Go(func() {
				data := noise(byte(i), size)
				ref, err := s.Put(t.Context(), "alice", data)
				if err != nil {
					wantError(t, err, tiers.TooLarge, "object store is full")
				} else if got, err := s.Get(t.Context(), "alice", ref, mebi); err != nil || !bytes.Equal(got, data) {
					t.Errorf("upload %d came back as %d bytes, %v", i, len(got), err)
				}
				refs[i] = ref
			})
		}
		uploads.Wait()
		stored := 0
		for _, ref := range refs {
			if ref != "" && s.Delete(t.Context(), "alice", ref) == nil {
				stored++
			}
		}
		if (stored == len(refs)) != (size == 100_000) {
			t.Errorf("%d uploads of %d bytes were stored", stored, size)
		}
	}
	put(t, s, noise(0, 3*mebi)) // the failed ones left nothing behind
}

func TestDamageIsNoticed(t *testing.T) {
	s := newStore(t, mebi, time.Hour)
	ref := put(t, s, noise(1, 100_000))
	js, _ := jetstream.New(s.conn)
	handle, err := js.Stream(t.Context(), "OBJ_tools_objects")
	if err != nil || handle.DeleteMsg(t.Context(), 1) != nil {
		t.Fatal("cannot delete the first part", err)
	}
	_, err = s.Get(t.Context(), "alice", ref, mebi)
	wantError(t, err, tiers.InvalidInput, "nothing at")
	if _, err := js.Publish(t.Context(), s.place("alice", ref).parts, noise(2, 32<<10)); err != nil {
		t.Fatal(err)
	}
	_, err = s.Get(t.Context(), "alice", ref, mebi)
	wantError(t, err, tiers.InvalidInput, "digest")
}

func TestAnObjectIsItsCallersAloneAndExpires(t *testing.T) {
	s := newStore(t, mebi, 3*time.Second)
	ref := put(t, s, noise(1, 100_000))
	_, first, _ := s.GetPart(t.Context(), "alice", ref, "")
	for _, other := range []string{"bob", ""} {
		for _, cursor := range []string{"", first.Cursor} {
			_, _, err := s.GetPart(t.Context(), other, ref, cursor)
			wantError(t, err, tiers.InvalidInput, "nothing at")
		}
		if err := s.Delete(t.Context(), other, ref); err != nil {
			t.Error(err)
		}
	}
	_, err := s.Get(t.Context(), "alice", ref, 99_999)
	wantError(t, err, tiers.TooLarge, "100000 bytes")
	for deadline := time.Now().Add(time.Minute); errors.Is(err, tiers.TooLarge) && time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		_, err = s.Get(t.Context(), "alice", ref, 0)
	}
	wantError(t, err, tiers.InvalidInput, "objects last 3s")
}

func TestPartsMayBeRepeated(t *testing.T) {
	s := newStore(t, mebi, time.Hour)
	data, cursor := noise(1, 150_000), ""
	for at := 0; at < len(data); at += 50_000 {
		object, err := s.PutPart(t.Context(), "alice", cursor, int64(len(data)), data[at:at+50_000])
		if cursor != "" && err == nil {
			object, err = s.PutPart(t.Context(), "alice", cursor, int64(len(data)), data[at:at+50_000])
		}
		got, getErr := s.Get(t.Context(), "alice", object.Ref, mebi)
		if cursor = object.Cursor; err != nil || (getErr == nil) != (cursor == "") || cursor == "" && !bytes.Equal(got, data) {
			t.Fatalf("at %d: %+v, %v, %v", at, object, err, getErr)
		}
	}
	_, err := s.PutPart(t.Context(), "alice", "", mebi+1, data[:1])
	wantError(t, err, tiers.TooLarge, "1 MiB")
	_, err = s.PutPart(t.Context(), "alice", "", 1, data[:2])
	wantError(t, err, tiers.InvalidInput, "2 bytes")
	_, err = s.PutPart(t.Context(), "alice", "stale", 0, nil)
	wantError(t, err, tiers.InvalidInput, "Toolhost-Cursor")
}

func FuzzCursor(f *testing.F) {
	f.Add(cursor{Ref: newRef(), Size: 5, After: 2}.String())
	f.Add(cursor{Ref: "obj_>", Size: -1, Hash: []byte("sha\x03")}.String())
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = resume(text)
		if c, err := parseCursor(text); err == nil {
			if again, err := parseCursor(c.String()); err != nil || again.String() != c.String() || c.Size < 0 {
				t.Errorf("%+v became %+v, %v", c, again, err)
			}
		}
	})
}
