package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/worker/registry"
)

// registryFlags reach a fleet's registry.
type registryFlags struct {
	nats   natsFlags
	prefix string
	wait   time.Duration
}

func (f *registryFlags) registerConnection(flags *pflag.FlagSet) {
	f.nats.register(flags)
	registerPrefix(flags, &f.prefix)
}

func (f *registryFlags) register(flags *pflag.FlagSet) {
	f.registerConnection(flags)
	flags.DurationVar(&f.wait, "wait", 5*time.Minute, "wait up to `TIME` for the workers to follow; 0 does not wait")
}

// with ends do's context at the server's word that permissions forbid something, which would otherwise only time out.
func (f *registryFlags) with(cmd *cobra.Command, do func(context.Context, *registry.Registry) error) error {
	ctx, refuse := context.WithCancelCause(cmd.Context())
	defer refuse(nil)
	conn, err := f.nats.connect(nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if errors.Is(err, nats.ErrPermissionViolation) {
			refuse(err)
		}
	}))
	if err != nil {
		return err
	}
	defer conn.Close()
	r, err := registry.Open(ctx, conn, f.prefix)
	if err == nil {
		err = do(ctx, r)
	}
	if refusal := context.Cause(ctx); err != nil && errors.Is(refusal, nats.ErrPermissionViolation) {
		return fmt.Errorf("%w; use a publisher's credentials and its --inbox-prefix, and if there is no registry yet, start a worker, which makes it", refusal)
	}
	return err
}

// change prints what do changed, and then what the workers made of it.
func (f *registryFlags) change(
	cmd *cobra.Command, describe func(registry.Change) string, do func(context.Context, *registry.Registry) ([]registry.Change, error),
) error {
	if f.wait < 0 {
		return usageError(errors.New("--wait cannot be negative"))
	}
	return f.with(cmd, func(ctx context.Context, r *registry.Registry) error {
		changes, err := do(ctx, r)
		for _, c := range changes {
			fmt.Fprintln(cmd.OutOrStdout(), plaintext.Line(describe(c)))
		}
		if err != nil || f.wait == 0 {
			return err
		}
		ctx, cancel := context.WithTimeoutCause(ctx, f.wait, fmt.Errorf("--wait of %s has passed", f.wait))
		defer cancel()
		reports, err := r.Await(ctx, changes)
		if err != nil {
			return fmt.Errorf("the registry has changed, but not every worker has followed yet: %w", err)
		}
		return showReports(cmd, reports)
	})
}

func showReports(cmd *cobra.Command, reports []registry.Report) error {
	remarks, failed := map[string]int{}, false
	for _, report := range reports {
		for name, problem := range report.Problems {
			remarks[name+" cannot be loaded: "+problem]++
			failed = true
		}
		for name, note := range report.Notes {
			remarks[name+": "+note]++
		}
	}
	for _, remark := range slices.Sorted(maps.Keys(remarks)) {
		fmt.Fprintf(cmd.ErrOrStderr(), "on %d of %d workers, %s\n", remarks[remark], len(reports), plaintext.Line(remark))
	}
	switch {
	case failed:
		return errors.New("running workers keep the last good version, but one that restarts has only this one; run toolhost rollback, or publish a mended version")
	case len(reports) == 0:
		fmt.Fprintln(cmd.ErrOrStderr(), "no worker serves the registry; start one with toolhost serve and no DIR")
	case len(reports) == 1:
		fmt.Fprintln(cmd.ErrOrStderr(), "1 worker has followed")
	default:
		fmt.Fprintln(cmd.ErrOrStderr(), len(reports), "workers have followed")
	}
	return nil
}

// follow has h serve what is published, until stop is called.
func (g *globals) follow(ctx context.Context, conn *nats.Conn, prefix string, h *host.Host, logger *slog.Logger) (stop func(), err error) {
	r, err := registry.Open(ctx, conn, prefix)
	if err != nil {
		return nil, err
	}
	cache, release, err := g.registryCache()
	if err != nil {
		return nil, err
	}
	follower, err := r.Follow(ctx, h, registry.FollowConfig{Cache: cache, Logger: logger})
	if err != nil {
		release()
		return nil, err
	}
	return func() { follower.Stop(); release() }, nil
}

// registryCache is a temporary folder if the user has no cache folder that can be written.
func (g *globals) registryCache() (dir string, release func(), err error) {
	if state := g.chosenState(); state != "" {
		return filepath.Join(state, "registry"), func() {}, nil
	}
	if dir, err = os.UserCacheDir(); err == nil {
		if dir = filepath.Join(dir, "toolhost", "registry"); os.MkdirAll(dir, 0o700) == nil {
			return dir, func() {}, nil
		}
	}
	dir, err = os.MkdirTemp("", "toolhost-registry-")
	return dir, func() { _ = os.RemoveAll(dir) }, err
}
