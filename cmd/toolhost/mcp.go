package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/internal/httpaccess"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/mcp"
)

type mcpCommand struct {
	*globals
	// Each of these two sets of flags is refused where it would have no effect.
	folderFlags, gatewayFlags *pflag.FlagSet

	host       hostFlags
	dev        bool
	runAs      runAsFlags
	traces     traceFlags
	nats       natsFlags
	prefix     string
	access     accessFlags
	caller     string
	minTier    tierFlag
	maxMessage sizeFlag
}

func newMCPCommand(g *globals) *cobra.Command {
	m := &mcpCommand{globals: g, folderFlags: &pflag.FlagSet{}, gatewayFlags: &pflag.FlagSet{}, maxMessage: mcp.DefaultMaxMessage}
	cmd := &cobra.Command{
		Use:   "mcp [DIR]",
		Short: "Serve tools to an MCP client, from a folder or from a fleet",
		Long: `Speak the Model Context Protocol on stdin and stdout or, with --http, over
Streamable HTTP, whose URL it prints.

With DIR it runs the tools itself, as serve would, and needs no NATS. Add --dev
for your own tools: it then takes the manifests' word, and builds what is stale.
With no DIR it is a gateway to the workers on a NATS server.`,
		Example: `  toolhost mcp examples --dev
  toolhost mcp tools --http 8080
  toolhost mcp --nats nats://nats.example.com:4222 --creds alice.creds --caller alice`,
		Args: cobra.MaximumNArgs(1),
		RunE: m.run,
	}
	m.folderFlags.BoolVar(&m.dev, "dev", false, "take the manifests' word, and rebuild tools as they change")
	m.host.register(m.folderFlags)
	m.host.registerCapacity(m.folderFlags)
	m.runAs.register(m.folderFlags)
	m.traces.register(m.folderFlags)
	m.nats.register(m.gatewayFlags)
	registerPrefix(m.gatewayFlags, &m.prefix)
	flags := cmd.Flags()
	flags.AddFlagSet(m.folderFlags)
	flags.AddFlagSet(m.gatewayFlags)
	m.access.register(flags, "serve Streamable HTTP at `ADDRESS`, in place of stdio")
	flags.StringVar(&m.caller, "caller", "", "call as `NAME`, where no token names the caller")
	flags.Var(&m.minTier, "min-tier", "run every call in `TIER` or a stronger one: wasm, gvisor or microvm")
	flags.Var(&m.maxMessage, "max-message", "refuse a client's message that is larger than `SIZE`")
	return cmd
}

func (m *mcpCommand) checkFlags(hasFolder bool) (err error) {
	idle, why := m.folderFlags, "is for a folder of tools; name one, as in toolhost mcp DIR"
	if hasFolder {
		idle, why = m.gatewayFlags, "is for a gateway to a fleet; leave out either it or the folder"
	}
	idle.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			err = fmt.Errorf("--%s %s", flag.Name, why)
		}
	})
	switch {
	case m.access.address == "" && m.access != (accessFlags{}):
		return errors.New("--http-tokens, --http-cert and --http-key need --http")
	case m.dev && m.runAs.name != "":
		return errors.New("--dev builds in your folder, so it runs as you; leave out --run-as")
	case m.access.tokens != "" && m.caller != "":
		return errors.New("with --http-tokens each token names its caller; leave out --caller")
	}
	return err
}

func (m *mcpCommand) run(cmd *cobra.Command, args []string) error {
	if err := m.checkFlags(len(args) > 0); err != nil {
		return usageError(err)
	}
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	logger := m.logger(cmd, slog.LevelWarn)
	var serve func(*mcp.Server) error
	if m.access.address == "" {
		in, out, err := takeStdio()
		if err != nil {
			return err
		}
		serve = func(s *mcp.Server) error { return s.ServeStdio(ctx, in, out) }
	} else {
		listener, err := m.access.listen(logger)
		if err != nil {
			return err
		}
		defer listener.Close()
		serve = func(s *mcp.Server) error {
			endpoint, routes := s.Handler(ctx, func(r *http.Request) string { return httpaccess.Caller(r.Context()) }), http.NewServeMux()
			routes.Handle("/mcp", endpoint)
			routes.Handle("/mcp/{$}", endpoint)
			routes.Handle("/{$}", endpoint)
			fmt.Fprintln(cmd.OutOrStdout(), listener.URL()+"/mcp")
			return listener.Serve(ctx, listener.Guard(routes))
		}
	}
	config := mcp.Config{Caller: m.caller, MinTier: manifests.Tier(m.minTier), MaxMessage: int(m.maxMessage), Version: version(), Logger: logger}
	if len(args) == 0 {
		return m.serveFleet(config, serve, stop)
	}
	return m.serveFolder(cmd, args[0], config, serve, stop)
}

// takeStdio returns stdin and stdout, and keeps them from every library and child that would use them.
func takeStdio() (in, out *os.File, err error) {
	// Left to itself, Go ends the process when the client closes stdout, before any sandbox is cleared away.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	nothing, err := os.Open(os.DevNull)
	if err != nil {
		return nil, nil, err
	}
	in, out, os.Stdin, os.Stdout = os.Stdin, os.Stdout, nothing, os.Stderr
	return in, out, nil
}

func (m *mcpCommand) serveFleet(config mcp.Config, serve func(*mcp.Server) error, stop func()) error {
	// As for call, replies come to the caller's own inbox if the server allows that one.
	connect := func(first ...nats.Option) (*nats.Conn, error) {
		conn, err := m.nats.connect(append(append(first, stayConnected(config.Logger)...), nats.ClosedHandler(func(*nats.Conn) { stop() }))...)
		if err != nil {
			return nil, err
		}
		if err := checkInbox(conn); err != nil {
			conn.Close()
			return nil, err
		}
		return conn, nil
	}
	var own []nats.Option
	if m.caller != "" {
		own = append(own, inboxByDefault("_INBOX_"+m.caller))
	}
	conn, err := connect(own...)
	if errors.Is(err, tiers.Denied) && own != nil {
		conn, err = connect()
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	config.Poll = 2 * time.Second
	s, err := mcp.NewGateway(conn, m.prefix, config)
	if err != nil {
		return usageError(err)
	}
	defer conn.FlushTimeout(time.Second) //nolint:errcheck // if the last cancellations are lost, the tools' timeouts end those calls
	defer s.Close()
	return errors.Join(serve(s), closedError(conn))
}

func (m *mcpCommand) serveFolder(cmd *cobra.Command, dir string, config mcp.Config, serve func(*mcp.Server) error, stop func()) error {
	if _, err := manifests.Find(dir); err != nil {
		return usageError(err)
	}
	tools := &reloader{dir: dir, files: m.host.rules.paths(dir), every: time.Second, stderr: cmd.ErrOrStderr()}
	if m.dev {
		m.host.config.TrustManifests, m.host.config.Observe = true, showLogs(cmd, true)
		tools.every = 200 * time.Millisecond
	} else if _, err := m.host.rules.readRules(dir); err != nil {
		return err
	} else if err := m.runAs.drop(cmd, m.globals, &m.host, &m.nats, dir, stop); err != nil {
		return err
	} else if m.verbose {
		m.host.config.Observe = logCalls(config.Logger)
	}
	defer m.runAs.close()
	spans, flush, err := m.traces.open(fmt.Sprint("mcp:", os.Getpid()), config.Logger)
	if err != nil {
		return err
	}
	defer flush()
	m.host.config.Observe = observeAll(spans, m.host.config.Observe)
	m.host.config.MinTier = config.MinTier // so that no tool is even compiled in a weaker one
	h, closeHost, err := m.host.open(m.globals, config.Logger)
	if err != nil {
		return err
	}
	defer closeHost()
	tools.load = m.runAs.withFreshFiles(func(ctx context.Context) (unbuilt error) {
		if m.dev {
			unbuilt = buildAll(ctx, dir, config.Logger)
		}
		return errors.Join(unbuilt, h.Load(ctx, dir))
	})

	ctx, stopLoading := context.WithCancel(cmd.Context())
	ready, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		tools.reload(ctx)
		close(ready)
		tools.watch(ctx, nil)
	}()
	defer func() { stopLoading(); <-stopped }()
	config.Ready, config.Poll = ready, tools.every
	s := mcp.New(h, config)
	defer s.Close()
	return errors.Join(serve(s), m.runAs.lost())
}
