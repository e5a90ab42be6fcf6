package jobs

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// askFor is how long peers have to say that they can serve a job.
const askFor = 500 * time.Millisecond

// A question asks the other workers whether they could ever serve a job. Those that could answer with an offer.
type question struct {
	Worker  string `json:"worker"`
	Tool    string `json:"tool"`
	Version string `json:"version"`
	MinTier int    `json:"min_tier"`
}

type offer struct {
	// Tier is the weakest that the job may run in, and so names its queue.
	Tier   manifests.Tier `json:"tier"`
	Loaded bool           `json:"loaded"`
}

func (s *Service) questionSubject() string { return s.config.Prefix + ".peer.v1.can-serve" }

func (s *Service) offer(tool, version string, minTier manifests.Tier) (offer, *tiers.Error) {
	o, refusal := s.config.Host.Offer(tool, version, minTier)
	if refusal != nil {
		return offer{}, refusal
	}
	listing, _ := s.config.Host.Lookup(tool)
	return offer{Tier: max(listing.Tier, minTier, manifests.Process), Loaded: o.Loaded}, nil
}

func (s *Service) holderSubject(worker string) string {
	return s.config.Prefix + ".peer.v1.holds." + worker
}

// isHeld asks an attempt's worker whether it still has it. It may be well, and only unable to write.
func (s *Service) isHeld(ctx context.Context, owner string) bool {
	worker, _, _ := strings.Cut(owner, " ")
	ctx, cancel := context.WithTimeout(ctx, s.config.Lease/4)
	defer cancel()
	reply, err := s.config.Conn.RequestWithContext(ctx, s.holderSubject(worker), []byte(owner))
	return err == nil && string(reply.Data) == "true"
}

func (s *Service) answerPeers() (err error) {
	s.holds, err = s.config.Conn.Subscribe(s.holderSubject(s.config.Worker), func(msg *nats.Msg) {
		_, held := s.held.Load(string(msg.Data))
		_ = msg.Respond(encode(held))
	})
	if err != nil {
		return err
	}
	s.offers, err = s.config.Conn.Subscribe(s.questionSubject(), func(msg *nats.Msg) {
		var q question
		if json.Unmarshal(msg.Data, &q) != nil || q.Worker == s.config.Worker {
			return
		}
		if o, refusal := s.offer(q.Tool, q.Version, manifests.Tier(q.MinTier)); refusal == nil {
			_ = msg.Respond(encode(o)) // an asker that is gone needs no answer
		}
	})
	return err
}

func (s *Service) askPeers(ctx context.Context, req host.Request) (o offer, found bool) {
	if s.config.Alone {
		return o, false
	}
	ctx, cancel := context.WithTimeout(ctx, askFor)
	defer cancel()
	reply, err := s.config.Conn.RequestWithContext(ctx, s.questionSubject(), encode(question{s.config.Worker, req.Tool, req.Version, int(req.MinTier)}))
	found = err == nil && json.Unmarshal(reply.Data, &o) == nil && o.Tier != 0
	return o, found
}
