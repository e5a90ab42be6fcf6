package web

import (
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/internal/wire"
)

const (
	// Nobody knows how many workers there are, so the answers are those that come in answerTime. They serve for freshTime.
	answerTime = 200 * time.Millisecond
	freshTime  = time.Second
	maxPeers   = 1000
	// reportHeader marks a report. No call's reply has it.
	reportHeader = "Toolhost-Report"
)

// peers asks the other workers for their reports.
type peers struct {
	conn          *nats.Conn
	subject, self string

	mu     sync.Mutex
	latest []report
	asked  time.Time
}

// Join answers other workers' sites on <prefix>.peer.status, and shows those workers here, for as long as conn is open.
func (s *Site) Join(conn *nats.Conn, prefix string) error {
	prefix, err := wire.Prefix(prefix)
	if err != nil {
		return err
	}
	p := &peers{conn: conn, subject: prefix + ".peer.status", self: s.config.Worker}
	s.peers.Store(p)
	_, err = conn.Subscribe(p.subject, func(msg *nats.Msg) {
		if msg.Reply != "" && string(msg.Data) != p.self {
			respond(msg, s.report())
		}
	})
	return err
}

// respond leaves out calls and pools until the report fits in a message.
func respond(msg *nats.Msg, r report) {
	for most := 1024; ; most /= 2 {
		r.Calls = r.Calls[:min(len(r.Calls), most)]
		for i, tier := range r.Tiers {
			r.Tiers[i].Pools = tier.Pools[:min(len(tier.Pools), most)]
		}
		body, err := json.Marshal(r)
		if err == nil {
			err = msg.RespondMsg(&nats.Msg{Data: body, Header: nats.Header{reportHeader: {"1"}}})
		}
		if !errors.Is(err, nats.ErrMaxPayload) || most == 0 {
			return
		}
	}
}

// reports returns those of the other workers. However many people look, it asks once in freshTime.
func (p *peers) reports() []report {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.asked) > freshTime {
		p.latest = p.ask()
		p.asked = time.Now()
	}
	return slices.Clone(p.latest)
}

func (p *peers) ask() (reports []report) {
	if !p.conn.IsConnected() {
		return nil
	}
	inbox, err := p.conn.SubscribeSync(p.conn.NewInbox())
	if err != nil {
		return nil
	}
	defer inbox.Unsubscribe() //nolint:errcheck // it fails only once the connection has closed
	if p.conn.PublishRequest(p.subject, inbox.Subject, []byte(p.self)) != nil {
		return nil
	}
	for end := time.Now().Add(answerTime); len(reports) < maxPeers; {
		msg, err := inbox.NextMsg(time.Until(end))
		if err != nil {
			break
		}
		var r report
		if msg.Header.Get(reportHeader) != "" && json.Unmarshal(msg.Data, &r) == nil && r.Format == format {
			reports = append(reports, r)
		}
	}
	return reports
}
