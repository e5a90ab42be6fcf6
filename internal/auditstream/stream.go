// Package auditstream keeps the audit trail in a JetStream stream, and reads it back.
package auditstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/host/audit"
	"github.com/toolhost/toolhost/internal/wire"
)

const (
	// formatHeader marks a batch. No reply has it, so no caller can forge one by naming the subject for its reply.
	formatHeader = "Toolhost-Audit-Format"
	headerRoom   = 256

	// A stream that is missing is made with these bounds, or smaller if the server lacks the room.
	maxAge             = 30 * 24 * time.Hour
	maxBytes, minBytes = 1 << 30, 1 << 20
)

// A Stream is an [audit.Sink].
type Stream struct {
	conn          *nats.Conn
	js            jetstream.JetStream
	name, subject string
	limit         atomic.Int64 // of a message; zero until the stream is known to be there
}

var _ audit.Sink = (*Stream)(nil)

// New returns the stream of the workers that use prefix. It sends nothing yet.
func New(conn *nats.Conn, prefix string) (*Stream, error) {
	prefix, err := wire.Prefix(prefix)
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(conn)
	return &Stream{conn: conn, js: js, name: wire.StoreName(prefix, "audit"), subject: prefix + ".audit.records"}, err
}

// Prepare makes the stream if it is missing. One that is there stays as its operator set it.
func (s *Stream) Prepare(ctx context.Context) (limit int, err error) {
	if !s.conn.IsConnected() {
		return 0, nats.ErrDisconnected
	}
	if limit := s.limit.Load(); limit > 0 {
		return int(min(limit, s.conn.MaxPayload())) - headerRoom, nil
	}
	stream, err := s.js.Stream(ctx, s.name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = s.create(ctx)
	}
	if err != nil {
		return 0, s.explain(err)
	}
	most := s.conn.MaxPayload()
	if own := int64(stream.CachedInfo().Config.MaxMsgSize); own > 0 {
		most = min(most, own)
	}
	s.limit.Store(most)
	return int(most) - headerRoom, nil
}

func (s *Stream) create(ctx context.Context) (jetstream.Stream, error) {
	config := jetstream.StreamConfig{
		Name: s.name, Subjects: []string{s.subject}, Description: "toolhost's audit trail; read it with toolhost audit",
		Storage: jetstream.FileStorage, Replicas: wire.Replicas(s.conn), MaxAge: maxAge, MaxBytes: maxBytes,
		DenyDelete: true, DenyPurge: true,
	}
	for {
		stream, err := s.js.CreateStream(ctx, config)
		switch {
		case errors.Is(err, jetstream.ErrStreamNameAlreadyInUse):
			return s.js.Stream(ctx, s.name)
		case !lacksRoom(err) || config.MaxBytes <= minBytes:
			return stream, err
		}
		config.MaxBytes /= 32 // and so leave most of a small store to jobs and files
	}
}

func lacksRoom(err error) bool {
	const noPeers, noStorage, overAccount = 10005, 10047, 10122
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (api.ErrorCode == noPeers || api.ErrorCode == noStorage || api.ErrorCode == overAccount)
}

// Store implements [audit.Sink].
func (s *Stream) Store(ctx context.Context, id string, batch []byte) error {
	msg := &nats.Msg{Subject: s.subject, Data: batch, Header: nats.Header{formatHeader: {strconv.Itoa(audit.Format)}}}
	_, err := s.js.PublishMsg(ctx, msg, jetstream.WithMsgID(id), jetstream.WithRetryAttempts(0))
	if err != nil {
		s.limit.Store(0) // it may have been deleted or edited
	}
	return s.explain(err)
}

func (s *Stream) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return fmt.Errorf("there is no stream %s; check the server, account and prefix, and that a worker has run with its audit on", s.name)
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return fmt.Errorf("the audit trail needs JetStream, which this server or account lacks; start nats-server with -js: %w", err)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("stream %s did not answer; check that it has a leader, and the NATS user's permissions: %w", s.name, err)
	default:
		return fmt.Errorf("stream %s: %w", s.name, err)
	}
}
