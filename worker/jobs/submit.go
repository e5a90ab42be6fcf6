package jobs

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
	"github.com/toolhost/toolhost/worker/internal/stream"
)

// A ticket is a job's message in the queue. It is stored before the record, and holds all
// that the record is made from, so no record ever waits for a ticket that is not there.
type ticket struct {
	Format int    `json:"format"`
	Name   string `json:"ticket"`
	Job    string `json:"job"`

	Caller      string `json:"caller,omitempty"`
	Tool        string `json:"tool"`
	Version     string `json:"version,omitempty"`
	MinTier     string `json:"min_tier,omitempty"`
	TraceParent string `json:"traceparent,omitempty"`
	FileRefs    bool   `json:"file_refs,omitempty"`
	Input       []byte `json:"input,omitempty"`
	InputRef    string `json:"input_ref,omitempty"`

	Submitted time.Time `json:"submitted"`
	StartBy   time.Time `json:"start_by,omitzero"`
	Deadline  time.Time `json:"deadline,omitzero"`
	// Sure means that a worker had the tool loaded, so one that can serve it is known to exist.
	Sure bool `json:"sure,omitempty"`
}

func (s *Service) queueSubject(tier, caller string) string {
	return s.config.Prefix + ".peer.v1.queue." + tier + "." + caller
}

// Submit stores a job, or returns the one that has the key. The job takes over the object
// at req.InputRef, and deletes it when it ends. A refusal is audited as a call is.
func (s *Service) Submit(ctx context.Context, req host.Request, key string) (job client.Job, repeated bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, stream.Patience)
	defer cancel()
	job, repeated, failure := s.submit(ctx, req, key)
	if failure == nil {
		return job, repeated, nil
	}
	if failure.Code != tiers.OutcomeUnknown {
		s.config.Host.Refuse(req, failure)
	}
	return job, false, failure
}

func (s *Service) submit(ctx context.Context, req host.Request, key string) (none client.Job, repeated bool, _ *tiers.Error) {
	h := s.config.Host
	if refusal := h.Permit(req.Caller, req.Tool); refusal != nil {
		return none, false, refusal
	}
	if refusal := h.Charge(req.Caller); refusal != nil {
		return none, false, refusal
	}
	r, err := s.records.read(ctx, idOf(req.Caller, req.Tool, key))
	if err != nil {
		return none, false, explain(err)
	}
	if r.Ticket != "" || r.State.Ended() {
		if req.InputRef != r.InputRef {
			s.discard(req.Caller, req.InputRef)
		}
		return r.Job, true, nil
	}

	req.MinTier = max(req.MinTier, h.Floor(req.Caller))
	o, refusal := s.offer(req.Tool, req.Version, req.MinTier)
	if refusal != nil {
		var found bool
		if o, found = s.askPeers(ctx, req); !found {
			return none, false, cmp.Or(h.Missing(req.Tool, req.Caller), refusal)
		}
	}
	if err := s.records.admit(ctx); err != nil {
		return none, false, explain(err)
	}
	t := s.newTicket(r.ID, req, o.Loaded)
	if len(t.Input) > maxInline {
		if t.InputRef, err = s.config.Objects.Put(ctx, req.Caller, t.Input); err != nil {
			return none, false, tiers.AsError(err)
		}
		t.Input = nil
	}

	subject := s.queueSubject(o.Tier.String(), fmt.Sprintf("%.8x", sha256.Sum256([]byte(req.Caller))))
	if _, err := s.queue.Publish(ctx, subject, encode(t), jetstream.WithMsgID(t.Name)); errors.Is(err, stream.ErrUnanswered) {
		return none, false, unconfirmed(r.ID, key, err)
	} else if err != nil {
		if t.InputRef != req.InputRef {
			s.discard(req.Caller, t.InputRef)
		}
		return none, false, stream.Explain(err, "the queue of jobs")
	}
	if r, _, err = s.records.update(ctx, r, t.enlist); err != nil {
		return none, false, unconfirmed(r.ID, key, err)
	}
	return r.Job, r.Ticket != t.Name, nil
}

func unconfirmed(id, key string, cause error) *tiers.Error {
	failure := tiers.Errorf(tiers.OutcomeUnknown,
		"the store did not confirm job %s (%v), which may yet run; ask after it, or submit it again with the same idempotency key", id, cause)
	failure.Retryable = key != ""
	return failure
}

func (s *Service) newTicket(id string, req host.Request, sure bool) *ticket {
	t := &ticket{
		Format: format, Name: rand.Text(), Job: id,
		Caller: req.Caller, Tool: req.Tool, Version: req.Version, MinTier: req.MinTier.String(),
		TraceParent: req.TraceParent[:min(len(req.TraceParent), 256)], FileRefs: req.FileRefs, Input: req.Input, InputRef: req.InputRef,
		Submitted: now(), StartBy: req.Deadline, Deadline: req.Deadline, Sure: sure,
	}
	// It must fail aloud before its input expires, and a ticket that outlives its record must start nothing.
	if keep := s.records.stream.Keeps(); keep > 0 {
		if last := t.Submitted.Add(keep / 2); t.StartBy.IsZero() || last.Before(t.StartBy) {
			t.StartBy = last
		}
	}
	return t
}

// enlist makes t the ticket of a record that has none. If a plain call with the same key
// is running, its result becomes the job's, and the job runs only if that call does not.
func (t *ticket) enlist(r *record) bool {
	if r.Ticket != "" || r.State.Ended() {
		return false
	}
	if r.State == "" {
		r.State, r.Tool, r.Caller, r.Submitted = client.Queued, t.Tool, t.Caller, t.Submitted
	}
	r.Ticket, r.InputRef, r.StartBy = t.Name, t.InputRef, t.StartBy
	return true
}

func (t *ticket) request() (req host.Request, err error) {
	req = host.Request{
		Tool: t.Tool, Caller: t.Caller, Version: t.Version, Deadline: t.Deadline, TraceParent: t.TraceParent,
		Input: t.Input, InputRef: t.InputRef, FileRefs: t.FileRefs, Charged: true, MayDecline: true,
	}
	if t.MinTier != "" {
		req.MinTier, err = manifests.ParseTier(t.MinTier)
	}
	return req, err
}

// discard deletes an object, if there is one. If that fails, it expires.
func (s *Service) discard(caller, ref string) {
	if ref != "" {
		_ = s.config.Objects.Delete(s.running, caller, ref)
	}
}
