package pool

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// The tests run on synctest's clock, on which these take no real time.
const (
	startTime   = 200 * time.Millisecond
	destroyTime = 100 * time.Millisecond
	linger      = 30 * time.Second
)

// A gauge is a count that remembers its peak.
type gauge struct {
	mu        sync.Mutex
	now, peak int
}

func (g *gauge) add(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now += n
	g.peak = max(g.peak, g.now)
}

func (g *gauge) count() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.now
}

type world struct {
	living, starting, destroying gauge
	starts                       atomic.Int64
	broken                       atomic.Bool
}

type fake struct {
	*world
	used, killed, dead atomic.Bool
}

func (f *fake) Alive() bool { return !f.dead.Load() }
func (f *fake) Kill()       { f.killed.Store(true) }
func (f *fake) Destroy() {
	f.destroying.add(1)
	time.Sleep(destroyTime)
	f.destroying.add(-1)
	f.living.add(-1)
}

var errBroken = errors.New("broken")

func (w *world) source(least int) Source[*fake] {
	return Source[*fake]{
		Memory: 1, Min: least,
		Start: func(context.Context) (*fake, error) {
			w.starts.Add(1)
			w.starting.add(1)
			defer w.starting.add(-1)
			w.living.add(1)
			time.Sleep(startTime)
			if w.broken.Load() {
				w.living.add(-1)
				return nil, errBroken
			}
			return &fake{world: w}, nil
		},
		Warm: func(context.Context, *fake) (bool, error) {
			return true, nil
		},
	}
}

// simulate runs a test, and checks that closing its lines leaves nothing and that no bound was ever passed.
func simulate(t *testing.T, config Config, test func(t *testing.T, w *world, open func(least int) *Line[*fake])) {
	synctest.Test(t, func(t *testing.T) {
		config.Workers, config.Refills, config.Linger = 4, 2, linger
		w, p := new(world), New[*fake](config)
		var lines []*Line[*fake]
		test(t, w, func(least int) *Line[*fake] {
			line, err := p.Open(t.Context(), w.source(least))
			if err != nil {
				t.Fatal(err)
			}
			lines = append(lines, line)
			return line
		})
		for _, line := range lines {
			line.Close()
		}
		if w.living.count() != 0 || int64(w.living.peak) > config.Memory || w.starting.peak > config.Workers || w.destroying.peak > config.Workers {
			t.Errorf("%d are left; at the most %d lived, %d were starting and %d being destroyed", w.living.count(), w.living.peak, w.starting.peak, w.destroying.peak)
		}
	})
}

// call uses a sandbox for a time, and returns how long it waited for it.
func call(t *testing.T, l *Line[*fake], lasts time.Duration) time.Duration {
	start := time.Now()
	f, release, err := l.Take(t.Context())
	waited := time.Since(start)
	if err != nil {
		t.Error(err)
		return waited
	}
	if f.used.Swap(true) || f.killed.Load() || f.dead.Load() {
		t.Error("a call got a sandbox that was used, killed or dead")
	}
	time.Sleep(lasts)
	release()
	if time.Since(start) != waited+lasts {
		t.Error("the call waited for teardown")
	}
	return waited
}

func burst(t *testing.T, l *Line[*fake], calls int) {
	var group sync.WaitGroup
	for range calls {
		group.Go(func() { call(t, l, 10*time.Millisecond) })
	}
	group.Wait()
}

func TestSizeFollowsDemand(t *testing.T) {
	simulate(t, Config{Max: 6, Memory: 100}, func(t *testing.T, w *world, open func(int) *Line[*fake]) {
		l := open(2)
		after := func(d time.Duration, want int) {
			t.Helper()
			if time.Sleep(d); l.Ready() != want {
				t.Errorf("%d are ready, want %d", l.Ready(), want)
			}
		}
		after(time.Second, 2)
		if waited := call(t, l, time.Millisecond); waited != 0 {
			t.Errorf("a warm call waited %s", waited)
		}
		after(time.Second, 2)
		burst(t, l, 200)
		after(5*time.Second, 6)
		after(6*linger, 2)
		starts := w.starts.Load()
		after(time.Hour, 2)
		if w.starts.Load() != starts || l.shrink != nil {
			t.Error("an idle pool is still at work")
		}
	})
}

func TestWithoutAPoolOnlyCallsStartSandboxes(t *testing.T) {
	simulate(t, Config{Memory: 100}, func(t *testing.T, w *world, open func(int) *Line[*fake]) {
		l := open(0)
		if first, second := call(t, l, 0), call(t, l, 0); first != 0 || second != startTime {
			t.Errorf("the calls waited %s and %s", first, second)
		}
		if time.Sleep(time.Minute); w.starts.Load() != 2 || w.living.count() != 0 {
			t.Errorf("%d were started, and %d live", w.starts.Load(), w.living.count())
		}
	})
}

func TestCallsComeFirstWithinTheBudget(t *testing.T) {
	simulate(t, Config{Max: 3, Memory: 3}, func(t *testing.T, _ *world, open func(int) *Line[*fake]) {
		hoarder := open(3)
		time.Sleep(time.Second)
		other := open(0)
		var group sync.WaitGroup
		group.Go(func() { burst(t, other, 20) })
		group.Go(func() { burst(t, hoarder, 20) })
		group.Wait()
	})
}

func TestGivingUpLosesNothing(t *testing.T) {
	simulate(t, Config{Max: 2, Memory: 1}, func(t *testing.T, _ *world, open func(int) *Line[*fake]) {
		l := open(0)
		for patience := time.Duration(0); patience < 500*time.Millisecond; patience += 50 * time.Millisecond {
			call(t, l, 0)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			if _, release, err := l.Take(ctx); err == nil {
				release()
			} else if !errors.Is(err, context.DeadlineExceeded) {
				t.Error(err)
			}
			cancel()
		}
	})
}

func TestFailedStartsAreReportedAndBackOff(t *testing.T) {
	simulate(t, Config{Max: 1, Memory: 10}, func(t *testing.T, w *world, open func(int) *Line[*fake]) {
		l := open(1)
		w.broken.Store(true)
		call(t, l, 0)
		if _, _, err := l.Take(t.Context()); !errors.Is(err, errBroken) {
			t.Errorf("got %v", err)
		}
		if time.Sleep(5 * time.Minute); w.starts.Load() > 25 {
			t.Errorf("%d starts were tried", w.starts.Load())
		}
		w.broken.Store(false)
		if time.Sleep(time.Minute); l.Ready() != 1 {
			t.Error("the pool did not recover")
		}
	})
}

func TestDeadSandboxIsReplaced(t *testing.T) {
	simulate(t, Config{Max: 1, Memory: 10}, func(t *testing.T, _ *world, open func(int) *Line[*fake]) {
		l := open(1)
		time.Sleep(time.Second)
		l.pool.change(func() { l.ready[0].dead.Store(true) })
		l.Check()
		if time.Sleep(time.Second); call(t, l, 0) != 0 {
			t.Error("the call had to wait")
		}
	})
}
