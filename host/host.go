// Package host carries one call from its request to its result: it places the
// call in a tier, admits it, checks its input, runs it and checks its output.
// It is handed its tiers, and needs no NATS.
package host

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolhost/toolhost/host/egress"
	"github.com/toolhost/toolhost/internal/jsonfile"
	"github.com/toolhost/toolhost/internal/placement"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// DefaultMaxSize is the ceiling on a call's input, and on its output, in bytes.
const DefaultMaxSize = 8 << 20

// Config sets up a [Host]. Only Tiers is required.
type Config struct {
	// Tiers are the sandboxes to run tools in, at most one of each level.
	// They stay the caller's to close, after the Host.
	Tiers []tiers.Tier
	// TrustManifests takes the manifests' word, and counts first-party tools as
	// reviewed. It is for one's own folder.
	// Otherwise a tool is reviewed only if the lock file approves it as it is.
	TrustManifests bool
	// Lock names the file of approvals. Empty means the tools.lock of the folder that is loaded.
	Lock string
	// Policy names the operator's policy file, if there is one. New reads it, and
	// so does each [Host.Load]. The ceilings that it sets replace those below.
	Policy string
	// MinTier is the operator's floor: no tool is loaded or run below it.
	MinTier manifests.Tier
	// Network is how granted requests reach servers. The zero value is the machine's own.
	Network egress.Network

	// Capacity bounds the calls of each tier, so that a flood in one starves no other.
	Capacity Capacity
	// TierCapacity overrides the fields of Capacity that it sets, for one tier.
	TierCapacity map[manifests.Tier]Capacity

	// ToolMemory bounds the published tools that are loaded, in bytes. Zero means [DefaultToolMemory].
	ToolMemory int64

	// MaxInput and MaxOutput are ceilings in bytes. Zero means [DefaultMaxSize].
	MaxInput, MaxOutput int
	// MaxFiles bounds the bytes of a call's files, in and out alike. They do not count
	// against MaxInput or MaxOutput. Zero means 256 MiB.
	MaxFiles int64
	// MaxDepth is how deep JSON may nest. Zero means 256.
	MaxDepth int
	// MaxLog is how many bytes of a call's log are kept. Zero means [tiers.DefaultLogLimit].
	MaxLog int
	// Reader holds the ceilings on what a tool's folder may hold.
	Reader manifests.Reader

	// Observe, if set, sees every call as it ends, refused ones too. It runs on
	// the call's goroutine, and must not change or keep the request's input.
	Observe func(Request, Result, *tiers.Error)
	// Recorder, if set, keeps the audit trail. Package audit has one.
	Recorder Recorder
	// Logger gets loads, reloads and the host's own faults. Nil discards them.
	Logger *slog.Logger
}

// Capacity bounds one tier's calls. A call past it fails with [tiers.Busy].
type Capacity struct {
	// Running is how many calls run at once. Zero means 8 for each CPU.
	Running int
	// Queued is how many more may wait. Zero means 1024, and less means none.
	Queued int
	// QueuedBytes bounds the sum of their inputs. Zero means 64 MiB.
	QueuedBytes int64
	// Wait is how long one may wait. Zero means 10 seconds.
	Wait time.Duration
}

func (c Capacity) or(fallback Capacity) Capacity {
	return Capacity{
		Running:     cmp.Or(c.Running, fallback.Running),
		Queued:      cmp.Or(c.Queued, fallback.Queued),
		QueuedBytes: cmp.Or(c.QueuedBytes, fallback.QueuedBytes),
		Wait:        cmp.Or(c.Wait, fallback.Wait),
	}
}

// A Host serves a folder of tools. It is safe for concurrent use.
type Host struct {
	config  Config
	lanes   []*lane // weakest first
	catalog atomic.Pointer[catalog]
	rules   atomic.Pointer[rules]

	accounts  accounts
	residents residents
	broker    *egress.Broker

	loading  sync.Mutex     // held by Load, Close and an expiry
	expiry   *time.Timer    // guarded by loading
	retiring sync.WaitGroup // tools whose runners are not yet closed
}

// A lane is a tier and the gate to it.
type lane struct {
	tier  tiers.Tier
	level manifests.Tier
	gate  gate
	lobby lobby
}

// New returns a Host with no tools; [Host.Load] gives it some.
func New(config Config) (*Host, error) {
	if len(config.Tiers) == 0 {
		return nil, errors.New("host: Config.Tiers is empty")
	}
	if min(config.MaxInput, config.MaxOutput, config.MaxDepth, config.MaxLog) < 0 || min(config.MaxFiles, config.ToolMemory) < 0 {
		return nil, errors.New("host: a ceiling is negative")
	}
	operator, err := config.readPolicy()
	if err != nil {
		return nil, err
	}
	config.adoptCeilings(operator.Ceilings)
	config.MaxInput = cmp.Or(config.MaxInput, DefaultMaxSize)
	config.MaxFiles = cmp.Or(config.MaxFiles, jsonfile.DefaultCeiling)
	config.MaxOutput = cmp.Or(config.MaxOutput, DefaultMaxSize)
	config.ToolMemory = cmp.Or(config.ToolMemory, DefaultToolMemory)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	defaults := Capacity{Running: 8 * runtime.GOMAXPROCS(0), Queued: 1024, QueuedBytes: 64 << 20, Wait: 10 * time.Second}

	h := &Host{config: config, broker: egress.New(config.Network, config.Logger)}
	h.broker.SetPolicy(operator)
	for _, tier := range config.Tiers {
		level := tier.Level()
		if slices.ContainsFunc(h.lanes, func(l *lane) bool { return l.level == level }) {
			return nil, fmt.Errorf("host: Config.Tiers has two %s tiers", level)
		}
		capacity := config.TierCapacity[level].or(config.Capacity).or(defaults)
		if capacity.Running < 0 || capacity.QueuedBytes < 0 || capacity.Wait < 0 {
			return nil, fmt.Errorf("host: the %s tier's capacity is negative", level)
		}
		h.lanes = append(h.lanes, &lane{tier: tier, level: level, gate: gate{capacity: capacity}, lobby: lobby{loads: make(chan struct{}, loadsAtOnce)}})
	}
	slices.SortFunc(h.lanes, func(a, b *lane) int { return cmp.Compare(a.level, b.level) })
	h.catalog.Store(&catalog{})
	h.rules.Store(&rules{Rules: placement.Rules{Policy: operator, TrustManifests: config.TrustManifests}})
	return h, nil
}

// Close refuses new calls with [tiers.Busy], waits for those already running or
// queued, and frees every tool. To end those calls sooner, cancel their contexts.
func (h *Host) Close() error {
	h.loading.Lock()
	defer h.loading.Unlock()
	h.install(&catalog{closed: true})
	h.retiring.Wait()
	h.broker.Close()
	return nil
}
