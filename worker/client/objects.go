package client

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/tiers"
)

const (
	// askFor is longer than a worker waits for its stores, so silence for this long means that it has gone.
	askFor = 6 * time.Second
	// headerRoom is more than a request's headers take.
	headerRoom = 16 << 10
)

// Put stores data for this caller, until it expires, and returns its reference. A file
// in an input can then be {"name": ..., "ref": ...}. Every error is a [*tiers.Error].
func (c *Client) Put(ctx context.Context, data []byte) (ref string, err error) {
	var object wire.Object
	defer func() {
		if err != nil {
			c.discard(object.Ref)
		}
	}()
	for rest := data; ; {
		size := min(wire.PartSize(c.conn), len(rest))
		msg := nats.Msg{Subject: c.subject("object", "put"), Data: rest[:size]}
		setHeader(&msg, wire.Size, strconv.Itoa(len(data)))
		setHeader(&msg, wire.Cursor, object.Cursor)
		reply, err := c.ask(ctx, &msg)
		if err != nil {
			return "", err
		}
		if json.Unmarshal(reply.Output, &object) != nil || object.Ref == "" {
			return "", notAWorker(msg.Subject)
		}
		if rest = rest[size:]; len(rest) == 0 {
			return object.Ref, checkDigest(object.Ref, data, object.Digest)
		}
	}
}

// Get returns what is at a reference of this caller's, having checked its digest. Every error is a [*tiers.Error].
func (c *Client) Get(ctx context.Context, ref string) ([]byte, error) {
	var data []byte
	var digest, cursor string
	for {
		msg := nats.Msg{Subject: c.subject("object", "get"), Data: []byte(ref)}
		setHeader(&msg, wire.Cursor, cursor)
		reply, err := c.ask(ctx, &msg)
		if err != nil {
			return nil, err
		}
		if data == nil {
			size, _ := strconv.Atoi(reply.header.Get(wire.Size)) // it only saves copying
			data, digest = make([]byte, 0, min(max(size, 0), 1<<30)), reply.header.Get(wire.ObjectDigest)
		}
		if data, cursor = append(data, reply.Output...), reply.header.Get(wire.Cursor); cursor == "" {
			if err := checkDigest(ref, data, digest); err != nil {
				return nil, err
			}
			return data, nil
		}
	}
}

// Delete removes what is at a reference before it expires. Every error is a [*tiers.Error].
func (c *Client) Delete(ctx context.Context, ref string) error {
	_, err := c.ask(ctx, &nats.Msg{Subject: c.subject("object", "delete"), Data: []byte(ref)})
	return err
}

// discard is Delete with no wait. If it is lost, the object expires.
func (c *Client) discard(ref string) {
	if ref != "" {
		_ = c.conn.PublishRequest(c.subject("object", "delete"), c.conn.NewRespInbox(), []byte(ref))
	}
}

func checkDigest(ref string, data []byte, digest string) error {
	if sum := sha256.Sum256(data); wire.Digest(sum[:]) != digest {
		return tiers.Errorf(tiers.Internal, "the object %.64q does not match its digest; it was damaged on its way, or in the store", ref)
	}
	return nil
}

// moveInput puts the input of a message of more than most bytes in the store, and returns its reference, or "".
func (c *Client) moveInput(ctx context.Context, msg *nats.Msg, most int64) (string, error) {
	if int64(len(msg.Data)+headerRoom) < most || int64(msg.Size()-len(msg.Subject)) <= most {
		return "", nil
	}
	ref, err := c.Put(ctx, msg.Data)
	if most == c.conn.MaxPayload() && (errors.Is(err, tiers.TierUnavailable) || errors.Is(err, tiers.OutcomeUnknown)) {
		return "", tiers.Errorf(tiers.TooLarge,
			"the request is %d bytes with its headers, the NATS server's max_payload is %s, and the input could not be stored: %s",
			msg.Size()-len(msg.Subject), units.Size(most), tiers.AsError(err).Message)
	} else if err != nil {
		return "", err
	}
	msg.Data = nil
	setHeader(msg, wire.InputRef, ref)
	return ref, nil
}

// complete fetches a result that its reply could not carry. One that is kept for a key stays in the store.
func (c *Client) complete(ctx context.Context, reply answer, kept bool) (Result, error) {
	ref := reply.header.Get(wire.ResultRef)
	if ref == "" {
		return reply.Result, nil
	}
	var err error
	if reply.Output, err = c.Get(ctx, ref); err != nil {
		return reply.Result, unfetched(ctx, ref, err)
	}
	if !kept {
		c.discard(ref)
	}
	return reply.Result, nil
}

func unfetched(ctx context.Context, ref string, err error) *tiers.Error {
	cause := tiers.AsError(err)
	code := tiers.Internal // and not busy, which would have the tool run again
	if ctx.Err() != nil {
		code = cause.Code
	}
	return tiers.Errorf(code, "the tool ran, but its result could not be fetched from the reference %.64q: %s", ref, cause.Message)
}

// foundNobody reports whether no worker was listening, as for a moment when their server restarts.
func (a answer) foundNobody(err error) bool {
	return a.header == nil && errors.Is(err, tiers.TierUnavailable)
}

// ask makes a request that is safe to repeat, and repeats it if it is answered busy or not at all.
// If a try may have had its effect and no later one succeeds, the error is [tiers.OutcomeUnknown].
func (c *Client) ask(ctx context.Context, msg *nats.Msg) (answer, error) {
	var unsure error
	for retries, backoff := 0, firstBackoff; ; retries, backoff = retries+1, min(2*backoff, maxBackoff) {
		try, cancel := context.WithTimeout(ctx, askFor)
		reply, err := c.exchange(try, msg)
		silent := try.Err() != nil && err != nil
		cancel()
		failure, _ := errors.AsType[*tiers.Error](err)
		switch {
		case err == nil || ctx.Err() != nil:
			return reply, err
		case silent:
			unsure = tiers.Errorf(tiers.OutcomeUnknown, "no worker answered %s within %s; check the workers, and that the NATS user may publish there", msg.Subject, askFor)
		case failure.Code == tiers.OutcomeUnknown && (failure.Retryable || reply.header == nil && !c.conn.IsClosed()):
			unsure = err
		case failure.Code == tiers.Busy, reply.foundNobody(err):
		default:
			return reply, err
		}
		if retries >= c.busyRetries || !sleep(ctx, backoff/2+rand.N(backoff/2)) {
			if unsure != nil {
				err = unsure
			}
			return reply, err
		}
	}
}
