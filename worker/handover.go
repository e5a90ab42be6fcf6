package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

const (
	maxHops = 2
	// relayGrace lets a peer's own timeout error arrive before we give up on it.
	relayGrace = 2 * time.Second
	// declinedHeader marks a peer's reply as a [host.Declined], which its caller never sees.
	declinedHeader = "Toolhost-Declined"
)

// A handover moves calls between workers, since a queue group picks its member
// at random. The worker that NATS picked relays the reply, and records the call
// if nobody takes it. Without peers, or the permission to ask them, nothing moves.
//
// Leaving the queue group while full would be simpler, but when all workers
// were full a caller would hear "no responders" and not busy.
type handover struct {
	*peers
	// divert is findRoom, bound once: a method value allocates.
	divert func(ctx context.Context, tool, version string, minTier manifests.Tier) string
	// relays bounds the calls that this worker holds for others, by the tier that they need, so that one tier's flood leaves the rest room.
	relays [manifests.MicroVM + 1]struct{ calls, bytes atomic.Int64 }
}

// A leg is one call as a worker holds it.
type leg struct {
	req host.Request
	// address is "<tool>" or "<tool>.<caller>".
	address string
	msg     *nats.Msg
	// hops counts its moves, and fromPeer means that another worker relays its reply.
	hops     int
	fromPeer bool
	// stays means that no other worker would do better.
	stays bool
}

func newHandover(w *Worker) *handover {
	h := &handover{peers: newPeers(w)}
	h.divert = h.findRoom
	return h
}

// inbox starts the subjects on which a worker takes calls from its peers. They go on
// "<hops>.<nanoseconds left>.<least tier>.<tool>[.<caller>]", since more headers
// could take a request past max_payload.
func (h *handover) inbox(workerID string) string { return h.root + "call." + workerID + "." }

// moved sees to a call that did not start here. It reports false if the call is to be made here again.
func (h *handler) moved(l *leg, why error) bool {
	l.req.Charged = true
	if diverted, ok := errors.AsType[*host.Diverted](why); ok {
		l.hops, l.req.MinTier = l.hops+1, diverted.MinTier
		taken, _ := h.forward(l, diverted.To, diverted.Allowance)
		return taken
	}
	declined, _ := errors.AsType[*host.Declined](why)
	switch {
	case l.fromPeer:
		h.reply.fail(declined.Cause)
		h.reply.set(declinedHeader, "1")
	case declined.Limited:
		h.refuse(l.req, declined.Cause)
	default:
		l.hops, l.req.MinTier = 1, declined.MinTier
		if refusal := h.route(l, declined); refusal != nil {
			if l.stays = declined.Willing && refusal.Code != tiers.Busy; l.stays {
				return false
			}
			h.refuse(l.req, refusal)
		}
	}
	return true
}

// route has another worker serve a call that this one declined, or returns why none would.
func (h *handler) route(l *leg, declined *host.Declined) *tiers.Error {
	cause, full := declined.Cause, declined.Cause.Code == tiers.Busy
	if full && h.handover.alone() {
		return cause
	}
	held, size := &h.handover.relays[min(declined.Tier, manifests.MicroVM)], int64(len(l.msg.Data))
	defer held.calls.Add(-1)
	defer held.bytes.Add(-size)
	if calls, bytes := held.calls.Add(1), held.bytes.Add(size); calls > int64(h.maxBacklog) || bytes > int64(h.maxBacklogBytes) {
		return tiers.Errorf(tiers.Busy, "this worker is passing on as many calls as it can hold; %.64q did not run, so try again shortly", l.req.Tool)
	}
	s := h.handover.ask(question{l.req.Tool, l.req.Version, l.req.MinTier})
	if s == nil {
		return cause
	}
	deadline := s.began.Add(2 * answerWithin)
	if full {
		deadline = s.began.Add(5 * surveyLasts) // busy is a true answer, so it waits for no straggler
	}
	ctx, cancel := context.WithDeadline(h.ctx, earlier(l.req.Deadline, deadline))
	defer cancel()
	for tried := []string(nil); ; {
		b, found := h.handover.choose(ctx, s, tried, full)
		if !found {
			return h.handover.verdict(s, cause)
		}
		taken, refusal := h.forward(l, b.worker, b.offer.Allowance)
		if taken {
			h.handover.giveBack(b)
			return nil
		}
		tried, cause = append(tried, b.worker), moreTelling(cause, refusal)
		if cause.Code == tiers.Busy && ctx.Err() != nil {
			return cause // it has waited in one queue, and must not in each
		}
	}
}

// forward has a peer make the call, and relays its reply. If the call surely did
// not run there, it is not taken, and the refusal is the peer's if it gave one.
func (h *handler) forward(l *leg, to string, allowance time.Duration) (taken bool, refusal *tiers.Error) {
	left := time.Until(earlier(l.req.Deadline, time.Now().Add(allowance)))
	ctx, cancel := context.WithTimeout(h.ctx, left+relayGrace)
	defer cancel()
	answer, err := h.conn.RequestMsgWithContext(ctx, &nats.Msg{
		Subject: fmt.Sprintf("%s%d.%d.%d.%s", h.handover.inbox(to), l.hops, left, int(l.req.MinTier), l.address),
		Header:  withoutServerHeaders(l.msg.Header),
		Data:    l.msg.Data,
	})
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, nats.ErrMaxPayload), errors.Is(err, nats.ErrBadHeaderMsg):
		return false, nil
	case err != nil:
		h.refuse(l.req, tiers.Errorf(tiers.OutcomeUnknown,
			"the call was handed to worker %s, which did not answer (%v); it may have run", to, err))
		return true, nil
	}
	var failure wire.Failure
	if answer.Header.Get(wire.ErrorCode) != "" {
		_ = json.Unmarshal(answer.Data, &failure) // the body is relayed as it is
	}
	if answer.Header.Get(declinedHeader) != "" {
		return false, failure.Error
	}
	maps.Copy(h.reply.msg.Header, answer.Header)
	if h.reply.msg.Data = answer.Data; failure.Error != nil {
		h.reply.failure = failure.Error
	}
	return true, nil
}

// withoutServerHeaders drops those that a server acts on, such as Nats-Trace-Dest, which it would now do in the worker's name.
func withoutServerHeaders(header nats.Header) nats.Header {
	header = maps.Clone(header)
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		return name == "Status" || strings.HasPrefix(strings.ToLower(name), "nats-")
	})
	return header
}

// handedOver answers a call that a peer forwarded.
func (h *handler) handedOver(msg *nats.Msg) {
	address := strings.TrimPrefix(msg.Subject, h.handover.inbox(h.id))
	var numbers [3]int64
	for i := range numbers {
		text, rest, _ := strings.Cut(address, ".")
		number, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			h.reply.fail(tiers.Errorf(tiers.InvalidInput, "this subject is for workers; call %s.call.<tool>", h.prefix))
			return
		}
		numbers[i], address = number, rest
	}
	req, failure := readRequest(address, msg)
	if failure != nil {
		h.refuse(req, failure)
		return
	}
	req.Deadline = earlier(req.Deadline, time.Now().Add(time.Duration(numbers[1])))
	req.MinTier, req.Charged = max(req.MinTier, manifests.Tier(numbers[2])), true
	h.run(&leg{req: req, address: address, msg: msg, hops: int(numbers[0]), fromPeer: true})
}
