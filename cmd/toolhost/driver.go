package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/jsonfile"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/internal/privilege"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/remote"
	"github.com/toolhost/toolhost/tiers/remote/server"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

type driverCommand struct {
	*globals
	tiers                      tierFlags
	policy                     fileName
	socket, group              string
	memory, maxInput, maxFiles sizeFlag
	// worker is set when serve starts the process for itself.
	worker lending
}

func newDriverCommand(g *globals) *cobra.Command {
	d := &driverCommand{globals: g, maxInput: host.DefaultMaxSize, maxFiles: jsonfile.DefaultCeiling}
	cmd := &cobra.Command{
		Use:   "driver --group GROUP",
		Short: "Start sandboxes, as root, for the members of one group",
		Long: `Start gVisor and microVM sandboxes for workers that are not root. The commands of a
member of GROUP find the default socket by themselves. The driver gives only what
its own policy allows: those tiers, those limits and those mounts. It reads the
policy again when that changes. On SIGTERM it destroys its sandboxes, and exits.`,
		Example: "  toolhost driver --group toolhost --policy /etc/toolhost/policy.yaml",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return d.run(cmd) },
	}
	flags := cmd.Flags()
	d.tiers.register(flags)
	flags.StringVar(&d.socket, "socket", remote.DefaultSocket, "listen at `PATH`")
	flags.StringVar(&d.group, "group", "", "serve root and the members of `GROUP`, a name or a number")
	flags.Var(&d.policy, "policy", "the operator's policy `FILE`")
	flags.Var(&d.memory, "memory", "let each tier's sandboxes take `SIZE`, each counted at its limit (default all the memory)")
	flags.Lookup("memory").DefValue = ""
	flags.Var(&d.maxInput, "max-input", "allow for an input of `SIZE`")
	flags.Var(&d.maxFiles, "max-files", "refuse a sandbox with room for more than `SIZE` of input files")
	flags.Var(&d.worker, "worker", "")
	for _, name := range []string{"worker", "engine", "driver"} {
		flags.Lookup(name).Hidden = true
	}
	return cmd
}

func (d *driverCommand) run(cmd *cobra.Command) error {
	forWorker := d.worker.Account != nil && server.Launched()
	var gid int
	var err error
	if !forWorker {
		if d.group == "" {
			return usageError(errors.New("name the group whose members may have sandboxes, as in --group toolhost"))
		}
		if gid, err = privilege.LookupGroup(d.group); err != nil {
			return usageError(fmt.Errorf("--group: %w", err))
		}
	}
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return errors.New("the driver needs Linux and root")
	}
	logger := d.logger(cmd, slog.LevelInfo)
	if d.tiers.policy, err = policy.Read(string(d.policy)); err != nil {
		return usageError(err)
	}
	config := server.Config{
		Open: d.opener(logger), Policy: d.followPolicy(logger), Worker: d.worker.Account, Logger: logger,
		Memory: int64(d.memory), MaxInput: int64(d.maxInput), MaxFileBytes: int64(d.maxFiles),
	}
	if !forWorker {
		s := server.New(config)
		return errors.Join(s.ServeGroup(cmd.Context(), d.socket, gid), s.Close())
	}
	// A supervisor may signal every process. The worker needs this one until it has drained, and this one then tidies up.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	view := privilege.NewView(d.worker.Account, d.worker.Homes)
	config.View = func() (string, error) { return view.Refresh(d.worker.wanted(config.Policy())) }
	s := server.New(config)
	s.ServeParent()
	return s.Close()
}

func (d *driverCommand) opener(logger *slog.Logger) func(context.Context, manifests.Tier) (*sandbox.Tier, error) {
	all := d.tiers.sandboxTiers(logger)
	return func(ctx context.Context, level manifests.Tier) (*sandbox.Tier, error) {
		for _, lazy := range all {
			if lazy.level != level {
				continue
			}
			if d.worker.Account != nil {
				server.MakeRoomBesideParent()
			}
			tier, err := lazy.start(ctx)
			if err != nil {
				return nil, err
			}
			return tier.(*sandbox.Tier), nil
		}
		return nil, tiers.Errorf(tiers.TierUnavailable, "the driver does not have the %s tier", level)
	}
}

// followPolicy keeps up with the file, unless those whom it restrains could write it.
func (d *driverCommand) followPolicy(logger *slog.Logger) func() *policy.Policy {
	path := string(d.policy)
	if path != "" {
		if err := privilege.Fixed(path, d.worker.Account); err != nil {
			logger.Warn("the driver reads its policy only now, as a worker could change it; make it root's", "reason", err)
			path = ""
		}
	}
	follower := policy.Follow(path, d.tiers.policy)
	return func() *policy.Policy {
		p, err := follower.Current()
		if err != nil && d.worker.Account == nil { // a worker of its own says so itself
			logger.Error("the last good policy stays in force", "error", err)
		}
		// Its own worker sizes sandboxes by the ceilings that it started with, until both restart.
		if first := d.tiers.policy.Ceilings; d.worker.Account != nil && p.Ceilings != first {
			kept := *p
			kept.Ceilings = first
			return &kept
		}
		return p
	}
}
