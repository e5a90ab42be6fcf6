package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/worker"
	"github.com/toolhost/toolhost/worker/client"
)

type runCommand struct {
	*globals
	host hostFlags
	call callFlags
	log  shownLog
}

func newRunCommand(g *globals) *cobra.Command {
	r := &runCommand{globals: g}
	cmd := &cobra.Command{
		Use:   "run DIR [INPUT]",
		Short: "Build a tool if it is stale, and call it once",
		Long: `Build the tool in DIR if it is stale, and call it once through an embedded NATS
server. The result goes to stdout and the tool's log to stderr. It takes the
manifest's word, so it is for your own tools.

` + inputHelp,
		Example: `  toolhost run examples/wordcount '{"text":"to be or not to be"}'`,
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := r.run(cmd, args[0], args[1:])
			if !r.call.json {
				err = r.log.unquote(err)
			}
			return r.call.print(cmd, result, err)
		},
	}
	r.call.register(cmd.Flags())
	r.host.register(cmd.Flags())
	return cmd
}

func (r *runCommand) run(cmd *cobra.Command, dir string, input []string) (none client.Result, _ error) {
	ctx, logger := cmd.Context(), r.logger(cmd, slog.LevelError)
	m, err := onlyManifest(dir)
	if err != nil {
		return none, usageError(err)
	}
	operator, err := policy.Read(string(r.host.rules.policy))
	if err != nil {
		return none, usageError(err)
	}
	req, err := r.call.request(cmd, m.Name, input, cmp.Or(operator.Ceilings.Input, int64(r.host.maxInput)),
		fileCeiling{cmp.Or(operator.Ceilings.Files, int64(r.host.maxFiles)), "send smaller ones, or raise --max-files or the policy's ceilings.files"})
	if err != nil {
		return none, err
	}
	r.host.config.TrustManifests = true
	r.host.config.MinTier = req.MinTier // so that the tool is not even compiled in a weaker one
	if !r.call.watch {
		r.host.config.Observe = r.log.keep(showLogs(cmd, false))
	}
	h, closeHost, err := r.host.open(r.globals, logger)
	if err != nil {
		return none, err
	}
	defer closeHost()
	if err := buildIfStale(ctx, m, logger); err != nil {
		return none, err
	}
	if err := h.Load(ctx, dir); ctx.Err() != nil {
		return none, ctx.Err()
	} else if err != nil {
		return none, usageError(err)
	}

	// Nobody else can reach this server, so it carries all that NATS can, and the host's ceilings do the refusing.
	nats, err := startEmbedded(&server.Options{
		DontListen: true, MaxPayload: math.MaxInt32, MaxPending: 2 * math.MaxInt32, WriteDeadline: time.Hour,
	}, logger)
	if err != nil {
		return none, err
	}
	defer nats.stop()
	if err := nats.allowLargeReplies(ctx); err != nil {
		return none, err
	}
	w, err := worker.Start(nats.conn, h, worker.Config{NoHandover: true, Logger: logger})
	if err != nil {
		return none, err
	}
	defer w.Drain(ctx) //nolint:errcheck // the one reply has arrived, or nobody waits for it
	c, err := client.New(nats.conn, client.Config{})
	if err != nil {
		return none, err
	}
	return r.call.call(ctx, c, req)
}

func onlyManifest(dir string) (*manifests.Manifest, error) {
	folders, err := manifests.Find(dir)
	if err != nil {
		return nil, err
	}
	if len(folders) > 1 {
		return nil, fmt.Errorf("%s holds %d tools; name one, such as %s", dir, len(folders), folders[0])
	}
	return manifests.Read(folders[0])
}
