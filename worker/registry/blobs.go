package registry

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	maxChunk = 128 << 10
	// stallAfter is how long a transfer may go with no byte moved.
	stallAfter = 20 * time.Second
)

// errDamaged is in the error of code that the store lacks or has wrong, so that asking again at once would not help.
var errDamaged = errors.New("publish it again")

// blobs holds archives under their SHA-256. The store's own word on an object
// is not taken: a full or raced one can describe chunks that it does not have.
type blobs struct {
	js     jetstream.JetStream
	bucket string
	store  jetstream.ObjectStore
	stream jetstream.Stream
}

// put stores what write gives, unless it is there already, and returns its name.
func (b *blobs) put(ctx context.Context, write func(io.Writer) error) (name string, uploaded bool, _ error) {
	file, err := os.CreateTemp("", "toolhost-publish-")
	if err != nil {
		return "", false, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	sum := sha256.New()
	if err := write(io.MultiWriter(file, sum)); err != nil {
		return "", false, err
	}
	name = hex.EncodeToString(sum.Sum(nil))
	// Another upload of the same bytes can purge this one's chunks.
	for attempt := 0; ; attempt++ {
		whole, err := b.has(ctx, name, jetstream.GetObjectDigestValue(sum))
		if whole {
			return name, attempt > 0, nil
		} else if err == nil && attempt == 5 {
			err = errors.New("the store did not keep all of it")
		}
		if err == nil {
			err = b.upload(ctx, name, file)
		}
		if err != nil {
			return "", false, fmt.Errorf("uploading to the object store %s: %w; check that it has room", b.bucket, err)
		}
	}
}

func (b *blobs) upload(ctx context.Context, name string, file *os.File) error {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	ctx, moved, stop := whileMoving(ctx)
	defer stop()
	chunk := min(maxChunk, b.js.Conn().MaxPayload()/2)
	// The client does not wait for a chunk's acknowledgement, and fails once too many are due.
	sent := 0
	source := &pacedReader{file, func() error {
		moved()
		if sent++; sent%64 != 0 {
			return nil
		}
		return b.js.Conn().FlushWithContext(ctx)
	}}
	_, err := b.store.Put(ctx, jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(chunk)}}, source)
	return err
}

func (b *blobs) has(ctx context.Context, name, digest string) (bool, error) {
	var info *jetstream.ObjectInfo
	err := throughElections(ctx, func(ctx context.Context) (err error) {
		info, err = b.store.GetInfo(ctx, name)
		return err
	})
	if errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrBadObjectMeta) || err == nil && info.Digest != digest {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return b.isWhole(ctx, info)
}

func (b *blobs) isWhole(ctx context.Context, info *jetstream.ObjectInfo) (bool, error) {
	chunks := "$O." + b.bucket + ".C." + info.NUID
	counts, err := countMessages(ctx, b.js, b.stream, chunks)
	return err == nil && info.Chunks > 0 && counts[chunks] == uint64(info.Chunks), err
}

// get writes an archive of at most limit bytes to w. After an error, what it wrote must not be used.
func (b *blobs) get(ctx context.Context, name string, limit int64, w io.Writer) error {
	ctx, moved, stop := whileMoving(ctx)
	defer stop()
	info, err := b.store.GetInfo(ctx, name)
	if errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrBadObjectMeta) {
		return fmt.Errorf("the object store lacks its code; %w", errDamaged)
	} else if err != nil {
		return err
	}
	if info.Size > uint64(limit) {
		return fmt.Errorf("its code is past this worker's ceilings; raise them in the policy, or make it smaller and %w", errDamaged)
	}
	// A link would let a publisher point the worker at another bucket.
	if whole, err := b.isWhole(ctx, info); err != nil {
		return err
	} else if !whole || info.Opts != nil && info.Opts.Link != nil {
		return fmt.Errorf("the object store has only part of its code; %w", errDamaged)
	}
	object, err := b.store.Get(ctx, name)
	if err != nil {
		return err
	}
	// A read waits for the context's deadline whether or not it is cancelled, and holds off Close meanwhile.
	sum, done := sha256.New(), make(chan error, 1)
	go func() {
		defer object.Close()
		_, err := io.Copy(io.MultiWriter(w, sum), &pacedReader{io.LimitReader(object, limit), func() error { moved(); return nil }})
		done <- err
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if errors.Is(err, jetstream.ErrDigestMismatch) || err == nil && hex.EncodeToString(sum.Sum(nil)) != name {
		return fmt.Errorf("its code in the object store does not match its digest; %w", errDamaged)
	}
	return err
}

// whileMoving returns a context that ends when moved has not been called for a while, or after an hour.
func whileMoving(ctx context.Context) (_ context.Context, moved, stop func()) {
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	ctx, stall := context.WithCancelCause(ctx)
	timer := time.AfterFunc(stallAfter, func() { stall(errors.New("the transfer stalled")) })
	return ctx, func() { timer.Reset(stallAfter) }, func() { timer.Stop(); cancel() }
}

// A pacedReader calls after each time that it has read something.
type pacedReader struct {
	io.Reader
	after func() error
}

func (r *pacedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if n > 0 && err == nil {
		err = r.after()
	}
	return n, err
}
