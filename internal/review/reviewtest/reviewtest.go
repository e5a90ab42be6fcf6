// Package reviewtest approves a test's tools.
package reviewtest

import (
	"testing"
	"time"

	"github.com/nats-io/nkeys"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/review"
	"github.com/toolhost/toolhost/manifests"
)

// Approve records in dir's lock that "rita" approves its tools as they are, signed with key unless that is nil.
func Approve(t testing.TB, dir string, key nkeys.KeyPair) {
	t.Helper()
	survey, err := review.Read(dir, manifests.Reader{})
	if err == nil {
		err = lockfile.Update(t.Context(), lockfile.Locate(dir), func(lock lockfile.Lock) error {
			_, err := review.Approve(lock, survey, review.Decision{By: "rita", Key: key, Now: time.Now(), All: true})
			return err
		})
	}
	if err != nil {
		t.Fatal(err)
	}
}
