// Package sandbox is a tier made of single-use sandboxes, whatever kind its
// [Driver] makes. It keeps a warm pool of them, speaks to the agent in each, and
// carries files in and out. It believes nothing an agent says: deadlines and
// sizes are enforced here, and memory, CPU and processes by the driver.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"time"

	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/pool"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

// Config is what an operator can choose, for any driver. The zero value works.
type Config struct {
	// InstallDir is where `toolhost setup` put the images. Empty means its default.
	InstallDir string
	// Mounts maps the names under a manifest's grants.mounts to folders of the host.
	Mounts map[string]string
	// MaxFileBytes bounds the files that go into a call, and those that come out. Zero means 256 MiB.
	MaxFileBytes int64
	Pool         PoolConfig
	// Logger is told why sandboxes failed. Nil is quiet.
	Logger *slog.Logger
}

// PoolConfig sizes the warm pool. With the zero value no sandbox is started
// ahead of a call, beyond the one with which Load tries a tool.
type PoolConfig struct {
	// Min and Max bound how many sandboxes are kept ready for each tool. The number
	// grows by one whenever a call has to wait, and shrinks while they go unused.
	// A tool with a tight budget.latency has at least one, unless Max is zero.
	Min, Max int
	// Memory is the most that all sandboxes may take together, each counted at its
	// limit. Calls come first, and wait when there is no room. Zero means the driver's default.
	Memory int64
	// Startup is how long a tool may work before it reads its input, while no call is waiting. Zero means 10 s.
	Startup time.Duration
	// Linger is how long sandboxes go unused before the pool shrinks. Zero means 30 s.
	Linger time.Duration
}

// A Tier runs each call in a sandbox of its own.
type Tier struct {
	driver    Driver
	config    Config
	workDir   string
	pool      *pool.Pool[*session]
	compiling chan struct{}
}

var _ tiers.Tier = (*Tier)(nil)

// New returns a tier that owns the driver. Tools' folders are copied beneath
// workDir, which the driver should clear if the process is killed.
// Config.Pool.Memory must be set.
func New(driver Driver, workDir string, config Config) (*Tier, error) {
	p := &config.Pool
	if p.Min < 0 || p.Max < p.Min || p.Memory <= 0 {
		return nil, fmt.Errorf("a pool of %d to %d sandboxes in %s makes no sense; it needs 0 <= min <= max, and some memory", p.Min, p.Max, units.Size(p.Memory))
	}
	p.Startup = cmp.Or(p.Startup, 10*time.Second)
	config.MaxFileBytes = cmp.Or(config.MaxFileBytes, 256<<20)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	cores := runtime.GOMAXPROCS(0)
	return &Tier{
		driver:    driver,
		config:    config,
		workDir:   workDir,
		compiling: make(chan struct{}, 1),
		pool: pool.New[*session](pool.Config{
			Max:     p.Max,
			Memory:  p.Memory,
			Workers: 2 * cores, // starts and teardowns mostly wait on the kernel
			Refills: max(2, cores/2),
			Linger:  cmp.Or(p.Linger, 30*time.Second),
		}),
	}, nil
}

// Level is the driver's level.
func (t *Tier) Level() manifests.Tier { return t.driver.Level() }

// Emulated implements [tiers.Emulator].
func (t *Tier) Emulated() bool { return t.driver.Emulated() }

// Load readies a tool, and tries it in one sandbox so that a missing program or a bad module is known now.
func (t *Tier) Load(ctx context.Context, tool *manifests.Tool) (tiers.Runner, error) {
	if tool.Run.Wasm == "" && len(tool.Run.Command) == 0 {
		return nil, tiers.Errorf(tiers.Denied, "tool %q is neither a Wasm module nor a command, so it cannot run in a sandbox", tool.Name)
	}
	image, agent, err := t.image(ctx, tool)
	if err != nil {
		return nil, unavailable(ctx, tool, err)
	}
	return t.load(ctx, tool, image, agent)
}

// unavailable is the error of a tool that another worker, or this one once it is mended, may be able to run.
func unavailable(ctx context.Context, tool *manifests.Tool, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return tiers.Errorf(tiers.TierUnavailable, "tool %q cannot have a sandbox: %v", tool.Name, cause)
}

func (t *Tier) load(ctx context.Context, tool *manifests.Tool, image images.Image, agent string) (_ *runner, err error) {
	r := newRunner(t, &tool.Manifest, image.Env)
	r.root = image.Root
	defer func() {
		if err != nil {
			err = errors.Join(err, r.Close())
		}
	}()
	if r.folder, err = copyFolder(t.workDir, tool); err != nil {
		return nil, fmt.Errorf("copying the folder of tool %q: %w", tool.Name, err)
	}
	spec, err := t.spec(tool, image.Root, agent, r.folder)
	if err != nil {
		return nil, err
	}
	if tool.Run.Wasm != "" {
		if r.code, err = t.compiled(ctx, tool, spec); err != nil {
			return nil, err
		}
		spec.Folders = append(spec.Folders, Folder{Source: r.code.Path(), Target: wire.CacheDir})
	}
	if r.template, err = t.driver.Prepare(ctx, spec); err != nil {
		return nil, err
	}
	memory := r.template.Memory()
	if memory > t.config.Pool.Memory {
		return nil, tiers.Errorf(tiers.TierUnavailable,
			"a sandbox for tool %q can take %d MiB, and this worker has %d MiB for all of them; lower limits.memory or limits.scratch, or give the worker more",
			tool.Name, memory>>20, t.config.Pool.Memory>>20)
	}
	least := t.config.Pool.Min
	if tool.Budget.NeedsWarmPool(t.Level()) {
		least = min(max(least, 1), t.config.Pool.Max)
	}
	line, err := t.pool.Open(ctx, pool.Source[*session]{Memory: memory, Min: least, Start: r.start, Warm: r.warm})
	if err != nil {
		return nil, err
	}
	r.line.Store(line)
	return r, nil
}

// Close frees the driver.
func (t *Tier) Close() error { return t.driver.Close() }
