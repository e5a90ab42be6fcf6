package worker

import (
	"context"
	"slices"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

const (
	// surveyLasts is how long one survey serves every call with its question, so that a flood asks no more often than a trickle.
	surveyLasts = 50 * time.Millisecond
	// answerWithin is how long a call that cannot run here waits for a worker that is slow to answer.
	answerWithin = 2 * time.Second
	// maxTopics bounds what callers can make a worker remember, and ask, by inventing names.
	maxTopics = 4096
)

// A question asks every worker what it could do with a call.
type question struct {
	Tool    string         `json:"tool"`
	Version string         `json:"version"`
	MinTier manifests.Tier `json:"min_tier"`
}

// A topic is a question that is being asked. Its fields, and a survey's, are guarded by peers.mu.
type topic struct {
	latest *survey
	used   time.Time
	// turn lets one queued call at a time look for room, in order of arrival.
	turn chan struct{}
}

// A survey is one asking of a question, and the answers so far.
type survey struct {
	question question
	began    time.Time
	// echoed means that the question has come back, after every note that the server had before it.
	echoed  bool
	answers map[string]note
	changed chan struct{}
}

// A bid is a worker's offer, taken up for one call.
type bid struct {
	worker string
	offer  *host.Offer
}

func (s *survey) record(n note, self string) {
	if n.From == self {
		s.echoed = true
	} else {
		s.answers[n.From] = n
	}
	close(s.changed)
	s.changed = make(chan struct{})
}

// topicOf needs mu. It returns nil for a question that is not worth asking, or if the worker cannot ask.
func (p *peers) topicOf(q question) *topic {
	t := p.topics[q]
	if t == nil {
		if p.met.IsZero() || len(p.topics) >= maxTopics || !manifests.ValidName(q.Tool) || len(q.Version) > 65 {
			return nil
		}
		t = &topic{turn: make(chan struct{}, 1)}
		p.topics[q] = t
	}
	t.used = time.Now()
	return t
}

// ask returns a fresh survey, or nil.
func (p *peers) ask(q question) *survey {
	p.mu.Lock()
	t := p.topicOf(q)
	if t == nil {
		p.mu.Unlock()
		return nil
	}
	if s := t.latest; s != nil && time.Since(s.began) < surveyLasts {
		p.mu.Unlock()
		return s
	}
	s := &survey{question: q, began: time.Now(), answers: map[string]note{}, changed: make(chan struct{})}
	p.asked++
	number := p.asked
	t.latest, p.surveys[number] = s, s
	p.mu.Unlock()
	p.send("all", note{Survey: number, Question: &q})
	return s
}

// choose returns a worker that has not been tried: the first with room or, unless
// it must have room, any that can serve the call once all have answered.
func (p *peers) choose(ctx context.Context, s *survey, tried []string, needRoom bool) (bid, bool) {
	giveUp := s.began.Add(answerWithin)
	for {
		p.mu.Lock()
		until, changed := giveUp, s.changed
		if s.echoed && p.silent(s) == 0 {
			until = earlier(giveUp, p.met)
		}
		last := !time.Now().Before(until)
		best := p.best(s, tried)
		found := best.offer != nil && (best.offer.Free > 0 || last && !needRoom)
		if found {
			best.offer.Free-- // or every call that shares the survey would go for the same slot
		}
		p.mu.Unlock()
		if found || last {
			return best, found
		}
		select {
		case <-changed:
		case <-time.After(time.Until(until)):
		case <-ctx.Done():
			return bid{}, false
		}
	}
}

// best needs mu. It prefers room, then a tool that is loaded, then the most room.
func (p *peers) best(s *survey, tried []string) (best bid) {
	score := func(o *host.Offer) int64 {
		points := min(o.Free, 1<<20)
		if o.Loaded {
			points += 1 << 30
		}
		if o.Free > 0 {
			points += 1 << 40
		}
		return points
	}
	for id, n := range s.answers {
		if _, here := p.known[id]; here && n.Offer != nil && !slices.Contains(tried, id) && (best.offer == nil || score(n.Offer) > score(best.offer)) {
			best = bid{id, n.Offer}
		}
	}
	return best
}

// giveBack frees the slot that a call took of an offer.
func (p *peers) giveBack(b bid) {
	p.mu.Lock()
	defer p.mu.Unlock()
	b.offer.Free++
}

// silent needs mu. It counts the workers that have yet to answer.
func (p *peers) silent(s *survey) (count int) {
	for id := range p.known {
		if _, answered := s.answers[id]; !answered {
			count++
		}
	}
	return count
}

// findRoom is a queued call's [host.Request.Divert]. It returns the id of a worker with room, or "" once ctx ends.
func (p *peers) findRoom(ctx context.Context, tool, version string, minTier manifests.Tier) string {
	q := question{tool, version, minTier}
	p.mu.Lock()
	t := p.topicOf(q)
	p.mu.Unlock()
	if t == nil {
		return ""
	}
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return ""
	}
	for ctx.Err() == nil {
		round, cancel := context.WithTimeout(ctx, surveyLasts)
		if b, found := p.withRoom(round, q); found {
			cancel()
			return b.worker
		}
		<-round.Done()
		cancel()
	}
	return ""
}

func (p *peers) withRoom(ctx context.Context, q question) (bid, bool) {
	if p.alone() {
		return bid{}, false
	}
	s := p.ask(q)
	if s == nil {
		return bid{}, false
	}
	// The answers may take longer than a round, and must not be lost to the next survey.
	patient, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*surveyLasts)
	defer cancel()
	return p.choose(patient, s, nil, true)
}

// verdict says why no worker took a call. Cause is the best reason so far.
func (p *peers) verdict(s *survey, cause *tiers.Error) *tiers.Error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, n := range s.answers {
		cause = moreTelling(cause, n.Refusal)
	}
	switch silent := p.silent(s); {
	case cause.Code == tiers.Busy:
		return cause
	case silent > 0:
		return &tiers.Error{Code: cause.Code, Message: cause.Message + "; some workers did not answer in time, and one of them may serve it", Retryable: true}
	case len(s.answers) > 0 && cause.Code == tiers.TierUnavailable:
		return &tiers.Error{Code: cause.Code, Message: cause.Message + "; no other worker can serve it either", Retryable: cause.Retryable}
	default:
		return cause
	}
}

// moreTelling picks the refusal of the worker that came closer to serving a call. The second may be nil.
func moreTelling(a, b *tiers.Error) *tiers.Error {
	closeness := []tiers.Code{tiers.UnknownTool, tiers.TierUnavailable, tiers.Denied, tiers.Internal, tiers.Busy}
	if b != nil && slices.Index(closeness, b.Code) > slices.Index(closeness, a.Code) {
		return b
	}
	return a
}
