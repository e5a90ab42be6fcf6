package jobs

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/worker/internal/stream"
)

const (
	// maxRecord bounds a record's message.
	maxRecord = 64 << 10
	// alwaysFits is how much of a result or an error a crowded stream still takes. It is
	// about a queued record's size, so all that filled one half can end in the other.
	alwaysFits = 256
	// sizeEvery is the longest that a measurement of the stream stands.
	sizeEvery = 100 * time.Millisecond
)

// room is the last measurement of the records' stream.
type room struct {
	mu       sync.Mutex
	crowded  bool
	measured time.Time
	// latest is the last sequence that this worker knows of. The measurement stands until that passes
	// standsTo: time alone does not say how much was written, and the sequence counts every worker's writes.
	latest, standsTo uint64
}

func (r *room) saw(sequence uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latest = max(r.latest, sequence)
}

// recall returns the last answer, and whether it will do. Of those who find it merely old, one measures again.
func (r *room) recall(now time.Time) (crowded, stands bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.measured.IsZero(), !r.crowded && r.latest > r.standsTo:
		return r.crowded, false
	case now.Sub(r.measured) < sizeEvery:
		return r.crowded, true
	}
	r.measured = now
	return r.crowded, false
}

func (r *room) measure(now time.Time, info *jetstream.StreamInfo) (crowded bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.crowded, r.measured, r.latest, r.standsTo = false, now, info.State.LastSeq, math.MaxUint64
	if size := info.Config.MaxBytes; size > 0 {
		r.crowded, r.standsTo = info.State.Bytes > uint64(size/2), r.latest+uint64(size/8/maxRecord)
	}
	return r.crowded
}

// isCrowded reports whether the stream is half full. A full one refuses even to replace
// a record, so the other half is kept for what has been accepted to come to its end.
func (s *records) isCrowded(ctx context.Context) (crowded bool, err error) {
	crowded, stands := s.room.recall(time.Now())
	if stands {
		return crowded, nil
	}
	err = s.stream.Do(ctx, func(ctx context.Context, handle jetstream.Stream) error {
		info, err := handle.Info(ctx)
		if err == nil {
			crowded = s.room.measure(time.Now(), info)
		}
		return err
	})
	return crowded, err
}

// hasRoomFor reports whether a record may grow by a text of that size.
func (s *records) hasRoomFor(ctx context.Context, size int) bool {
	if size <= alwaysFits {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, stream.Patience)
	defer cancel()
	crowded, _ := s.isCrowded(ctx) // the last answer, if there is no new one
	return !crowded
}

// admit returns why no new record may be made, or nil.
func (s *records) admit(ctx context.Context) error {
	crowded, err := s.isCrowded(ctx)
	if err == nil && crowded {
		return stream.ErrFull
	}
	return err
}
