package worker

import (
	"context"
	"encoding/json"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/tiers"
)

const (
	beatEvery = time.Second
	// forgetAfter is how long a silent worker is still expected to answer.
	forgetAfter = 5 * beatEvery
	// meetWithin is how long a new worker takes to hear of the others.
	meetWithin = 500 * time.Millisecond
)

// peers is what a worker knows of the others. It decides nothing: knowing who
// is there only tells a survey when it has heard from everyone.
type peers struct {
	*Worker
	// root starts the subjects between workers.
	root          string
	subscriptions []*nats.Subscription
	stopBeating   context.CancelFunc
	// joined is closed once the worker has heard itself, and so may use these subjects.
	joined chan struct{}

	mu      sync.Mutex
	known   map[string]peer // by id
	met     time.Time       // when it can count on knowing the others
	leaving bool
	topics  map[question]*topic
	surveys map[uint64]*survey
	asked   uint64
}

type peer struct {
	heard time.Time
	tools uint64
}

// A note goes from one worker to all of them, or to one that asked. Each shows that its sender is alive.
type note struct {
	From string `json:"from"`
	// Tools is the sender's [host.Host.Fingerprint].
	Tools   uint64 `json:"tools"`
	Leaving bool   `json:"leaving,omitempty"`

	// Survey numbers a Question, and its answer, which has an Offer or a Refusal.
	Survey   uint64       `json:"survey,omitempty"`
	Question *question    `json:"question,omitempty"`
	Offer    *host.Offer  `json:"offer,omitempty"`
	Refusal  *tiers.Error `json:"refusal,omitempty"`
}

func newPeers(w *Worker) *peers {
	return &peers{
		Worker: w, root: w.prefix + ".peer.v1.", joined: make(chan struct{}), stopBeating: func() {},
		known: map[string]peer{}, topics: map[question]*topic{}, surveys: map[uint64]*survey{},
	}
}

// join makes the worker known. Its own endpoints must be listening.
func (p *peers) join() error {
	for _, to := range []string{"all", p.id} {
		s, err := p.conn.Subscribe(p.root+"note."+to, func(msg *nats.Msg) {
			var n note
			if json.Unmarshal(msg.Data, &n) == nil && wire.IsToken(n.From) {
				p.hear(n)
			}
		})
		if err != nil {
			return err
		}
		p.subscriptions = append(p.subscriptions, s)
	}
	p.send("all", note{})
	select {
	case <-p.joined:
	case <-time.After(2 * time.Second):
		p.logger.Warn("no call can move to another worker until this one may publish and subscribe to " + p.prefix + ".peer.>")
	}
	var beating context.Context
	beating, p.stopBeating = context.WithCancel(context.Background())
	go p.beat(beating)
	return nil
}

func (p *peers) beat(ctx context.Context) {
	ticker := time.NewTicker(beatEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		p.send("all", note{})
		away := !p.conn.IsConnected()
		p.mu.Lock()
		if away && !p.met.IsZero() {
			p.met = time.Now().Add(2*beatEvery + meetWithin) // it will have forgotten the others, who may be away too
		}
		maps.DeleteFunc(p.known, func(_ string, other peer) bool { return time.Since(other.heard) > forgetAfter })
		maps.DeleteFunc(p.surveys, func(_ uint64, s *survey) bool { return time.Since(s.began) > 2*answerWithin })
		maps.DeleteFunc(p.topics, func(_ question, t *topic) bool { return time.Since(t.used) > 2*answerWithin })
		p.mu.Unlock()
	}
}

// send does not mind a lost note: another follows, or the survey ends by its clock.
func (p *peers) send(to string, n note) {
	p.mu.Lock()
	n.From, n.Tools, n.Leaving = p.id, p.host.Fingerprint(), p.leaving
	p.mu.Unlock()
	if body, err := json.Marshal(n); err == nil && p.conn.IsConnected() {
		_ = p.conn.Publish(p.root+"note."+to, body)
	}
	if to == "all" && p.conn.Opts.NoEcho {
		p.hear(n)
	}
}

func (p *peers) hear(n note) {
	p.mu.Lock()
	_, met := p.known[n.From]
	switch {
	case n.From == p.id && p.met.IsZero():
		p.met = time.Now().Add(meetWithin)
		close(p.joined)
	case n.From == p.id:
	case n.Leaving:
		delete(p.known, n.From)
	default:
		p.known[n.From] = peer{heard: time.Now(), tools: n.Tools}
	}
	if s := p.surveys[n.Survey]; s != nil && (n.Question == nil || n.From == p.id) {
		s.record(n, p.id)
	}
	var greetings []note
	if !met && !n.Leaving && n.From != p.id {
		greetings = append(p.missedBy(n.From), note{})
	}
	p.mu.Unlock()

	for _, greeting := range greetings {
		p.send(n.From, greeting)
	}
	if n.Question != nil && n.From != p.id {
		answer := note{Survey: n.Survey}
		if offer, refusal := p.host.Offer(n.Question.Tool, n.Question.Version, n.Question.MinTier); refusal != nil {
			answer.Refusal = &tiers.Error{Code: refusal.Code, Message: shorten(refusal.Message, 1024), Retryable: refusal.Retryable}
		} else {
			answer.Offer = &offer
		}
		p.send(n.From, answer)
	}
}

// missedBy needs mu. It returns the open questions that were asked before a worker came, which may be the one to serve them.
func (p *peers) missedBy(id string) (questions []note) {
	for number, s := range p.surveys {
		if _, answered := s.answers[id]; !answered && time.Since(s.began) < answerWithin {
			questions = append(questions, note{Survey: number, Question: &s.question})
		}
	}
	return questions
}

func (p *peers) alone() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.known) == 0
}

// withOtherTools returns one worker for each set of tools that differs from this one's.
func (p *peers) withOtherTools() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var ids []string
	seen := map[uint64]bool{p.host.Fingerprint(): true}
	for id, other := range p.known {
		if !seen[other.tools] {
			ids, seen[other.tools] = append(ids, id), true
		}
	}
	return ids
}

// withdraw ends this worker's offers, and returns once the others have had time to hear so. It can still ask.
func (p *peers) withdraw() {
	p.stopBeating()
	p.mu.Lock()
	p.leaving = true
	p.mu.Unlock()
	p.send("all", note{})
	if !p.alone() {
		time.Sleep(2 * surveyLasts)
	}
}

func (p *peers) close() {
	for _, s := range p.subscriptions {
		_ = s.Unsubscribe() // it fails only if the connection is closing already
	}
}
