package worker

import (
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/nearest"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

const headerFamily = "Toolhost"

// readRequest turns a message for "<tool>" or "<tool>.<caller>" into a request.
// The caller comes from the subject alone: NATS permissions vouch for nothing else.
func readRequest(address string, msg *nats.Msg) (req host.Request, failure *tiers.Error) {
	if req.Tool, req.Caller, failure = splitAddress(address); failure != nil {
		return req, failure
	}
	req.Input = msg.Data
	// nats.go drops headers that it cannot parse, and a minimum tier may be among them.
	if msg.Header == nil && msg.Size() > len(msg.Subject)+len(msg.Reply)+len(msg.Data) {
		return req, tiers.Errorf(tiers.InvalidInput, `the headers are malformed; write each as "Name: value" on a line of its own`)
	}
	for name, values := range msg.Header {
		for _, value := range values {
			if err := readHeader(&req, name, strings.TrimSpace(value)); err != nil {
				return req, tiers.Errorf(tiers.InvalidInput, "header %.64q: %v", name, err)
			}
		}
	}
	return req, nil
}

// readHeader ignores the case of names, which NATS does not. Of repeated headers the strictest wins.
func readHeader(req *host.Request, name, value string) error {
	switch {
	case value == "":
	case strings.EqualFold(name, wire.Timeout):
		timeout, err := parseTimeout(value)
		if err != nil {
			return err
		}
		req.Deadline = earlier(req.Deadline, time.Now().Add(timeout))
	case strings.EqualFold(name, wire.MinTier):
		tier, err := manifests.ParseTier(value)
		req.MinTier = max(req.MinTier, tier)
		return err
	case strings.EqualFold(name, wire.Version):
		if req.Version != "" && req.Version != value {
			return fmt.Errorf("it asks for both %.64q and %.64q; send one", req.Version, value)
		}
		req.Version = value
	case strings.EqualFold(name, wire.TraceParent):
		req.TraceParent = value
	case isOption(name):
	case len(name) >= len(headerFamily) && strings.EqualFold(name[:len(headerFamily)], headerFamily):
		// A misspelt minimum tier must not pass for none.
		return fmt.Errorf("there is no such header; %s", nearest.Hint(name, append([]string{wire.MinTier, wire.Timeout, wire.Version}, optionHeaders...)))
	}
	return nil
}

func parseTimeout(text string) (time.Duration, error) {
	timeout, err := time.ParseDuration(text) // the quick way, for what clients send
	if err != nil {
		timeout, err = units.ParseDuration(text)
	}
	if err == nil && timeout <= 0 {
		err = fmt.Errorf("%.64q leaves no time; ask for more, or leave the header out", text)
	}
	return timeout, err
}

// earlier returns the first of two deadlines. The first may be zero, for none.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || b.Before(a) {
		return b
	}
	return a
}
