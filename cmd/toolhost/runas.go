package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/internal/privilege"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/remote"
	"github.com/toolhost/toolhost/tiers/wasm"
)

// sharedState holds the state of workers that were root, as root's own cache folder is closed to them.
const sharedState = "/var/cache/toolhost"

// runAsFlags make a worker that was started as root give that up.
type runAsFlags struct {
	name   string
	driver *remote.Client // nil unless root was given up
	logger *slog.Logger

	lastProblem atomic.Value
}

func (f *runAsFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.name, "run-as", "",
		"started as root, become `USER[:GROUP]` and leave root to a driver process ($TOOLHOST_RUN_AS; default toolhost if there is that user, else 65532)")
}

// drop must come before the worker writes a file, connects or loads a tool. Stop is called if the driver process ends.
func (f *runAsFlags) drop(cmd *cobra.Command, g *globals, h *hostFlags, n *natsFlags, dir string, stop func()) error {
	f.logger = g.logger(cmd, slog.LevelInfo)
	name := cmp.Or(f.name, os.Getenv("TOOLHOST_RUN_AS"))
	account, err := privilege.Lookup(name)
	switch {
	case err != nil:
		return usageError(fmt.Errorf("--run-as: %w", err))
	case os.Geteuid() != 0 || runtime.GOOS != "linux":
		if name != "" && account.UID != os.Geteuid() {
			return usageError(errors.New("--run-as needs Linux and root; start the worker as that user instead"))
		}
		return nil
	case account.UID == 0:
		f.logger.Warn("the whole worker runs as root, as --run-as asks")
		return nil
	}
	if err := f.become(cmd, account, g, h, n, dir); err != nil {
		return errors.Join(fmt.Errorf("cannot give up root: %w (--run-as names another user, or root to keep it)", err), f.close())
	}
	h.tiers.driver.own = f.driver
	f.logger.Info("gave up root", "uid", account.UID, "gid", account.Groups[0], "state", g.state)
	go f.tend(cmd.Context(), stop)
	return nil
}

func (f *runAsFlags) become(cmd *cobra.Command, account *privilege.Account, g *globals, h *hostFlags, n *natsFlags, dir string) error {
	home, err := account.MakeHome(cmp.Or(g.chosenState(), sharedState))
	if err != nil && g.chosenState() == "" {
		home, err = account.MakeHome(os.TempDir())
	}
	if err != nil {
		return err
	}
	lent := newLending(cmd.Flags(), account, home, dir, &h.rules, n)
	if spool := cmd.Flags().Lookup("audit-spool"); spool != nil && spool.Value.String() != "" && spool.Value.String() != "off" {
		own, err := account.MakeHome(spool.Value.String())
		if err := errors.Join(err, spool.Value.Set(own)); err != nil {
			return err
		}
		lent.Homes = append(lent.Homes, own)
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Minute) // it first clears up after any that was killed
	defer cancel()
	if f.driver, err = remote.Launch(ctx, driverArguments(cmd, lent, h)); err != nil {
		return err
	}
	thread, err := f.driver.View(ctx)
	if err != nil {
		return errors.New(tiers.AsError(err).Message)
	}
	wasm.Probe()
	if thread != "" {
		if err := privilege.Enter(thread); err != nil {
			return fmt.Errorf("cannot enter its view of the files: %w", err)
		}
	}
	if err := account.Drop(); err != nil {
		return err
	}
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return fmt.Errorf("user %d cannot run this program, as it must to compile Wasm; give it the mode 755", account.UID)
	}
	self.Close()
	g.state = home
	if !account.Writable(os.TempDir()) {
		temp := filepath.Join(home, "tmp")
		err = errors.Join(os.MkdirAll(temp, 0o700), os.Setenv("TMPDIR", temp))
	}
	return errors.Join(err, os.Setenv("XDG_CACHE_HOME", home), os.Setenv("HOME", home))
}

// driverArguments passes on each flag that the driver has too.
func driverArguments(cmd *cobra.Command, lent *lending, h *hostFlags) []string {
	args := []string{"driver", "--worker=" + lent.String()}
	if pool := int64(h.tiers.poolMemory); pool > 0 {
		args = append(args, fmt.Sprint("--memory=", pool+max(pool, 2<<30)))
	}
	driver := newDriverCommand(&globals{}).Flags()
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		value := flag.Value.String()
		if size, ok := flag.Value.(*sizeFlag); ok {
			value = fmt.Sprint(int(*size)) // its own text is rounded
		}
		if driver.Lookup(flag.Name) != nil || cmd.Root().PersistentFlags().Lookup(flag.Name) != nil {
			args = append(args, "--"+flag.Name+"="+value)
		}
	})
	return args
}

// tend keeps the copies of the files that only root can read up to date.
func (f *runAsFlags) tend(ctx context.Context, stop func()) {
	for pause := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-f.driver.Lost():
			stop()
			return
		case <-time.After(max(pause, 500*time.Millisecond)):
			began := time.Now()
			f.refresh(ctx)
			pause = min(50*time.Since(began), 30*time.Second)
		}
	}
}

// withFreshFiles makes a load see the files as they are now, as one that follows SIGHUP must.
func (f *runAsFlags) withFreshFiles(load func(context.Context) error) func(context.Context) error {
	if f.driver == nil {
		return load
	}
	return func(ctx context.Context) error {
		f.refresh(ctx)
		return load(ctx)
	}
}

func (f *runAsFlags) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	problem := ""
	if _, err := f.driver.View(ctx); err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		problem = tiers.AsError(err).Message
	}
	if f.lastProblem.Swap(problem) != problem && problem != "" && f.lost() == nil {
		f.logger.Warn("a change to the worker's files may not reach it", "error", problem)
	}
}

// lost is the error of a worker whose driver process has ended under it.
func (f *runAsFlags) lost() error {
	if f.driver != nil {
		select {
		case <-f.driver.Lost():
			return errors.New("the driver process ended, and only root can start another; start the worker again")
		default:
		}
	}
	return nil
}

func (f *runAsFlags) close() error {
	if f.driver == nil {
		return nil
	}
	return f.driver.Close()
}
