package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/microvm"
	"github.com/toolhost/toolhost/tiers/remote"
)

// driverFlags say which process starts a command's sandboxes, if not its own.
type driverFlags struct {
	socket string
	// own is the driver that serve started before it gave up root.
	own *remote.Client
}

func (f *driverFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.socket, "driver", "",
		"get sandboxes from the toolhost driver at `SOCKET` ($TOOLHOST_DRIVER; without root, "+remote.DefaultSocket+" if it is there)")
}

// choose returns nil if this process must start sandboxes itself.
func (f *driverFlags) choose(mayFind bool) (*remote.Client, error) {
	socket := cmp.Or(f.socket, os.Getenv("TOOLHOST_DRIVER"))
	if socket == "" && f.own == nil && mayFind && os.Geteuid() > 0 {
		if _, err := os.Stat(remote.DefaultSocket); !os.IsNotExist(err) {
			socket = remote.DefaultSocket
		}
	}
	if socket == "" {
		return f.own, nil
	}
	return remote.Dial(socket)
}

// redirect has a tier started through a driver, if there is one by then. With mayFind, the system's counts.
func (f *driverFlags) redirect(g *globals, lazy *lazyTier, config microvm.Config, mayFind bool) {
	local := lazy.start
	var client *remote.Client // it lasts as long as the process
	lazy.start = func(ctx context.Context) (_ tiers.Tier, err error) {
		if client == nil {
			if client, err = f.choose(mayFind); err != nil {
				return nil, err
			}
		}
		if client == nil {
			return local(ctx)
		}
		state := g.chosenState()
		if state == "" {
			cache, err := os.UserCacheDir()
			if err != nil {
				return nil, fmt.Errorf("%w; name a folder for compiled code with --state", err)
			}
			state = filepath.Join(cache, "toolhost")
		}
		tier, err := client.Tier(ctx, lazy.level, filepath.Join(state, "sandboxes"), config.Config)
		if err == nil && tier.Emulated() && !config.AllowEmulation {
			_ = tier.Close()
			return nil, tiers.Errorf(tiers.TierUnavailable,
				"the %s tier cannot run here: the driver emulates the processor, which is no security boundary; to use it all the same, pass --allow-emulation", lazy.level)
		}
		return tier, err
	}
}
