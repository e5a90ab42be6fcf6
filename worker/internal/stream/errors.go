package stream

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/tiers"
)

// The server's codes that nats.go has no name for, and two that it has.
const (
	codeAccountFull        jetstream.ErrorCode = 10002
	codeNoPeers            jetstream.ErrorCode = 10005
	codeServerFull         jetstream.ErrorCode = 10023
	codeNoSpace            jetstream.ErrorCode = 10047
	codeNoReplicas         jetstream.ErrorCode = 10074
	codeNotStored          jetstream.ErrorCode = 10077
	codeBeingStored        jetstream.ErrorCode = 10158
	codeDisabled                               = jetstream.JSErrCodeJetStreamNotEnabled
	codeDisabledForAccount                     = jetstream.JSErrCodeJetStreamNotEnabledForAccount
)

var (
	// ErrNoJetStream means that the server or the account has none.
	ErrNoJetStream = errors.New("the NATS server has no JetStream")
	// ErrFull means that a stream is at one of its limits.
	ErrFull = errors.New("no room")
	// ErrUnanswered means that an operation may yet have its effect.
	ErrUnanswered = errors.New("no answer")
)

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, api.ErrorCode)
}

// IsConflict reports whether a subject's last sequence number was not the one expected.
func IsConflict(err error) bool {
	return hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant)
}

// IsFull reports whether a message was refused for want of room.
func IsFull(err error) bool {
	return errors.Is(err, ErrFull) || isShortOfSpace(err) || hasCode(err, codeAccountFull, codeServerFull) ||
		hasCode(err, codeNotStored) && strings.Contains(err.Error(), "maximum")
}

func isShortOfSpace(err error) bool {
	return hasCode(err, codeNoSpace) || hasCode(err, codeNoPeers) && strings.Contains(err.Error(), "insufficient storage")
}

func isMissing(err error) bool {
	return errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrNoStreamResponse) || hasCode(err, jetstream.JSErrCodeStreamNotFound)
}

// isPassing reports whether trying again may help.
func isPassing(err error) bool {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return !IsFull(err) && (api.Code == 503 || api.Code == 429 || isMissing(err) || hasCode(err, codeBeingStored, codeNoPeers))
	}
	passing := []error{context.DeadlineExceeded, context.Canceled, nats.ErrTimeout, nats.ErrDisconnected, nats.ErrReconnectBufExceeded}
	return isMissing(err) || slices.ContainsFunc(passing, func(kind error) bool { return errors.Is(err, kind) })
}

// Explain words the failure of a store, such as "the object store", for a caller whose tool has not run.
func Explain(err error, store string) *tiers.Error {
	switch failure, ok := errors.AsType[*tiers.Error](err); {
	case ok:
		return failure
	case errors.Is(err, ErrNoJetStream):
		return tiers.Errorf(tiers.TierUnavailable, "%s needs JetStream, which this NATS server or account lacks; the operator must switch it on", store)
	case IsFull(err):
		return tiers.Errorf(tiers.Busy, "%s is full (%v); try again later, or have the operator raise its stream's limits", store, err)
	case errors.Is(err, ErrUnanswered), errors.Is(err, nats.ErrConnectionClosed):
		return tiers.Errorf(tiers.Busy,
			"%s cannot be reached (%v); try again shortly, and if it lasts check JetStream and the worker's permissions", store, err)
	default:
		return tiers.Errorf(tiers.Internal, "%s failed: %v", store, err)
	}
}
