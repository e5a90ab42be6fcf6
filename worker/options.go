package worker

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/nearest"
	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/tiers"
)

// maxKey bounds an idempotency key.
const maxKey = 1024

// options is what a request asks of the worker, and not of the host.
type options struct {
	id, key, inputRef           string
	events, resultRef, fileRefs bool
}

var optionHeaders = []string{wire.RequestID, wire.IdempotencyKey, wire.InputRef, wire.Accept}

func isOption(name string) bool {
	for _, option := range optionHeaders {
		if strings.EqualFold(name, option) {
			return true
		}
	}
	return false
}

// readOptions also completes req, with those that the host needs.
func readOptions(msg *nats.Msg, req *host.Request) (o options, _ *tiers.Error) {
	for name, values := range msg.Header {
		for _, value := range values {
			if err := o.read(name, strings.TrimSpace(value)); err != nil {
				return o, tiers.Errorf(tiers.InvalidInput, "header %.64q: %v", name, err)
			}
		}
	}
	if o.events && o.id == "" {
		return o, tiers.Errorf(tiers.InvalidInput, "events go to a subject that %s names; send that header too", wire.RequestID)
	}
	if o.inputRef != "" && len(msg.Data) > 0 {
		return o, tiers.Errorf(tiers.InvalidInput, "the request has both a body and %s; send one", wire.InputRef)
	}
	req.InputRef, req.FileRefs = o.inputRef, o.fileRefs
	return o, nil
}

func (o *options) read(name, value string) error {
	switch {
	case value == "":
	case strings.EqualFold(name, wire.RequestID):
		if !wire.IsToken(value) {
			return errors.New("it becomes part of a subject, so use up to 256 characters with no dots, spaces, * or >")
		}
		return setOnce(&o.id, value)
	case strings.EqualFold(name, wire.IdempotencyKey):
		if len(value) > maxKey {
			return fmt.Errorf("it is %d bytes, and the most is %d", len(value), maxKey)
		}
		return setOnce(&o.key, value)
	case strings.EqualFold(name, wire.InputRef):
		if !wire.IsToken(value) {
			return errors.New("it is not a reference; send the one that the upload gave")
		}
		return setOnce(&o.inputRef, value)
	case strings.EqualFold(name, wire.Accept):
		return o.accept(value)
	}
	return nil
}

func (o *options) accept(list string) error {
	for word := range strings.SplitSeq(list, ",") {
		switch word = strings.TrimSpace(word); word {
		case "":
		case wire.AcceptEvents:
			o.events = true
		case wire.AcceptResultRef:
			o.resultRef = true
		case wire.AcceptFileRefs:
			o.fileRefs = true
		default:
			return fmt.Errorf("%.64q is nothing that a worker sends; %s", word,
				nearest.Hint(word, []string{wire.AcceptEvents, wire.AcceptResultRef, wire.AcceptFileRefs}))
		}
	}
	return nil
}

func setOnce(field *string, value string) error {
	if *field != "" && *field != value {
		return fmt.Errorf("it is both %.64q and %.64q; send one", *field, value)
	}
	*field = value
	return nil
}
