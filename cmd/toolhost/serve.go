package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker"
)

type serveCommand struct {
	*globals
	nats         natsFlags
	host         hostFlags
	runAs        runAsFlags
	watch        watchFlags
	worker       worker.Config
	drainTimeout time.Duration
}

func newServeCommand(g *globals) *cobra.Command {
	s := &serveCommand{globals: g}
	cmd := &cobra.Command{
		Use:   "serve [DIR]",
		Short: "Serve a folder's tools, or the published ones, as a worker on a NATS server",
		Long: `Serve the tools in DIR, or with no DIR those that are published, as a worker on an
existing NATS server. It builds nothing. A tool that is not approved runs in a
stronger tier, without its grants. It reloads on SIGHUP, and when the tools, the
lock or the policy change. On SIGTERM it answers the calls that it has, then exits.`,
		Example: "  toolhost serve tools --nats nats://nats.example.com:4222 --creds worker.creds\n" +
			"  toolhost serve --nats nats://nats.example.com:4222 --creds worker.creds --policy policy.yaml",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 && args[0] == "" {
				return usageError(errors.New("DIR is empty; name a folder, or leave it out to serve what is published"))
			}
			return s.run(cmd, append(args, "")[0])
		},
	}
	flags := cmd.Flags()
	s.nats.register(flags)
	s.host.register(flags)
	s.host.registerCapacity(flags)
	s.watch.register(flags)
	s.runAs.register(flags)
	registerPrefix(flags, &s.worker.Prefix)
	registerStores(flags, &s.worker.Stores)
	flags.BoolVar(&s.worker.NoHandover, "no-handover", false, "never move a call to another worker that has the tool, the tier or room")
	flags.DurationVar(&s.drainTimeout, "drain-timeout", 0, "on SIGTERM, cancel the calls that are left after `TIME` (default never)")
	return cmd
}

// run serves what is published if dir is "".
func (s *serveCommand) run(cmd *cobra.Command, dir string) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	logger := s.logger(cmd, slog.LevelInfo)
	if err := s.checkSource(dir); err != nil {
		return err
	}
	if err := s.runAs.drop(cmd, s.globals, &s.host, &s.nats, dir, stop); err != nil {
		return err
	}
	defer s.runAs.close()
	if s.verbose {
		s.host.config.Observe = logCalls(logger)
	}
	watch, err := s.watch.open(s.globals, &s.host.config, s.nats.destination()+" "+s.worker.Prefix, logger)
	if err != nil {
		return err
	}
	defer watch.close()
	h, closeHost, err := s.host.open(s.globals, logger)
	if err != nil {
		return err
	}
	defer closeHost()
	watch.show(h)
	conn, err := s.nats.connect(append(stayConnected(logger), nats.ClosedHandler(func(*nats.Conn) { stop() }))...)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := watch.join(conn, s.worker.Prefix, true); err != nil {
		return err
	}
	defer watch.endTrail()

	tools := &reloader{dir: dir, every: time.Second, stderr: s.logFormat.problems(cmd.ErrOrStderr())}
	if dir == "" {
		if h.TrustsUnsigned() {
			logger.Warn("the policy names no reviewers, so approvals need no signature: whoever may publish may approve")
		}
		stopFollowing, err := s.follow(ctx, conn, s.worker.Prefix, h, logger)
		if ctx.Err() == nil && err != nil {
			return err
		} else if err == nil {
			defer stopFollowing()
		}
		tools.files, tools.load = []string{string(s.host.rules.policy)}, h.Reload
	} else {
		tools.files, tools.load = s.host.rules.paths(dir), func(ctx context.Context) error { return h.Load(ctx, dir) }
	}
	tools.load = s.runAs.withFreshFiles(tools.load)
	if tools.reload(ctx); ctx.Err() != nil {
		return errors.Join(closedError(conn), s.runAs.lost())
	}
	if dir != "" && len(h.List()) == 0 {
		return usageError(fmt.Errorf("no tool in %s can be served", dir))
	}
	s.worker.Logger = logger
	w, err := worker.Start(conn, h, s.worker)
	if err != nil {
		return err
	}
	watch.serving(ctx)
	logger.Info("serving", "tools", len(h.List()), "nats", conn.ConnectedUrlRedacted())
	tools.watch(ctx, hangups)
	return errors.Join(drain(w, s.drainTimeout, logger), closedError(conn), s.runAs.lost())
}

func (s *serveCommand) checkSource(dir string) error {
	if dir == "" && s.host.rules.lock != "" {
		return usageError(errors.New("--lock needs DIR, as a published tool brings its own approval"))
	} else if dir == "" {
		return nil
	}
	if _, err := manifests.Find(dir); err != nil {
		return usageError(err)
	}
	_, err := s.host.rules.readRules(dir)
	return err
}

// stayConnected returns the options of a connection that outlasts its server, and soon notices a dead one.
func stayConnected(logger *slog.Logger) []nats.Option {
	// A flood repeats one error thousands of times. Callbacks run one at a time.
	var lastError string
	var loggedAt time.Time
	return []nats.Option{
		// Any caller may have a reply sent under _INBOX, and nats.go's own names can be guessed from a worker's id.
		inboxByDefault("_INBOX." + rand.Text()),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(500 * time.Millisecond),
		nats.PingInterval(10 * time.Second),
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { logger.Warn("disconnected from NATS", "error", err) }),
		nats.ReconnectHandler(func(conn *nats.Conn) { logger.Info("reconnected", "nats", conn.ConnectedUrlRedacted()) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if err.Error() != lastError || time.Since(loggedAt) > time.Second {
				lastError, loggedAt = err.Error(), time.Now()
				logger.Warn("NATS", "error", err)
			}
		}),
	}
}

func closedError(conn *nats.Conn) error {
	if !conn.IsClosed() {
		return nil
	}
	return errors.Join(errors.New("the NATS server ended the connection for good"), conn.LastError())
}

// drain waits for the worker's calls, for at most timeout if that is not zero.
func drain(w *worker.Worker, timeout time.Duration, logger *slog.Logger) error {
	logger.Info("draining; a second signal exits at once")
	ctx := context.Background()
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return w.Drain(ctx)
}

func logCalls(logger *slog.Logger) func(host.Request, host.Result, *tiers.Error) {
	return func(req host.Request, result host.Result, failure *tiers.Error) {
		fields := []any{"id", result.ID, "tool", req.Tool, "caller", req.Caller, "tier", result.Tier.String(), "fuel", result.Fuel}
		if req.TraceParent != "" {
			fields = append(fields, "traceparent", req.TraceParent)
		}
		if failure != nil && result.Confidential {
			fields = append(fields, "error", failure.Code)
		} else if failure != nil {
			fields = append(fields, "error", failure.Error())
		}
		if len(result.Log) > 0 && !result.Confidential {
			fields = append(fields, "log", string(result.Log))
		}
		logger.Debug("call", fields...)
	}
}
