package registry

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// checkEvery is how often a watch is compared with its stream. One that has died or fallen behind is silent.
var checkEvery = 2 * time.Second

var errBehind = errors.New("the watch fell behind")

// An update is live keys that have changed or, if whole, all of them.
type update struct {
	entries []jetstream.KeyValueEntry
	whole   bool
}

// A mark is a place in the stream. It has the time too, as a stream that is made anew counts from 1 again.
type mark struct {
	revision uint64
	at       int64
}

func markOf(entry jetstream.KeyValueEntry) mark {
	return mark{entry.Revision(), entry.Created().UnixNano()}
}

// watch sends updates until ctx ends, starting with a whole one, and starts over after any failure.
func (r *Registry) watch(ctx context.Context, updates chan<- update, logger *slog.Logger) {
	for logged := ""; ; {
		err := r.watchOnce(ctx, updates)
		if ctx.Err() != nil {
			return
		}
		if err.Error() != logged {
			logged = err.Error()
			logger.Warn("lost sight of the registry; serving what it last held, and trying again", "error", err)
		}
		select {
		case <-time.After(500 * time.Millisecond):
		case <-ctx.Done():
			return
		}
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			_, _, _ = r.makeStores(ctx) // the next watch says if it is still missing
		}
	}
}

// lastMark asks the stream's leader.
func (r *Registry) lastMark(ctx context.Context) (mark, error) {
	ctx, cancel := context.WithTimeout(ctx, requestWithin/2)
	defer cancel()
	msg, err := r.stream.GetLastMsgForSubject(ctx, r.subjectOf(liveKeys))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return mark{}, nil
	} else if err != nil {
		return mark{}, err
	}
	return mark{msg.Sequence, msg.Time.UnixNano()}, nil
}

func (r *Registry) watchOnce(ctx context.Context, updates chan<- update) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	last, err := r.lastMark(ctx)
	if err != nil {
		return err
	}
	// The watch lives as long as its context, so only a timer can bound its start.
	starting := time.AfterFunc(requestWithin, cancel)
	watcher, err := r.records.Watch(ctx, liveKeys)
	if starting.Stop(); err != nil {
		return err
	}
	defer func() {
		go func() {
			for range watcher.Updates() { //nolint:revive // its sender blocks until they are taken
			}
		}()
	}()

	ticker := time.NewTicker(checkEvery)
	defer ticker.Stop()
	next := update{whole: true}
	var seen mark
	var stuckAt *mark
	for listed := false; ; {
		// A replica that is behind could otherwise serve a version without its revocation.
		var ready chan<- update
		if listed && seen.revision >= last.revision && (next.whole || len(next.entries) > 0) {
			ready = updates
		}
		select {
		case ready <- next:
			next = update{}
		case entry, open := <-watcher.Updates():
			switch {
			case !open:
				return errBehind
			case entry == nil:
				listed = true
			default:
				seen, next.entries = markOf(entry), append(next.entries, entry)
			}
		case <-ticker.C:
			switch now, err := r.lastMark(ctx); {
			case errors.Is(err, jetstream.ErrStreamNotFound):
				return err
			case err != nil || now == seen:
				stuckAt = nil
			case stuckAt != nil && *stuckAt == seen:
				return errBehind
			default:
				stuckAt = new(seen)
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
