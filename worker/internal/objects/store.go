// Package objects keeps callers' large inputs, results and files in a JetStream
// object store, where they expire.
//
// It writes the store's format itself. Callers have no access to JetStream, so
// they send an object in parts, each to any worker, and nats.go's ObjectStore can
// only put or get one whole, on one connection.
package objects

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/internal/stream"
)

const (
	formatKey, format = "toolhost_format", "1"
	// putPatience is long, as a result that is not stored is lost.
	putPatience = 20 * time.Second
)

var refForm = regexp.MustCompile(`^obj_[A-Z2-7]{26}$`)

// A Store holds objects, each of which only its caller can reach. Every error is a [*tiers.Error].
type Store struct {
	conn    *nats.Conn
	stream  *stream.Stream
	bucket  string
	largest int64
}

// New returns a Store that holds size bytes in all, each object for keep, and takes no upload over largest.
func New(conn *nats.Conn, prefix string, size int64, keep time.Duration, largest int64) *Store {
	bucket := wire.StoreName(prefix, "objects")
	return &Store{conn: conn, bucket: bucket, largest: largest, stream: stream.New(conn, jetstream.StreamConfig{
		Name: "OBJ_" + bucket, Description: "toolhost: callers' large inputs, results and files",
		Subjects: []string{"$O." + bucket + ".C.>", "$O." + bucket + ".M.>"},
		MaxBytes: size, MaxAge: keep, AllowRollup: true, AllowDirect: true,
	})}
}

// A place is where an object is kept. It depends on the caller, so another's reference leads nowhere.
type place struct{ ref, name, parts, info string }

func (s *Store) place(caller, ref string) place {
	name := fmt.Sprintf("%.16x", sha256.Sum256([]byte(caller+" "+ref)))
	return place{ref, name, "$O." + s.bucket + ".C." + name, "$O." + s.bucket + ".M." + base64.URLEncoding.EncodeToString([]byte(name))}
}

func newRef() string { return "obj_" + rand.Text()[:26] }

func explain(err error) error {
	if err == nil {
		return nil
	}
	return stream.Explain(err, "the object store")
}

func (s *Store) gone(ref string) error {
	if !refForm.MatchString(ref) {
		return tiers.Errorf(tiers.InvalidInput, "%.64q is not a reference; use the \"ref\" of a result's file or of an upload, as it came", ref)
	}
	return tiers.Errorf(tiers.InvalidInput,
		"there is nothing at the reference %q: it has expired (objects last %s), was deleted, or is another caller's; send the contents again", ref, s.stream.Keeps())
}

// Put stores data, and returns its reference.
func (s *Store) Put(ctx context.Context, caller string, data []byte) (string, error) {
	u := newUpload()
	for size := wire.PartSize(s.conn); ; data = data[size:] {
		size = min(size, len(data))
		if err := s.write(ctx, putPatience, caller, u, data[:size], size == len(data)); err != nil {
			return "", err
		} else if size == len(data) {
			return u.Ref, nil
		}
	}
}

// Get returns an object, having checked its digest. One over limit is [tiers.TooLarge].
func (s *Store) Get(ctx context.Context, caller, ref string, limit int64) ([]byte, error) {
	at := s.place(caller, ref)
	info, err := s.info(ctx, at)
	if err != nil {
		return nil, err
	}
	if info.Size > uint64(max(limit, 0)) {
		return nil, tiers.Errorf(tiers.TooLarge, "the object %s is %d bytes, and there is room for %s; send less", ref, info.Size, units.Size(limit))
	}
	data := make([]byte, 0, info.Size)
	for after := uint64(0); uint64(len(data)) < info.Size; {
		part, err := s.part(ctx, at, after)
		if err != nil {
			return nil, err
		}
		data, after = append(data, part.Data...), part.Sequence
	}
	if sum := sha256.Sum256(data); wire.Digest(sum[:]) != info.Digest {
		return nil, tiers.Errorf(tiers.InvalidInput, "the object %s does not match its digest; send the contents again", ref)
	}
	return data, nil
}

// Delete frees an object's room, or an unfinished upload's.
func (s *Store) Delete(ctx context.Context, caller, ref string) error {
	if !refForm.MatchString(ref) {
		return s.gone(ref)
	}
	ctx, cancel := context.WithTimeout(ctx, stream.Patience)
	defer cancel()
	at := s.place(caller, ref)
	return explain(s.stream.Do(ctx, func(ctx context.Context, handle jetstream.Stream) error {
		if err := handle.Purge(ctx, jetstream.WithPurgeSubject(at.info)); err != nil {
			return err
		}
		return handle.Purge(ctx, jetstream.WithPurgeSubject(at.parts))
	}))
}

func (s *Store) info(ctx context.Context, at place) (info jetstream.ObjectInfo, _ error) {
	ctx, cancel := context.WithTimeout(ctx, stream.Patience)
	defer cancel()
	msg, err := s.stream.Last(ctx, at.info)
	switch {
	case err != nil:
		return info, explain(err)
	case msg == nil || json.Unmarshal(msg.Data, &info) != nil || info.Deleted:
		return info, s.gone(at.ref)
	case info.Metadata[formatKey] != format:
		return info, tiers.Errorf(tiers.Internal, "the object %s is in format %.16q, and this worker reads %s; upgrade it", at.ref, info.Metadata[formatKey], format)
	}
	return info, nil
}

func (s *Store) part(ctx context.Context, at place, after uint64) (*stream.Message, error) {
	ctx, cancel := context.WithTimeout(ctx, stream.Patience)
	defer cancel()
	msg, err := s.stream.Next(ctx, at.parts, after)
	if err == nil && msg == nil {
		return nil, s.gone(at.ref)
	}
	return msg, explain(err)
}
