package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/worker"
)

type devCommand struct {
	*globals
	host   hostFlags
	watch  watchFlags
	listen string
	prefix string
	stores worker.StoreConfig
}

func newDevCommand(g *globals) *cobra.Command {
	d := &devCommand{globals: g}
	cmd := &cobra.Command{
		Use:   "dev DIR",
		Short: "Serve your tools on an embedded NATS server, rebuilding them as they change",
		Long: `Serve the tools in DIR on an embedded NATS server, and print its URL once they
answer. A tool is rebuilt and reloaded when its folder changes, and its log goes
to stderr. It takes the manifests' word, so it is for your own tools. It also
serves what is published to it, by its approval, signed or not.`,
		Example: `  toolhost dev examples
  nats req tools.call.wordcount '{"text":"a b"}'`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return d.run(cmd, args[0]) },
	}
	cmd.Flags().StringVar(&d.listen, "listen", "127.0.0.1:4222",
		"accept anyone who reaches `HOST:PORT`; port 0 picks a free one, as does the default if it is taken")
	registerPrefix(cmd.Flags(), &d.prefix)
	registerStores(cmd.Flags(), &d.stores)
	d.host.register(cmd.Flags())
	d.host.registerCapacity(cmd.Flags())
	d.watch.register(cmd.Flags())
	d.watch.showByDefault(cmd.Flags())
	return cmd
}

func (d *devCommand) run(cmd *cobra.Command, dir string) error {
	ctx, logger := cmd.Context(), d.logger(cmd, slog.LevelInfo)
	if _, err := manifests.Find(dir); err != nil {
		return usageError(err)
	}
	d.host.config.TrustManifests = true
	d.host.config.Observe = showLogs(cmd, true)
	folder, _ := filepath.Abs(dir)
	watch, err := d.watch.open(d.globals, &d.host.config, "dev "+folder, logger)
	if err != nil {
		return err
	}
	defer watch.close()
	h, closeHost, err := d.host.open(d.globals, logger)
	if err != nil {
		return err
	}
	defer closeHost()
	watch.show(h)
	store, release, err := d.devStore(dir, logger)
	if err != nil {
		return err
	}
	defer release()
	nats, err := d.startServer(store, !cmd.Flags().Changed("listen"), logger)
	if err != nil {
		return err
	}
	defer nats.stop()
	if err := watch.join(nats.conn, d.prefix, false); err != nil {
		return err
	}
	defer watch.endTrail()

	tools := &reloader{dir: dir, files: d.host.rules.paths(dir), every: 200 * time.Millisecond, stderr: cmd.ErrOrStderr(), load: func(ctx context.Context) error {
		return errors.Join(buildAll(ctx, dir, logger), h.Load(ctx, dir))
	}}
	if tools.reload(ctx); ctx.Err() != nil {
		return nil
	}
	if stopFollowing, err := d.follow(ctx, nats.conn, d.prefix, h, logger); err == nil {
		defer stopFollowing()
	} else if ctx.Err() == nil {
		logger.Warn("published tools will not be served", "error", err)
	}
	w, err := worker.Start(nats.conn, h, worker.Config{Prefix: d.prefix, Logger: logger, Stores: d.stores})
	if err != nil {
		return err
	}
	watch.serving(ctx)
	fmt.Fprintln(cmd.OutOrStdout(), nats.server.ClientURL())
	tools.watch(ctx, nil)
	return drain(w, 0, logger)
}

// startServer moves to a free port if the address is taken and the user did not ask for it.
func (d *devCommand) startServer(store string, mayMove bool, logger *slog.Logger) (*embedded, error) {
	address, portText, err := net.SplitHostPort(d.listen)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return nil, usageError(fmt.Errorf("--listen %q is not HOST:PORT; write it like 127.0.0.1:4222", d.listen))
	}
	// The server has no passwords, so every interface must be asked for by name.
	if address == "" {
		address = "127.0.0.1"
	}
	if address != "localhost" && !net.ParseIP(address).IsLoopback() {
		logger.Warn("anyone who can reach this address can call the tools", "listen", d.listen)
	}
	if port != 0 {
		nats, err := startEmbedded(&server.Options{Host: address, Port: int(port), StoreDir: store}, logger)
		if err == nil {
			return nats, nil
		} else if !mayMove {
			return nil, fmt.Errorf("%w; choose another address with --listen", err)
		}
		logger.Warn("using a free port instead", "error", err)
	}
	return startEmbedded(&server.Options{Host: address, Port: server.RANDOM_PORT, StoreDir: store}, logger)
}

// buildAll leaves it to the host to report a folder or a manifest that cannot be read.
func buildAll(ctx context.Context, dir string, logger *slog.Logger) (failures error) {
	folders, _ := manifests.Find(dir)
	for _, folder := range folders {
		if m, err := manifests.Read(folder); err == nil {
			failures = errors.Join(failures, buildIfStale(ctx, m, logger))
		}
	}
	return failures
}
