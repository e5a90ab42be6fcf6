package audit

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/host/egress"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// What a caller or a tool wrote is cut to these lengths.
const (
	maxName    = 256
	maxMessage = 2048
)

// An entry is a record as it is stored. It borrows from its call or its batch, so making one allocates nothing.
type entry struct {
	id, tool, caller, traceParent string
	profile                       *host.Profile

	start              int64 // Unix nanoseconds
	queued, ran, total time.Duration
	tier, minTier      manifests.Tier
	warm, emulated     bool
	fuel               uint64
	memory             int64

	input, output payload
	code          tiers.Code
	message       string
	requests      int
	egress        []byte // the decisions, as JSON
}

// A payload holds data or else its digest. Readers work out the digest of what is kept, so calls need not.
type payload struct {
	size    int
	omitted omission
	data    []byte
	digest  [sha256.Size]byte
}

type omission uint64

const (
	kept omission = iota
	forSecrecy
	forSize
	forBacklog
	// unread is for an input that was sent by reference, and refused before it was fetched. It has no digest.
	unread
	forStakes
)

var omissionNames = [...]string{forSecrecy: "confidential", forSize: "size", forBacklog: "backlog", unread: "unread", forStakes: "high-stakes"}

func (p *payload) omit(why omission) {
	if p.omitted == kept {
		p.omitted, p.digest, p.data = why, sha256.Sum256(p.data), nil
	}
}

// A gap counts lost records, and spans their times in Unix nanoseconds.
type gap struct {
	records  uint64
	from, to int64
}

func (g *gap) merge(other gap) {
	switch {
	case other.records == 0:
	case g.records == 0:
		*g = other
	default:
		*g = gap{g.records + other.records, min(g.from, other.from), max(g.to, other.to)}
	}
}

func (e *entry) describe(req *host.Request, result *host.Result, failure *tiers.Error, maxData int) {
	e.id, e.tool, e.caller, e.traceParent = result.ID, cut(req.Tool, maxName), cut(req.Caller, maxName), cut(req.TraceParent, maxName)
	e.profile, e.tier, e.minTier = result.Profile, result.Tier, req.MinTier
	e.start, e.queued, e.ran, e.total = result.Times.Start.UnixNano(), result.Times.Queued, result.Times.Ran, result.Times.Total
	e.warm, e.emulated, e.fuel, e.memory = result.Warm, result.Emulated, result.Fuel, result.Memory
	e.input.size, e.input.data = len(req.Input), req.Input
	e.output.size, e.output.data = len(result.Output), result.Output
	if req.InputRef != "" {
		e.input = payload{omitted: unread}
	}
	if failure != nil {
		e.code, e.message = failure.Code, cut(failure.Message, maxMessage)
	}
	if result.Confidential {
		if e.message = ""; e.profile != nil && e.profile.Manifest.Trust.HighStakes {
			e.omit(forStakes)
		}
		e.omit(forSecrecy)
	}
	if e.input.size > maxData {
		e.input.omit(forSize)
	}
	if e.output.size > maxData {
		e.output.omit(forSize)
	}
	if e.requests = len(result.Egress); e.requests > 0 {
		e.egress = encodeDecisions(result.Egress)
	}
}

func (e *entry) omit(why omission) {
	e.input.omit(why)
	e.output.omit(why)
}

// encodeDecisions leaves it to the broker to keep a confidential call's data out of them.
func encodeDecisions(decisions []egress.Decision) []byte {
	decisions = slices.Clone(decisions)
	for i := range decisions {
		d := &decisions[i]
		d.Method, d.URL, d.Reason = cut(d.Method, maxName), cut(d.URL, maxMessage), cut(d.Reason, maxMessage)
	}
	text, _ := json.Marshal(decisions) // strings and numbers always encode
	return text
}

func cut(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size-len("...")], "") + "..."
}
