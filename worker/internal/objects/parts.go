package objects

import (
	"context"
	"crypto/sha256"
	"encoding"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"hash"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/internal/stream"
)

// A cursor carries a transfer's state from one worker to the next. A caller who
// changes one spoils only an object of its own, as no place is taken from it.
type cursor struct {
	Format int
	Ref    string
	// Size is the bytes that have been written, or that are left to read.
	Size  int64
	Parts uint32 `json:",omitempty"`
	Hash  []byte `json:",omitempty"`
	After uint64 `json:",omitempty"`
}

var errBadCursor = tiers.Errorf(tiers.InvalidInput, "the %s is not one that a worker gave; send it as it came, or start again with none", wire.Cursor)

func (c cursor) String() string {
	c.Format = 1
	text, _ := json.Marshal(c) // numbers and strings always encode
	return base64.RawURLEncoding.EncodeToString(text)
}

func parseCursor(text string) (c cursor, _ error) {
	data, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || json.Unmarshal(data, &c) != nil || c.Format != 1 || c.Size < 0 || !refForm.MatchString(c.Ref) {
		return c, errBadCursor
	}
	return c, nil
}

type upload struct {
	cursor
	hash hash.Hash
}

func newUpload() *upload { return &upload{cursor{Ref: newRef()}, sha256.New()} }

func resume(text string) (*upload, error) {
	u := newUpload()
	if text == "" {
		return u, nil
	}
	var err error
	if u.cursor, err = parseCursor(text); err != nil || u.hash.(encoding.BinaryUnmarshaler).UnmarshalBinary(u.Hash) != nil {
		return nil, errBadCursor
	}
	return u, nil
}

// PutPart adds a part to an upload, which starts with no cursor. The object is whole
// once it has size bytes; a size of zero means that this is the last part.
func (s *Store) PutPart(ctx context.Context, caller, at string, size int64, part []byte) (wire.Object, error) {
	u, err := resume(at)
	if err != nil {
		return wire.Object{}, err
	}
	switch total := u.Size + int64(len(part)); {
	case max(size, total, u.Size) > s.largest:
		return wire.Object{}, tiers.Errorf(tiers.TooLarge, "the object is %d bytes and the ceiling is %s; send less", max(size, total), units.Size(s.largest))
	case size == 0:
		size = total
	case total > size:
		return wire.Object{}, tiers.Errorf(tiers.InvalidInput, "the parts come to %d bytes, and %s says %d; correct it", total, wire.Size, size)
	}
	// A part as large as a message can be leaves no room for the store's headers.
	for most := wire.PartSize(s.conn); ; part = part[most:] {
		most = min(most, len(part))
		if err := s.write(ctx, stream.Patience, caller, u, part[:most], u.Size+int64(most) == size); err != nil {
			return wire.Object{}, err
		} else if most == len(part) {
			break
		}
	}
	object := wire.Object{Ref: u.Ref, Size: u.Size}
	if u.Size < size {
		u.Hash, _ = u.hash.(encoding.BinaryMarshaler).MarshalBinary() // SHA-256 always can
		object.Cursor = u.String()
	} else if object.Digest = wire.Digest(u.hash.Sum(nil)); s.stream.Keeps() > 0 {
		object.Expires = time.Now().Add(s.stream.Keeps()).UTC().Truncate(time.Second)
	}
	return object, nil
}

// write stores a part and, after the last, the entry that makes the object visible.
func (s *Store) write(ctx context.Context, patience time.Duration, caller string, u *upload, part []byte, last bool) (err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	at := s.place(caller, u.Ref)
	if len(part) > 0 {
		_, err = s.stream.Publish(ctx, at.parts, part, jetstream.WithMsgID(fmt.Sprint(at.name, " ", u.Parts)))
		u.hash.Write(part)
		u.Size, u.Parts = u.Size+int64(len(part)), u.Parts+1
	}
	if err == nil && last {
		info, _ := json.Marshal(jetstream.ObjectInfo{
			ObjectMeta: jetstream.ObjectMeta{Name: at.name, Metadata: map[string]string{formatKey: format, "caller": caller}},
			Bucket:     s.bucket, NUID: at.name, Size: uint64(u.Size), Chunks: u.Parts, Digest: wire.Digest(u.hash.Sum(nil)),
		})
		// An object never changes: a conflict is this very entry, sent before.
		if _, err = s.stream.Publish(ctx, at.info, info, jetstream.WithExpectLastSequencePerSubject(0)); stream.IsConflict(err) {
			err = nil
		}
	}
	if stream.IsFull(err) {
		// Half an object would keep the store full. The upload cannot go on, so this must not read as busy.
		_ = s.Delete(ctx, caller, u.Ref)
		full := stream.Explain(err, "the object store")
		full.Code = tiers.TooLarge
		return full
	}
	return explain(err)
}

// GetPart returns the next part of an object, from the start if there is no cursor.
// The first comes with the object's size and digest, and all but the last with a cursor.
func (s *Store) GetPart(ctx context.Context, caller, ref, from string) (part []byte, object wire.Object, err error) {
	at, c := s.place(caller, ref), cursor{Ref: ref}
	if from == "" {
		info, err := s.info(ctx, at)
		if err != nil {
			return nil, object, err
		}
		c.Size, object.Size, object.Digest = int64(info.Size), int64(info.Size), info.Digest
	} else if c, err = parseCursor(from); err != nil || c.Ref != ref {
		return nil, object, errBadCursor
	}
	if c.Size == 0 {
		return nil, object, nil
	}
	msg, err := s.part(ctx, at, c.After)
	if err != nil {
		return nil, object, err
	}
	if c.Size, c.After = c.Size-int64(len(msg.Data)), msg.Sequence; c.Size > 0 {
		object.Cursor = c.String()
	}
	return msg.Data, object, nil
}
