// Package stream is a JetStream stream that is made when it is first needed,
// and whose operations wait out a change of leader.
package stream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/internal/wire"
)

const (
	// Patience is how long a request waits for the store before its caller hears busy.
	Patience = 4 * time.Second
	// tryFor bounds one try, since a server that has died says nothing.
	tryFor = 2 * time.Second
	// leastSize is the smallest that a stream is made on a server that is short of space.
	leastSize = 16 << 20
)

// A Stream is safe for concurrent use. Its methods try again until their context
// ends, so all that they are given must be safe to repeat.
type Stream struct {
	js     jetstream.JetStream
	config jetstream.StreamConfig

	opening chan struct{} // held to open it
	handle  atomic.Pointer[jetstream.Stream]
	seen    atomic.Bool // it has been open
}

// New returns a Stream that is made with config if it is not there. One that is there is left as the operator has it.
func New(conn *nats.Conn, config jetstream.StreamConfig) *Stream {
	js, _ := jetstream.New(conn) // only an option can fail
	config.Discard, config.Storage = jetstream.DiscardNew, jetstream.FileStorage
	config.Metadata = map[string]string{"toolhost_format": "1"}
	return &Stream{js: js, config: config, opening: make(chan struct{}, 1)}
}

// Do calls op until it succeeds, fails for good, or ctx ends.
func (s *Stream) Do(ctx context.Context, op func(context.Context, jetstream.Stream) error) error {
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := s.try(ctx, op)
		if err == nil || !isPassing(err) {
			return err
		}
		if isMissing(err) {
			s.handle.Store(nil) // it may have been deleted
		}
		if !Sleep(ctx, pause/2+rand.N(pause)) {
			return fmt.Errorf("%w: %s: %w", ErrUnanswered, s.config.Name, err)
		}
	}
}

func (s *Stream) try(ctx context.Context, op func(context.Context, jetstream.Stream) error) error {
	// What is written while disconnected is sent later, when nobody waits to hear how it went.
	if s.js.Conn().IsReconnecting() {
		return nats.ErrDisconnected
	}
	ctx, cancel := context.WithTimeout(ctx, tryFor)
	defer cancel()
	handle, err := s.open(ctx)
	if err != nil {
		return err
	}
	return op(ctx, handle)
}

func (s *Stream) open(ctx context.Context) (jetstream.Stream, error) {
	if handle := s.handle.Load(); handle != nil {
		return *handle, nil
	}
	select {
	case s.opening <- struct{}{}:
		defer func() { <-s.opening }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if handle := s.handle.Load(); handle != nil {
		return *handle, nil
	}
	handle, err := s.js.Stream(ctx, s.config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		handle, err = s.create(ctx)
	}
	if err != nil {
		// A server that is starting looks the same for a moment.
		if !s.seen.Load() && (errors.Is(err, nats.ErrNoResponders) || hasCode(err, codeDisabled, codeDisabledForAccount)) {
			return nil, ErrNoJetStream
		}
		return nil, err
	}
	s.handle.Store(&handle)
	s.seen.Store(true)
	return handle, nil
}

// create settles for less room, or one copy, on servers that have no more.
func (s *Stream) create(ctx context.Context) (jetstream.Stream, error) {
	config := s.config
	config.Replicas = wire.Replicas(s.js.Conn())
	for {
		handle, err := s.js.CreateStream(ctx, config)
		switch {
		case isShortOfSpace(err) && config.MaxBytes >= 2*leastSize:
			config.MaxBytes /= 2
		case hasCode(err, codeNoReplicas) && config.Replicas > 1:
			config.Replicas = 1
		case errors.Is(err, jetstream.ErrStreamNameAlreadyInUse):
			return s.js.Stream(ctx, config.Name)
		default:
			return handle, err
		}
	}
}

// Keeps returns how long the stream keeps a message. Zero means for ever.
func (s *Stream) Keeps() time.Duration {
	if handle := s.handle.Load(); handle != nil {
		return (*handle).CachedInfo().Config.MaxAge
	}
	return s.config.MaxAge
}

// Publish stores a message, and returns its sequence number. An id or an expected sequence must make it safe to repeat.
func (s *Stream) Publish(ctx context.Context, subject string, data []byte, option jetstream.PublishOpt) (sequence uint64, err error) {
	err = s.Do(ctx, func(ctx context.Context, _ jetstream.Stream) error {
		ack, err := s.js.Publish(ctx, subject, data, option, jetstream.WithRetryAttempts(0))
		if err == nil {
			sequence = ack.Sequence
		}
		return err
	})
	return sequence, err
}

// A Message is a stored one.
type Message struct {
	Sequence uint64 `json:"seq"`
	Data     []byte `json:"data"`
}

// Last returns the last message on a subject, or nil.
func (s *Stream) Last(ctx context.Context, subject string) (msg *Message, err error) {
	err = s.Do(ctx, func(ctx context.Context, _ jetstream.Stream) error {
		msg, err = s.askLeader(ctx, map[string]any{"last_by_subj": subject})
		return err
	})
	return msg, err
}

// Next returns the first message on a subject after a sequence number, or nil.
func (s *Stream) Next(ctx context.Context, subject string, after uint64) (msg *Message, err error) {
	err = s.Do(ctx, func(ctx context.Context, handle jetstream.Stream) error {
		found, err := handle.GetMsg(ctx, after+1, jetstream.WithGetMsgSubject(subject))
		if err == nil {
			msg = &Message{found.Sequence, found.Data}
		} else if ctx.Err() == nil {
			msg, err = s.askLeader(ctx, map[string]any{"next_by_subj": subject, "seq": after + 1})
		}
		return err
	})
	return msg, err
}

// askLeader is for what a replica may not have yet. Where a stream allows it, nats.go asks only replicas.
func (s *Stream) askLeader(ctx context.Context, request map[string]any) (*Message, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	reply, err := s.js.Conn().RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.MSG.GET."+s.config.Name, body)
	if err != nil {
		return nil, err
	}
	var answer struct {
		Message *Message
		Error   *jetstream.APIError
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil {
		return nil, err
	}
	if answer.Error != nil && answer.Error.ErrorCode != jetstream.JSErrCodeMessageNotFound {
		return nil, answer.Error
	}
	return answer.Message, nil
}

// Sleep reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
