// Package process is the process tier: a tool runs as a go-plugin child of the
// worker, with the worker's rights, and stays up between calls. It is no sandbox.
// Calls do not start clean, and the tool reaches whatever the worker's user can.
package process

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/workdir"
)

// Config configures the tier. The zero value works.
type Config struct {
	// Dir holds the copies that plugins run from. Empty means toolhost/plugins in the user's cache folder.
	Dir string
	// Options returns the operator's choices for a tool. It is asked whenever a process starts, and
	// at each Refresh. A process whose settings have changed is replaced once it is idle.
	Options func(tool string) (Options, error)
	// Refresh is how often that is, and how often a process that died is replaced. Zero means 2 s.
	Refresh time.Duration
	// Startup bounds the start of a process. Zero means 30 s.
	Startup time.Duration
	// Linger is how long a process goes unused before it is ended, unless it is the tool's last. Zero means a minute.
	Linger time.Duration
	// Logger is told when processes end, and what they print between calls. Nil is quiet.
	Logger *slog.Logger
}

// Options are the operator's choices for one tool.
type Options struct {
	// Settings are handed to each process over its connection.
	Settings map[string]string
	// Secrets are cut from what the tool logs, and from its errors.
	Secrets []string
	// Processes is how many may run at once, each serving one call. Zero means 8. Only Load reads it.
	Processes int
}

// A Tier runs plugins.
type Tier struct{ config Config }

var _ tiers.Tier = (*Tier)(nil)

// New returns the tier. It starts and writes nothing until a tool is loaded.
func New(config Config) *Tier {
	if config.Options == nil {
		config.Options = func(string) (Options, error) { return Options{}, nil }
	}
	config.Refresh = cmp.Or(config.Refresh, 2*time.Second)
	config.Startup = cmp.Or(config.Startup, 30*time.Second)
	config.Linger = cmp.Or(config.Linger, time.Minute)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	return &Tier{config}
}

// Level is [manifests.Process].
func (*Tier) Level() manifests.Tier { return manifests.Process }

// Close has nothing to free.
func (*Tier) Close() error { return nil }

// Load copies the very bytes that were read and reviewed, and starts one process from them.
func (t *Tier) Load(ctx context.Context, tool *manifests.Tool) (tiers.Runner, error) {
	if tool.Run.Plugin == "" {
		return nil, tiers.Errorf(tiers.Denied, "tool %q is not a plugin, so it cannot run in the process tier", tool.Name)
	}
	if len(tool.Grants.Egress) > 0 {
		return nil, tiers.Errorf(tiers.Denied, "tool %q is a plugin, which reaches the network by itself, so grants.egress would hold it to nothing; remove that", tool.Name)
	}
	options, err := t.config.Options(tool.Name)
	if err != nil {
		return nil, notStarted(&tool.Manifest, err)
	}
	dir, err := t.newDir()
	if err != nil {
		return nil, notStarted(&tool.Manifest, fmt.Errorf("%w; name a folder that can be written with --state", err))
	}
	r := newRunner(t.config, &tool.Manifest, dir, cmp.Or(options.Processes, 8))
	if r.checksum, err = writeFolder(r.folder(), tool); err != nil {
		return nil, errors.Join(notStarted(&tool.Manifest, err), dir.Remove())
	}
	first, err := r.start(ctx)
	if err != nil {
		_ = dir.Remove() // or else the next Load does
		return nil, err
	}
	r.idle = append(r.idle, first)
	r.background.Go(r.tend)
	return r, nil
}

func (t *Tier) newDir() (*workdir.Dir, error) {
	if t.config.Dir != "" {
		return workdir.New(t.config.Dir)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	return workdir.New(filepath.Join(cache, "toolhost", "plugins"))
}

// writeFolder returns the checksum of the plugin, which is part of the digest that the lock pins.
func writeFolder(dir string, tool *manifests.Tool) (checksum []byte, _ error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	for _, file := range tool.Folder {
		if file.Path == tool.Run.Plugin {
			sum := sha256.Sum256(file.Data)
			checksum, file.Mode = sum[:], 0o700 // a zip file, or Windows, loses the bit
		}
		if err := errors.Join(root.MkdirAll(path.Dir(file.Path), 0o700), root.WriteFile(file.Path, file.Data, file.Mode&0o700)); err != nil {
			return nil, err
		}
	}
	return checksum, nil
}

// notStarted is the error of a tool that did not run, and that may once its database, say, is back.
func notStarted(m *manifests.Manifest, cause error) *tiers.Error {
	return tiers.Errorf(tiers.TierUnavailable, "the plugin of tool %q did not start: %v", m.Name, cause)
}
