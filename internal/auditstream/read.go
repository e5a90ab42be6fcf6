package auditstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/host/audit"
)

const (
	// patience is how long a read waits for a batch that the stream should have.
	patience = 30 * time.Second
	// clockSlack allows for a server whose clock is behind a worker's.
	clockSlack = 5 * time.Minute
	// maxSeen bounds the ids that are remembered, to pass over a batch that was stored twice.
	maxSeen = 1 << 18
)

// A Query asks for records.
type Query struct {
	audit.Filter
	// Last, if not zero, leaves out all but so many of the latest records that are there already.
	Last int
	// Follow goes on with those that arrive later, until the context ends.
	Follow bool
	// Unreadable, if set, hears of each message that is passed over.
	Unreadable func(error)
}

// Read gives each the records that q asks for, in the order that they were stored. An error from each ends it.
func (s *Stream) Read(ctx context.Context, q Query, each func(audit.Record) error) error {
	asking, cancel := context.WithTimeout(ctx, patience/3)
	defer cancel()
	stream, err := s.js.Stream(asking, s.name)
	if err != nil {
		return s.explain(err)
	}
	state := stream.CachedInfo().State
	r := &reading{Stream: s, Query: q, stream: stream, seen: map[string]bool{}}
	switch {
	case state.Msgs == 0:
	case q.Last > 0:
		err = r.latest(ctx, state.FirstSeq, state.LastSeq, each)
	default:
		err = r.scan(ctx, r.start(state.FirstSeq), state.LastSeq, each)
	}
	if err != nil || !q.Follow {
		return err
	}
	return r.scan(ctx, atSequence(state.LastSeq+1), 0, each)
}

type reading struct {
	*Stream
	Query
	stream jetstream.Stream
	seen   map[string]bool
	// earliest is when the first message of the last scan was stored.
	earliest time.Time
}

func atSequence(first uint64) jetstream.OrderedConsumerConfig {
	return jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: first}
}

func (r *reading) start(first uint64) jetstream.OrderedConsumerConfig {
	if r.Since.IsZero() {
		return atSequence(first)
	}
	from := r.Since.Add(-clockSlack)
	return jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &from}
}

// latest reads back from the end in growing steps, so that it costs little however long the trail is.
func (r *reading) latest(ctx context.Context, first, last uint64, each func(audit.Record) error) error {
	var found []audit.Record
	for step := uint64(8); last >= first && len(found) < r.Last; step *= 4 {
		from, wanted := last-min(step-1, last-first), r.Last-len(found)
		var earlier []audit.Record
		err := r.scan(ctx, atSequence(from), last, func(record audit.Record) error {
			earlier = append(earlier[max(0, len(earlier)+1-wanted):], record)
			return nil
		})
		if err != nil {
			return err
		}
		found, last = slices.Concat(earlier, found), from-1
		if r.earliest.Before(r.Since.Add(-clockSlack)) {
			break
		}
	}
	for _, record := range found {
		if err := each(record); err != nil {
			return err
		}
	}
	return nil
}

// scan reads up to the message numbered last or, if that is zero, until ctx ends.
func (r *reading) scan(ctx context.Context, from jetstream.OrderedConsumerConfig, last uint64, each func(audit.Record) error) error {
	from.InactiveThreshold = patience
	consumer, err := r.stream.OrderedConsumer(ctx, from)
	if err != nil {
		return r.explain(err)
	}
	if last != 0 && consumer.CachedInfo().NumPending == 0 {
		return nil
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(64))
	if err != nil {
		return r.explain(err)
	}
	defer messages.Stop()
	for r.earliest = (time.Time{}); ; {
		msg, meta, err := next(ctx, messages, last != 0)
		if err != nil {
			return r.explain(err)
		}
		if r.earliest.IsZero() {
			r.earliest = meta.Timestamp
		}
		if last != 0 && meta.Sequence.Stream > last {
			return nil
		}
		for _, record := range r.decode(msg, meta.Sequence.Stream) {
			if err := each(record); err != nil {
				return err
			}
		}
		if last != 0 && (meta.Sequence.Stream == last || meta.NumPending == 0) {
			return nil
		}
	}
}

func next(ctx context.Context, messages jetstream.MessagesContext, due bool) (jetstream.Msg, *jetstream.MsgMetadata, error) {
	if due {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	msg, err := messages.Next(jetstream.NextContext(ctx))
	if err != nil {
		return nil, nil, err
	}
	meta, err := msg.Metadata()
	return msg, meta, err
}

func (r *reading) decode(msg jetstream.Msg, sequence uint64) (records []audit.Record) {
	id := msg.Headers().Get(jetstream.MsgIDHeader)
	err := errors.New("no worker's audit trail sent it")
	if r.seen[id] {
		return nil
	} else if id != "" && msg.Headers().Get(formatHeader) != "" {
		records, err = audit.Decode(msg.Data(), r.Filter)
	}
	if err != nil && r.Unreadable != nil {
		r.Unreadable(fmt.Errorf("message %d of stream %s: %w", sequence, r.name, err))
	}
	if len(records) > 0 {
		if len(r.seen) >= maxSeen {
			clear(r.seen)
		}
		r.seen[id] = true
	}
	return records
}
