package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/internal/wire"
)

const (
	maxHops = 2
	// askEvery is how long a question waits for an offer, and so the least time between unanswered ones.
	askEvery = 50 * time.Millisecond
	// relayGrace lets a peer's own timeout error arrive before we give up on it.
	relayGrace = 2 * time.Second
)

// A handover moves queued calls to workers that have room, since a queue group
// picks its member at random. A call keeps its place in the queue until a peer
// offers room, so without peers, or the permission to ask them, nothing changes.
//
// Leaving the queue group while full would be simpler, but when all workers
// were full a caller would hear "no responders" and not busy.
type handover struct {
	*Worker
	roomSubject string
	// turn is held to ask, so that a long queue asks no more often than a short one.
	turn chan struct{}
	// divert is findRoom, bound once: a method value allocates.
	divert func(ctx context.Context, tool, version string, minTier manifests.Tier) string
}

// A question asks every worker whether it could start a call now. Those that could answer with their id.
type question struct {
	Tool    string         `json:"tool"`
	Version string         `json:"version"`
	MinTier manifests.Tier `json:"min_tier"`
}

func newHandover(w *Worker) *handover {
	h := &handover{Worker: w, roomSubject: w.prefix + ".peer.v1.room", turn: make(chan struct{}, 1)}
	h.divert = h.findRoom
	return h
}

// inbox starts the subjects on which a worker takes calls from its peers. They
// go on "<hops>.<nanoseconds left>.<tool>[.<caller>]", since more headers
// could take a request past max_payload.
func (h *handover) inbox(workerID string) string {
	return h.prefix + ".peer.v1.call." + workerID + "."
}

func (h *handover) offerRoom(msg *nats.Msg) {
	var q question
	if json.Unmarshal(msg.Data, &q) == nil && h.host.HasRoom(q.Tool, q.Version, q.MinTier) {
		_ = msg.Respond([]byte(h.id)) // if it is lost, the call just stays where it is
	}
}

// findRoom returns the id of a worker with room, or "" once ctx ends.
func (h *handover) findRoom(ctx context.Context, tool, version string, minTier manifests.Tier) string {
	body, _ := json.Marshal(question{tool, version, minTier})
	for ctx.Err() == nil {
		select {
		case h.turn <- struct{}{}:
		case <-ctx.Done():
			return ""
		}
		peer := h.ask(body)
		<-h.turn
		if peer != "" {
			return peer
		}
	}
	return ""
}

func (h *handover) ask(question []byte) string {
	ctx, cancel := context.WithTimeout(h.calls, askEvery)
	defer cancel()
	if h.conn.IsConnected() {
		offer, err := h.conn.RequestWithContext(ctx, h.roomSubject, question)
		if err == nil && string(offer.Data) != h.id && wire.IsToken(string(offer.Data)) {
			return string(offer.Data)
		}
	}
	<-ctx.Done()
	return ""
}

// forward has a peer make the call, and relays its reply. It reports false if the call surely did not reach the peer.
func (h *handler) forward(to *host.Diverted, deadline time.Time, address string, msg *nats.Msg, hops int) bool {
	left := time.Until(earlier(deadline, time.Now().Add(to.Allowance)))
	ctx, cancel := context.WithTimeout(h.ctx, left+relayGrace)
	defer cancel()
	answer, err := h.conn.RequestMsgWithContext(ctx, &nats.Msg{
		Subject: fmt.Sprintf("%s%d.%d.%s", h.handover.inbox(to.To), hops, left, address),
		Header:  msg.Header,
		Data:    msg.Data,
	})
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, nats.ErrMaxPayload), errors.Is(err, nats.ErrBadHeaderMsg):
		return false
	case err != nil:
		h.reply.fail(tiers.Errorf(tiers.OutcomeUnknown,
			"the call was handed to worker %s, which did not answer (%v); it may have run", to.To, err))
	default:
		maps.Copy(h.reply.msg.Header, answer.Header)
		h.reply.msg.Data = answer.Data
		var failure wire.Failure
		if answer.Header.Get(wire.ErrorCode) != "" && json.Unmarshal(answer.Data, &failure) == nil && failure.Error != nil {
			h.reply.failure = failure.Error
		}
	}
	return true
}

// handedOver answers a call that a peer forwarded.
func (h *handler) handedOver(msg *nats.Msg) {
	hopsText, rest, _ := strings.Cut(strings.TrimPrefix(msg.Subject, h.handover.inbox(h.id)), ".")
	leftText, address, _ := strings.Cut(rest, ".")
	hops, hopsErr := strconv.Atoi(hopsText)
	left, leftErr := strconv.ParseInt(leftText, 10, 64)
	req, failure := readRequest(address, msg)
	if hopsErr != nil || leftErr != nil {
		failure = tiers.Errorf(tiers.InvalidInput, "this subject is for workers; call %s.call.<tool>", h.prefix)
	}
	if failure != nil {
		h.reply.fail(failure)
		return
	}
	req.Deadline = earlier(req.Deadline, time.Now().Add(time.Duration(left)))
	h.run(req, address, msg, hops)
}
