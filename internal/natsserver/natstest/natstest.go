// Package natstest gives a test a real NATS server of its own, on loopback.
package natstest

import (
	"cmp"
	"log/slog"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/internal/natsserver"
)

// Start runs a server until the test ends, on a free port unless options names
// one. As on a server with no configuration, max_payload is 1 MiB.
func Start(t testing.TB, options *server.Options) *server.Server {
	t.Helper()
	options = cmp.Or(options, &server.Options{}).Clone()
	options.Host = "127.0.0.1"
	options.Port = cmp.Or(options.Port, server.RANDOM_PORT)
	options.MaxPayload = cmp.Or(options.MaxPayload, server.MAX_PAYLOAD_SIZE)
	s, err := natsserver.Start(options, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { natsserver.Stop(s) })
	return s
}

// Connect returns a connection that is closed when the test ends.
func Connect(t testing.TB, url string, options ...nats.Option) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect(url, options...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	return conn
}
