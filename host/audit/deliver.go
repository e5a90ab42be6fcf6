package audit

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"
)

const (
	// storeTimeout is how long a new batch waits for the sink before it goes to the spool.
	storeTimeout = 2 * time.Second
	// catchUpTimeout is longer, as no record depends on it.
	catchUpTimeout = 10 * time.Second
	// The pause between tries of an absent sink doubles between these.
	minPause, maxPause = 100 * time.Millisecond, 2 * time.Second
)

// A Sink stores batches, which [Decode] reads. It is safe for concurrent use.
type Sink interface {
	// Prepare readies it, and returns the most bytes that it takes in one batch. Once it is ready, that is quick.
	Prepare(ctx context.Context) (limit int, err error)
	// Store returns once a batch is safe, and does not keep it. One that is sent again has the same id.
	Store(ctx context.Context, id string, batch []byte) error
}

// Start begins to deliver records to sink, with any that the spool holds.
func (t *Trail) Start(sink Sink) {
	t.sink = sink
	signal(t.behind)
	t.running.Go(t.deliver)
	t.running.Go(t.catchUp)
}

// Close saves the records that are left. It fails if some were lost, and the trail could not be told.
func (t *Trail) Close() error {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.close()
	t.running.Wait()
	if t.sink != nil && (t.spool.size.Load() > 0 || t.gap.records > 0) {
		last, cancel := context.WithTimeout(context.Background(), storeTimeout)
		defer cancel()
		_ = t.sendBacklog(last) // what is left stays for the next start
	}
	var err error
	if t.gap.records > 0 {
		if err = t.spool.write(t.packGap(t.gap)); err != nil {
			err = fmt.Errorf("%d audit records were lost, and the trail does not say so: %w", t.gap.records, err)
		}
	}
	if size := t.spool.size.Load(); size > 0 {
		t.config.Logger.Warn("audit records stay in the spool until a worker starts with it", "spool", t.spool.dir, "bytes", size)
	}
	return errors.Join(err, t.spool.close())
}

// deliver saves each batch in turn. While no call comes, it runs no timer.
func (t *Trail) deliver() {
	var packed []byte
	for last := false; !last; {
		select {
		case <-t.begun:
		case <-t.closing.Done():
		}
		if !t.config.Strict {
			select {
			case <-time.After(batchAge):
			case <-t.full:
			case <-t.closing.Done():
			}
		}
		last = t.closing.Err() != nil
		batches := t.take()
		// One allowance covers them all, so that a slow sink cannot keep records in memory for long.
		ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
		for _, b := range batches {
			packed = b.pack(packed)
			err := t.save(ctx, packed)
			if err == nil {
				t.saved.Add(b.span.records)
			}
			t.finish(b, err)
		}
		cancel()
		if cap(packed) > 2*batchSize {
			packed = nil
		}
	}
}

// save gives a batch to the sink or, failing that, to the spool.
func (t *Trail) save(ctx context.Context, packed []byte) error {
	if !t.away.Load() && (t.backlog.Load() <= spoolBacklog || t.spool.isFull()) {
		err := t.store(ctx, packed)
		if err == nil {
			return nil
		}
		t.noteAway(err)
	}
	defer signal(t.behind)
	if t.spool.isFull() {
		return errSpoolFull
	}
	return t.spool.write(packed)
}

func (t *Trail) store(ctx context.Context, packed []byte) error {
	limit, err := t.sink.Prepare(ctx)
	if err != nil {
		return err
	}
	parts := [][]byte{packed}
	if len(packed) > limit {
		if parts, err = split(packed, limit); err != nil {
			return err
		}
	}
	for _, part := range parts {
		digest := sha256.Sum256(part)
		if err := t.sink.Store(ctx, hex.EncodeToString(digest[:16]), part); err != nil {
			return err
		}
	}
	return nil
}

func (t *Trail) noteAway(cause error) {
	if !t.away.Swap(true) {
		t.config.Logger.Warn("the audit stream is not taking records", "error", cause, "spool", t.spool.dir)
	}
}

func (t *Trail) noteBack() {
	if t.away.Swap(false) {
		t.config.Logger.Info("the audit stream takes records again")
	}
}

// catchUp empties the spool whenever it holds anything, and so finds out when the sink is back.
func (t *Trail) catchUp() {
	for {
		select {
		case <-t.behind:
		case <-t.closing.Done():
			return
		}
		for pause := minPause; ; pause = min(2*pause, maxPause) {
			err := t.sendBacklog(t.closing)
			if err == nil || t.closing.Err() != nil {
				break
			}
			t.noteAway(err)
			select {
			case <-time.After(pause):
			case <-t.closing.Done():
				return
			}
		}
	}
}

// sendBacklog stores what the spool holds, and then the count of what was lost.
func (t *Trail) sendBacklog(ctx context.Context) error {
	send := func(packed []byte) error {
		ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
		defer cancel()
		err := t.store(ctx, packed)
		if err == nil {
			t.noteBack()
		}
		return err
	}
	preparing, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	if _, err := t.sink.Prepare(preparing); err != nil {
		return err
	}
	if err := t.spool.drain(send); err != nil {
		return err
	}

	t.mu.Lock()
	lost := t.gap
	t.mu.Unlock()
	if lost.records > 0 {
		if err := send(t.packGap(lost)); err != nil {
			return err
		}
		t.config.Logger.Error("the audit trail has a gap", "records", lost.records)
		t.mu.Lock()
		defer t.mu.Unlock()
		t.gap.records -= lost.records
	}
	t.noteBack()
	return nil
}

func (t *Trail) packGap(g gap) []byte {
	b := newBatch(t.config.Worker, nil)
	b.addGap(g)
	return b.pack(nil)
}
