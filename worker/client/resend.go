package client

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/tiers"
)

// resendAfter is how long a call with a key goes unanswered before it is sent again. Each further wait is twice as long.
const resendAfter = 2 * time.Second

// insist is exchange for a call with an idempotency key. Silence may mean that the request, its
// worker or its reply was lost, so it sends copies, which the key makes wait for the one run.
//
// A copy's "did not run" says nothing of the others, so it stands only once all have been answered.
func (c *Client) insist(ctx context.Context, msg *nats.Msg) (answer, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		reply answer
		err   error
	}
	outcomes, unanswered := make(chan outcome), 0
	for wait, resend := resendAfter, time.After(0); ; {
		select {
		case <-ctx.Done():
			return answer{}, c.explain(ctx.Err(), msg)
		case <-resend:
			again := &nats.Msg{Subject: msg.Subject, Header: maps.Clone(msg.Header), Data: msg.Data}
			setDeadline(ctx, again)
			go func() {
				reply, err := c.exchange(ctx, again)
				select {
				case outcomes <- outcome{reply, err}:
				case <-ctx.Done():
				}
			}()
			unanswered, wait, resend = unanswered+1, 2*wait, time.After(wait)
		case o := <-outcomes:
			failure, failed := errors.AsType[*tiers.Error](o.err)
			if failed && failure.Code == tiers.OutcomeUnknown && o.reply.header == nil && c.conn.IsReconnecting() {
				continue // a lost connection tells no more than silence does
			}
			if unanswered--; !failed || !failure.Retryable || unanswered == 0 {
				return o.reply, o.err
			}
		}
	}
}
