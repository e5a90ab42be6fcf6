package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/build"
	"github.com/toolhost/toolhost/internal/natsserver"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// embedded is the NATS server of run and dev, and a connection to it that needs no socket.
type embedded struct {
	server *server.Server
	conn   *nats.Conn
}

func startEmbedded(options *server.Options, logger *slog.Logger) (*embedded, error) {
	s, err := natsserver.Start(options, logger)
	if err != nil {
		return nil, err
	}
	conn, err := nats.Connect("", nats.InProcessServer(s), nats.Name("toolhost"), nats.MaxReconnects(-1), nats.Timeout(connectTimeout))
	if err != nil {
		natsserver.Stop(s)
		return nil, err
	}
	return &embedded{s, conn}, nil
}

// allowLargeReplies lifts the 64 MiB past which nats.go drops a reply. The limit
// is on a subscription that it keeps to itself, and shows only on a reply.
func (e *embedded) allowLargeReplies(ctx context.Context) error {
	echo, err := e.conn.Subscribe(e.conn.NewInbox(), func(msg *nats.Msg) { _ = msg.Respond(nil) })
	if err != nil {
		return err
	}
	reply, err := e.conn.RequestWithContext(ctx, echo.Subject, nil)
	if err != nil {
		return err
	}
	return errors.Join(reply.Sub.SetPendingLimits(-1, -1), echo.Unsubscribe())
}

func (e *embedded) stop() {
	e.conn.Close()
	natsserver.Stop(e.server)
}

// buildIfStale builds a first-party tool whose source has changed.
func buildIfStale(ctx context.Context, m *manifests.Manifest, logger *slog.Logger) error {
	if len(m.Run.Command) > 0 {
		return installIfStale(ctx, m, logger)
	}
	built, err := build.Ensure(ctx, m)
	if built && err == nil {
		logger.Info("built", "tool", m.Name)
	}
	return err
}

// showLogs returns an observer that copies each call's log and failed requests to stderr, under its tool's name if labelled.
func showLogs(cmd *cobra.Command, labelled bool) func(host.Request, host.Result, *tiers.Error) {
	var whole sync.Mutex
	return func(req host.Request, result host.Result, failure *tiers.Error) {
		text := strings.TrimRight(string(result.Log), "\r\n")
		for _, d := range result.Egress {
			if d.Failure != "" && (failure == nil || d.Reason == "" || !strings.Contains(failure.Message, d.Reason)) {
				text = strings.TrimPrefix(text+"\ntoolhost: egress: "+string(d.Failure)+": "+cmp.Or(d.Reason, d.Method+" "+d.URL), "\n")
			}
		}
		if text = printable(text); text == "" {
			return
		}
		if labelled {
			label := req.Tool + " | "
			text = label + strings.ReplaceAll(text, "\n", "\n"+label)
		}
		whole.Lock()
		defer whole.Unlock()
		fmt.Fprintln(cmd.ErrOrStderr(), text)
	}
}
