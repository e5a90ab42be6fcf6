// Package registry keeps published tools in JetStream, and has a host serve them.
//
// Nothing in it is trusted. A worker judges each approval by its own policy,
// and loads only code that matches the pin which the approval covers.
package registry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/internal/wire"
)

const (
	// requestWithin bounds one request to JetStream.
	requestWithin = 5 * time.Second
	// electedWithin lets a cluster that is starting, or has lost a server, elect its leaders.
	electedWithin = 30 * time.Second
)

// A Registry is the published tools of one prefix. It is safe for concurrent use.
type Registry struct {
	conn   *nats.Conn
	js     jetstream.JetStream
	prefix string

	records jetstream.KeyValue
	stream  jetstream.Stream // under records
	code    blobs
}

// Open returns the registry of a prefix, making its stores if they are not there. The connection stays the caller's to close.
func Open(ctx context.Context, conn *nats.Conn, prefix string) (*Registry, error) {
	prefix, err := wire.Prefix(prefix)
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	r := &Registry{conn: conn, js: js, prefix: prefix}
	for giveUp := time.Now().Add(electedWithin); ; time.Sleep(250 * time.Millisecond) {
		switch err = r.open(ctx); {
		case err == nil:
			return r, nil
		case errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount), errors.Is(err, jetstream.ErrJetStreamNotEnabled),
			errors.Is(err, nats.ErrNoResponders) && wire.Replicas(conn) == 1:
			return nil, errors.New("the registry needs JetStream, which this NATS server or account lacks; start the server with -js, or serve a folder")
		case ctx.Err() != nil || time.Now().After(giveUp):
			return nil, fmt.Errorf("opening the registry: %w", err)
		}
	}
}

func (r *Registry) open(ctx context.Context) (err error) {
	records, code := wire.StoreName(r.prefix, "registry"), wire.StoreName(r.prefix, "code")
	if r.stream, r.code.stream, err = r.makeStores(ctx); err != nil {
		return err
	}
	if r.records, err = r.js.KeyValue(ctx, records); err != nil {
		return err
	}
	r.code.js, r.code.bucket = r.js, code
	r.code.store, err = r.js.ObjectStore(ctx, code)
	return err
}

// makeStores leaves a store that is there as its operator has set it. Neither
// allows direct reads, which a replica that is behind could answer.
func (r *Registry) makeStores(ctx context.Context) (records, code jetstream.Stream, err error) {
	name := wire.StoreName(r.prefix, "registry")
	records, err = r.makeStream(ctx, jetstream.StreamConfig{
		Name: "KV_" + name, Description: "toolhost's published tools", Subjects: []string{"$KV." + name + ".>"},
		MaxMsgsPerSubject: 1,
		// With no rollup either, one who may only publish to the bucket cannot make a revocation vanish.
		DenyDelete: true, DenyPurge: true,
	})
	if err != nil {
		return nil, nil, err
	}
	name = wire.StoreName(r.prefix, "code")
	code, err = r.makeStream(ctx, jetstream.StreamConfig{
		Name: "OBJ_" + name, Description: "the code of toolhost's published tools", Subjects: []string{"$O." + name + ".C.>", "$O." + name + ".M.>"},
		AllowRollup: true,
	})
	return records, code, err
}

func (r *Registry) makeStream(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, requestWithin)
	defer cancel()
	stream, err := r.js.Stream(ctx, config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		config.Discard, config.Replicas = jetstream.DiscardNew, wire.Replicas(r.conn)
		return r.js.CreateStream(ctx, config)
	}
	return stream, err
}

// subjectOf returns the subject under which a key, or a pattern of keys, is stored.
func (r *Registry) subjectOf(key string) string { return "$KV." + r.records.Bucket() + "." + key }

// throughElections repeats a request while its stream has no leader to answer it.
func throughElections(ctx context.Context, request func(context.Context) error) error {
	const clusterUnavailable = 10008
	for giveUp := time.Now().Add(electedWithin); ; time.Sleep(250 * time.Millisecond) {
		once, cancel := context.WithTimeout(ctx, requestWithin)
		err := request(once)
		cancel()
		api, _ := errors.AsType[*jetstream.APIError](err)
		leaderless := api != nil && api.ErrorCode == clusterUnavailable || errors.Is(err, context.DeadlineExceeded) ||
			errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrNoStreamResponse) || errors.Is(err, nats.ErrDisconnected)
		if !leaderless || ctx.Err() != nil || time.Now().After(giveUp) {
			return err
		}
	}
}
