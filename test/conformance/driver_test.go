package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/gvisor"
	"github.com/toolhost/toolhost/tiers/remote"
	"github.com/toolhost/toolhost/tiers/remote/server"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// tidiesUp means that a killed worker leaves nothing for the next one to clear.
const tidiesUp ability = 1 << 30

// With CONFORMANCE_DRIVER=1 the suite also runs through a driver process, which is this program again.
func init() {
	if server.Launched() {
		var operator policy.Policy
		_ = json.Unmarshal([]byte(os.Args[2]), &operator.Mounts)
		s := server.New(server.Config{
			Policy: func() *policy.Policy { return &operator },
			Open: func(ctx context.Context, _ manifests.Tier) (*sandbox.Tier, error) {
				server.MakeRoomBesideParent()
				return gvisor.New(ctx, gvisor.Config{RunDir: os.Args[1]})
			},
		})
		s.ServeParent()
		_ = s.Close()
		os.Exit(0)
	}
	if os.Getenv("CONFORMANCE_DRIVER") != "" {
		subjects = append(subjects, subject{name: "driver", can: commands | files | sandboxes | pooled | tidiesUp, require: requireInstalled, open: openThroughDriver})
	}
}

type throughDriver struct {
	*sandbox.Tier
	client *remote.Client
}

func (t throughDriver) Close() error { return errors.Join(t.Tier.Close(), t.client.Close()) }

func openThroughDriver(dir string, mounts map[string]string) (tiers.Tier, error) {
	named, _ := json.Marshal(mounts)
	client, err := remote.Launch(context.Background(), []string{dir, string(named)})
	if err != nil {
		return nil, err
	}
	cache, _ := os.UserCacheDir()
	tier, err := client.Tier(context.Background(), manifests.GVisor, filepath.Join(cache, "toolhost", "sandboxes"), sandbox.Config{
		MaxFileBytes: maxFileBytes, Logger: operatorLog, Pool: sandbox.PoolConfig{Min: 1, Max: 2, Startup: startupBudget},
	})
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return throughDriver{tier, client}, nil
}
