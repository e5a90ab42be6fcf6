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

// maxStore lets streams reserve their sizes however little of the disk is free.
const maxStore = 1 << 40

// Start runs a server with JetStream until the test ends, on a free port unless
// options names one. As on a server with no configuration, max_payload is 1 MiB.
func Start(t testing.TB, options *server.Options) *server.Server {
	t.Helper()
	options = cmp.Or(options, &server.Options{}).Clone()
	// With operators, JetStream needs a system account, which only the test could sign.
	if options.StoreDir == "" && len(options.TrustedKeys)+len(options.TrustedOperators) == 0 {
		options.StoreDir = t.TempDir()
	}
	options.JetStreamMaxStore = cmp.Or(options.JetStreamMaxStore, maxStore)
	options.JetStreamMaxMemory = cmp.Or(options.JetStreamMaxMemory, maxStore)
	return StartCore(t, options)
}

// StartCore is [Start] with no JetStream, unless options asks for it.
func StartCore(t testing.TB, options *server.Options) *server.Server {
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
