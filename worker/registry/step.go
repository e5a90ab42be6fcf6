package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

const (
	firstRetry = 2 * time.Second
	lastRetry  = 10 * time.Minute
)

// A slot is one name: what the registry wants served, and what is.
type slot struct {
	name     string
	mark     mark
	disabled bool
	// wanted is nil if the record cannot be read.
	wanted, serving *release
	attempt         *attempt
	// problem is why wanted could not be loaded, and note why this worker has no tier for it.
	problem, note string
	retryAt       time.Time
	patience      time.Duration
}

// A release is a version as a worker holds it.
type release struct {
	host.Release
	label, approval string
	// entry is its folder in the cache, and revocation the key that would revoke it.
	entry, revocation string
}

// An attempt warms a release while the last one goes on serving.
type attempt struct {
	slot    *slot
	release *release
	staged  host.Staged
	cancel  context.CancelFunc
	err     error
}

// A step is one turn of a follower's loop. Nothing in it waits for a load, so
// no tool can delay another's withdrawal. The host sees it as one swap.
type step struct {
	*Follower
	ctx context.Context

	seen    *uint64
	touched []*slot
	serve   []host.Staged
	refuse  map[string]*tiers.Error
}

func (s *step) apply(u update) {
	changed, present := map[string]*slot{}, map[string]bool{}
	s.seen = new(uint64(0))
	for _, entry := range u.entries {
		*s.seen = entry.Revision()
		if rest, ok := strings.CutPrefix(entry.Key(), revokedKeys); ok && !s.revoked[entry.Key()] {
			s.revoked[entry.Key()] = true
			if name, _, _ := strings.Cut(rest, "."); s.slots[name] != nil {
				changed[name] = s.slots[name]
			}
		}
		name, ok := strings.CutPrefix(entry.Key(), headKeys)
		switch {
		case !ok || !manifests.ValidName(name):
		case entry.Operation() != jetstream.KeyValuePut:
			delete(changed, name)
			s.remove(name)
		default:
			if present[name] = true; s.slots[name] == nil {
				s.slots[name] = &slot{name: name}
			}
			if t := s.slots[name]; t.mark != markOf(entry) {
				t.mark, changed[name] = markOf(entry), t
				s.readHead(t, entry.Value())
			}
		}
	}
	for name := range s.slots {
		if u.whole && !present[name] {
			delete(changed, name)
			s.remove(name)
		}
	}
	eager := len(changed)+s.attempts <= maxEager
	for _, t := range changed {
		s.reconcile(t, eager)
	}
}

func (s *step) readHead(t *slot, record []byte) {
	var h head
	failed := t.problem != ""
	r, err := s.parse(t.name, record, &h)
	t.disabled, t.problem, t.patience = h.Disabled, "", 0
	switch {
	case err != nil:
		t.wanted = nil
		s.fail(t, fmt.Errorf("its record in the registry cannot be read: %w", err))
	case failed || t.wanted == nil || t.wanted.ID != r.ID || t.wanted.approval != r.approval:
		t.wanted = r
	}
}

func (f *Follower) parse(name string, record []byte, h *head) (*release, error) {
	err := json.Unmarshal(record, h)
	if h.Format > format {
		return nil, newerFormat(h.Format)
	} else if err != nil {
		return nil, err
	}
	pin, approval, err := h.Current.decode(name)
	if err != nil {
		return nil, err
	}
	parts := h.Current.Parts
	r := &release{label: h.Current.Label, approval: h.Current.Approval, entry: entryName(parts), revocation: revokedKey(pin)}
	r.Release = host.Release{
		ID: r.revocation + " " + r.entry, Pin: *pin, Approval: approval,
		Fetch: func(ctx context.Context) (*manifests.Tool, error) { return f.cache.fetch(ctx, pin, parts) },
	}
	return r, nil
}

// reconcile moves a name towards what is wanted. Unless eager, a tool that replaces none is left to load at its first call.
func (s *step) reconcile(t *slot, eager bool) {
	s.touched = append(s.touched, t)
	if t.attempt != nil && t.attempt.release != t.wanted {
		t.abandon()
	}
	switch {
	case t.disabled:
		t.abandon()
		s.withdraw(t, tiers.Errorf(tiers.Denied, "tool %q is disabled; its operator can bring it back with toolhost enable", t.name))
		return
	case t.wanted != nil && s.revoked[t.wanted.revocation]:
		t.abandon()
		s.withdraw(t, revoked(t.wanted))
		return
	case t.serving != nil && s.revoked[t.serving.revocation]:
		s.withdraw(t, revoked(t.serving))
	}
	if t.wanted != nil && (t.wanted == t.serving || t.attempt != nil) {
		return
	}
	var staged host.Staged
	err := errors.New(t.problem)
	if t.wanted != nil {
		if staged, err = s.host.Stage(&t.wanted.Release); err != nil {
			s.fail(t, err)
		}
	}
	switch {
	case err != nil && t.serving == nil:
		s.withdraw(t, tiers.Errorf(tiers.Internal, "tool %q is broken, and must be published again: %v", t.name, err))
	case err != nil:
	case t.serving == nil && !eager:
		s.adopt(t, staged, slog.LevelDebug)
	case t.serving != nil && t.serving.revocation == t.wanted.revocation && t.serving.approval != t.wanted.approval && s.host.Narrows(staged):
		s.adopt(t, staged, slog.LevelInfo) // an approval that is gone must not outlast a load
	default:
		s.warm(t, staged)
	}
}

func revoked(r *release) *tiers.Error {
	return tiers.Errorf(tiers.Denied, "version %s of %q was revoked; its operator must roll back, or publish another", r.label, r.Pin.Name)
}

func (t *slot) abandon() {
	if t.attempt != nil {
		t.attempt.cancel()
		t.attempt = nil
	}
}

func (s *step) warm(t *slot, staged host.Staged) {
	f, life := s.Follower, s.ctx
	ctx, cancel := context.WithCancel(life)
	a := &attempt{slot: t, release: t.wanted, staged: staged, cancel: cancel}
	t.attempt = a
	f.attempts++
	f.running.Go(func() {
		defer cancel()
		select {
		case f.warming <- struct{}{}:
			a.err = f.host.Warm(ctx, staged)
			<-f.warming
		case <-ctx.Done():
		}
		select {
		case f.warmed <- a:
		case <-life.Done():
			staged.Discard()
		}
	})
}

func (s *step) conclude(a *attempt) {
	s.attempts--
	t := a.slot
	if t.attempt != a || s.ctx.Err() != nil {
		a.staged.Discard()
		return
	}
	t.attempt, s.touched = nil, append(s.touched, t)
	switch {
	case a.err == nil:
		s.adopt(t, a.staged, slog.LevelInfo)
	case errors.Is(a.err, tiers.TierUnavailable), errors.Is(a.err, tiers.Denied):
		// The old version must not go on in a tier that the new one may not use.
		s.adopt(t, a.staged, slog.LevelInfo)
		t.note = tiers.AsError(a.err).Message
		s.logger.Warn("tool cannot run here", "tool", t.name, "reason", t.note)
	case t.serving == nil:
		s.adopt(t, a.staged, slog.LevelDebug) // its calls say what is wrong, and try again
		s.fail(t, a.err)
	default:
		a.staged.Discard()
		s.fail(t, a.err)
	}
}

// retry tries again the versions that could not replace an older one, ever less often.
func (s *step) retry() {
	for _, t := range s.slots {
		if t.problem != "" && t.serving != nil && t.wanted != nil && t.wanted != t.serving && t.attempt == nil && time.Now().After(t.retryAt) {
			s.reconcile(t, true)
		}
	}
}

func (s *step) fail(t *slot, err error) {
	t.problem, t.patience = tiers.AsError(err).Message, min(max(firstRetry, 2*t.patience), lastRetry)
	t.retryAt = time.Now().Add(t.patience)
	if t.serving != nil && t.serving != t.wanted {
		s.logger.Error("a published tool cannot be loaded; serving the last good version", "tool", t.name, "version", t.serving.label, "error", t.problem)
	} else {
		s.logger.Error("a published tool cannot be loaded", "tool", t.name, "error", t.problem)
	}
}

func (s *step) adopt(t *slot, staged host.Staged, level slog.Level) {
	t.serving, t.problem, t.note, s.serve = t.wanted, "", "", append(s.serve, staged)
	s.logger.Log(s.ctx, level, "published", "tool", t.name, "version", t.serving.label, "digest", t.serving.Pin.Code)
}

// withdraw stops serving a name. With no refusal, the name is unknown.
func (s *step) withdraw(t *slot, refusal *tiers.Error) {
	if s.refuse == nil {
		s.refuse = map[string]*tiers.Error{}
	}
	if t.serving != nil {
		s.logger.Info("withdrawn", "tool", t.name, "version", t.serving.label)
	}
	if t.serving, t.note, s.refuse[t.name] = nil, "", refusal; refusal == nil || refusal.Code == tiers.Denied {
		t.problem = ""
	}
}

func (s *step) remove(name string) {
	if t := s.slots[name]; t != nil {
		t.abandon()
		s.withdraw(t, nil)
		s.touched = append(s.touched, t)
		delete(s.slots, name)
	}
}

// commit tells publishers of a step only once calls see it.
func (s *step) commit() {
	if len(s.serve)+len(s.refuse) > 0 {
		s.host.Swap(s.serve, s.refuse)
	}
	s.standing.update(s.seen, s.touched)
}
