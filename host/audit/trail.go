package audit

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/tiers"
)

// The defaults of a [Config].
const (
	DefaultMaxData   = 64 << 10
	DefaultSpoolSize = 256 << 20
)

const (
	// A batch leaves when its first record is this old, or when it is this large.
	batchAge  = 100 * time.Millisecond
	batchSize = 256 << 10

	// As more bytes wait in memory, batches go to the spool, then records keep only digests, and at last they are lost.
	spoolBacklog  = 8 << 20
	digestBacklog = 16 << 20
	maxBacklog    = 32 << 20

	largestData = 8 << 20
)

// Config sets up a [Trail].
type Config struct {
	// Worker names this process in its records.
	Worker string
	// Strict holds back each reply until the sink or the spool has its record, and runs no call while neither can.
	Strict bool
	// MaxData is the most bytes of an input or a result that a record holds. Zero means [DefaultMaxData].
	MaxData int

	// Spool is the folder in which batches wait while the sink is away. Processes can share it,
	// and each takes up what an earlier one left. Empty means none.
	Spool string
	// SpoolSize is the size at which the spool is full. Zero means [DefaultSpoolSize].
	SpoolSize int64
	// Destination tells apart the sinks of those who share a spool. Empty takes up what was left for any.
	Destination string

	// Logger hears when the sink goes away and when records are lost. Nil discards that.
	Logger *slog.Logger
}

// A Trail is a [host.Recorder]. Unless it is strict, a call pays only for copying its record into memory.
type Trail struct {
	config Config
	spool  *spool
	sink   Sink // set by Start

	mu      sync.Mutex
	filling *batch
	sealed  []*batch
	buffers [][]byte
	gap     gap // lost, and not yet reported in the trail
	closed  bool

	backlog       atomic.Int64 // bytes of the batches that are sealed and not yet saved
	saved, lost   atomic.Uint64
	away, unsaved atomic.Bool // the sink's last answer was no; the last batch could go nowhere

	begun, full, behind chan struct{}
	closing             context.Context
	close               context.CancelFunc
	running             sync.WaitGroup
}

var _ host.Recorder = (*Trail)(nil)

// Open returns a Trail that needs [Trail.Start] before any call.
func Open(config Config) (*Trail, error) {
	if config.MaxData < 0 || config.MaxData > largestData {
		return nil, fmt.Errorf("an audit record can hold at most %s of an input or a result", units.Size(largestData))
	}
	config.MaxData = cmp.Or(config.MaxData, DefaultMaxData)
	config.SpoolSize = cmp.Or(config.SpoolSize, DefaultSpoolSize)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	spool, err := openSpool(config)
	if err != nil {
		return nil, fmt.Errorf("the audit spool: %w", err)
	}
	t := &Trail{config: config, spool: spool, begun: make(chan struct{}, 1), full: make(chan struct{}, 1), behind: make(chan struct{}, 1)}
	t.closing, t.close = context.WithCancel(context.Background())
	return t, nil
}

var (
	errNotReady = tiers.Errorf(tiers.Busy,
		"this worker cannot store audit records now, and runs no call without one; the tool did not run, so try again shortly")
	errUnrecorded = tiers.Errorf(tiers.OutcomeUnknown,
		"the tool ran, but its audit record could not be stored, so its outcome is withheld")
)

// Ready implements [host.Recorder].
func (t *Trail) Ready() *tiers.Error {
	if t.config.Strict && t.away.Load() && (t.unsaved.Load() || t.spool.isFull()) {
		return errNotReady
	}
	return nil
}

// Record implements [host.Recorder].
func (t *Trail) Record(req host.Request, result host.Result, failure *tiers.Error) *tiers.Error {
	var e entry
	e.describe(&req, &result, failure, t.config.MaxData)
	backlog := t.backlog.Load()
	if backlog > digestBacklog {
		e.omit(forBacklog)
	}
	b := t.add(&e, backlog)
	// Under overload, waiting to say busy would only add to it.
	if !t.config.Strict || e.code == tiers.Busy && e.tier == 0 {
		return nil
	}
	if b != nil {
		<-b.done
	}
	if (b == nil || !b.saved) && e.tier != 0 {
		return errUnrecorded
	}
	return nil
}

// add returns the batch that took the entry, or nil.
func (t *Trail) add(e *entry, backlog int64) *batch {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed || backlog > maxBacklog {
		t.loseLocked(gap{1, e.start, e.start}, "they come faster than they can be saved")
		return nil
	}
	if t.filling == nil {
		var buffer []byte
		if n := len(t.buffers) - 1; n >= 0 {
			buffer, t.buffers = t.buffers[n], t.buffers[:n]
		}
		t.filling = newBatch(t.config.Worker, buffer)
		t.filling.done = make(chan struct{})
		signal(t.begun)
	}
	b := t.filling
	if b.add(e); len(b.raw) >= batchSize {
		t.sealLocked()
		signal(t.full)
	}
	return b
}

func (t *Trail) sealLocked() {
	if b := t.filling; b != nil {
		t.backlog.Add(int64(len(b.raw)))
		t.sealed, t.filling = append(t.sealed, b), nil
	}
}

// take returns every batch there is.
func (t *Trail) take() (batches []*batch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sealLocked()
	batches, t.sealed = t.sealed, nil
	return batches
}

// finish releases those who wait for a batch, and its memory.
func (t *Trail) finish(b *batch, err error) {
	t.unsaved.Store(err != nil)
	t.backlog.Add(-int64(len(b.raw)))
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		t.loseLocked(b.span, err.Error())
	}
	if len(t.buffers) < 2 && cap(b.raw) <= 2*batchSize {
		t.buffers = append(t.buffers, b.raw)
	}
	b.saved = err == nil
	close(b.done)
}

func (t *Trail) loseLocked(g gap, why string) {
	if t.gap.records == 0 {
		t.config.Logger.Error("audit records are being lost", "reason", why)
	}
	t.gap.merge(g)
	t.lost.Add(g.records)
	signal(t.behind)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Stats are a trail's figures.
type Stats struct {
	// Saved counts the records that the sink or the spool took, and Lost those that neither did.
	Saved, Lost uint64
	// Spooled is the bytes in the spool, and SpoolSize how many fill it.
	Spooled, SpoolSize int64
	// Away means that the sink is not taking batches.
	Away bool
}

// Stats returns the figures since Open.
func (t *Trail) Stats() Stats {
	return Stats{Saved: t.saved.Load(), Lost: t.lost.Load(), Spooled: t.spool.size.Load(), SpoolSize: t.spool.limit, Away: t.away.Load()}
}
