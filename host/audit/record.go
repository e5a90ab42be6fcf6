// Package audit keeps one record of every call. A [Trail] gathers records in
// batches for a [Sink], and spools them on disk while the sink is away.
// docs/operations.md says what a crash can lose.
package audit

import (
	"encoding/hex"
	"encoding/json"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/toolhost/toolhost/host/egress"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// A Record is one call or, if Lost is set, a gap in the trail.
type Record struct {
	Format int       `json:"format"`
	ID     string    `json:"id,omitempty"`
	Time   time.Time `json:"time"`
	Worker string    `json:"worker"`
	// Caller is empty for an anonymous one.
	Caller string `json:"caller,omitempty"`

	Tool          string `json:"tool,omitempty"`
	Version       string `json:"version,omitempty"`
	Digest        string `json:"digest,omitempty"`
	Review        string `json:"review,omitempty"`
	Deterministic bool   `json:"deterministic,omitempty"`

	// Tier is where the tool ran, or zero if it did not. Why holds the grounds for it.
	Tier     manifests.Tier `json:"tier,omitempty"`
	Why      []string       `json:"why,omitempty"`
	Warm     bool           `json:"warm,omitempty"`
	Emulated bool           `json:"emulated,omitempty"`

	Input  *Data    `json:"input,omitempty"`
	Result *Data    `json:"result,omitempty"`
	Error  *Failure `json:"error,omitempty"`

	Fuel   uint64 `json:"fuel,omitempty"`
	Memory int64  `json:"memory,omitempty"`
	Times  Times  `json:"times,omitzero"`

	Egress []egress.Decision `json:"egress,omitempty"`
	// EgressOmitted counts the decisions that a record too large for its sink left out.
	EgressOmitted int    `json:"egress_omitted,omitempty"`
	TraceParent   string `json:"traceparent,omitempty"`

	Lost *Gap `json:"lost,omitempty"`
}

// Data is a call's input or its result.
type Data struct {
	Size   int    `json:"size"`
	SHA256 string `json:"sha256,omitempty"`
	// Omitted says why only the digest was kept: "high-stakes", "confidential" (by the policy, or as
	// no tool has the name), "size" or "backlog". It is "unread" if the worker never fetched the data.
	Omitted string `json:"omitted,omitempty"`
	// Bytes is the data exactly as it was, unless it is omitted.
	Bytes []byte `json:"-"`
}

// MarshalJSON adds the data as "json" or, since a refused input can be anything, as "text" or "base64".
func (d Data) MarshalJSON() ([]byte, error) {
	type plain Data
	shown := struct {
		plain
		JSON   json.RawMessage `json:"json,omitempty"`
		Text   string          `json:"text,omitempty"`
		Base64 []byte          `json:"base64,omitempty"`
	}{plain: plain(d)}
	switch {
	case !utf8.Valid(d.Bytes):
		shown.Base64 = d.Bytes
	case isShallow(d.Bytes) && json.Valid(d.Bytes):
		shown.JSON = d.Bytes
	default:
		shown.Text = string(d.Bytes)
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(shown)
	return []byte(text.String()), err
}

// isShallow keeps one caller's input from nesting a record deeper than its readers can parse.
func isShallow(data []byte) bool {
	const maxDepth = 64
	depth, quoted := 0, false
	for i := 0; i < len(data) && depth <= maxDepth; i++ {
		switch c := data[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && (c == '[' || c == '{'):
			depth++
		case !quoted && (c == ']' || c == '}'):
			depth--
		}
	}
	return depth <= maxDepth
}

// A Failure is a call's error. That of a confidential call has no message.
type Failure struct {
	Code    tiers.Code `json:"code"`
	Message string     `json:"message,omitempty"`
}

// Times are a call's, in microseconds: waiting for a slot, in its tier, and in all.
type Times struct {
	Queued float64 `json:"queued_us"`
	Ran    float64 `json:"ran_us"`
	Total  float64 `json:"total_us"`
}

// A Gap counts the records that a worker could not keep, from its Record's Time on.
type Gap struct {
	Records uint64    `json:"records"`
	Until   time.Time `json:"until"`
}

// A Filter chooses records. Its zero value chooses all.
type Filter struct {
	// ID is a call's id, or the start of one.
	ID, Tool, Caller string
	Tier             manifests.Tier
	// Failed chooses calls that ended in any error, and Code those that ended in one.
	Failed bool
	Code   tiers.Code
	// Since and Until bound when a call began.
	Since, Until time.Time
}

func (f *Filter) spans(from, to time.Time) bool {
	return !to.Before(f.Since) && (f.Until.IsZero() || from.Before(f.Until))
}

func (f *Filter) chooses(e *entry) bool {
	start := time.Unix(0, e.start)
	return strings.HasPrefix(e.id, f.ID) &&
		(f.Tool == "" || f.Tool == e.tool) &&
		(f.Caller == "" || f.Caller == e.caller) &&
		(f.Tier == 0 || f.Tier == e.tier) &&
		(!f.Failed || e.code != "") &&
		(f.Code == "" || f.Code == e.code) &&
		f.spans(start, start)
}

// Decode returns the records of a batch that the filter chooses. A gap could
// hide any call, so it is chosen whenever its time is, unless the filter names an ID.
func Decode(packed []byte, f Filter) ([]Record, error) {
	var records []Record
	err := unpack(packed, func(worker string, e *entry) {
		if f.chooses(e) {
			records = append(records, e.record(worker))
		}
	}, func(worker string, g gap) {
		if from, to := time.Unix(0, g.from).UTC(), time.Unix(0, g.to).UTC(); f.ID == "" && f.spans(from, to) {
			records = append(records, Record{Format: Format, Time: from, Worker: worker, Lost: &Gap{g.records, to}})
		}
	})
	return records, err
}

func (e *entry) record(worker string) Record {
	r := Record{
		Format: Format, ID: e.id, Time: time.Unix(0, e.start).UTC(), Worker: worker, Caller: e.caller, Tool: e.tool,
		Tier: e.tier, Warm: e.warm, Emulated: e.emulated, Fuel: e.fuel, Memory: e.memory,
		Times: Times{micros(e.queued), micros(e.ran), micros(e.total)},
		Input: e.input.show(), TraceParent: e.traceParent,
	}
	if e.code == "" {
		r.Result = e.output.show()
	} else {
		r.Error = &Failure{e.code, e.message}
	}
	if len(e.egress) > 0 && json.Unmarshal(e.egress, &r.Egress) != nil {
		r.Egress = nil
	}
	r.EgressOmitted = max(0, e.requests-len(r.Egress))
	if p := e.profile; p != nil {
		r.Version, r.Digest, r.Review, r.Deterministic = p.Manifest.Version, p.Digest, p.Review, p.Manifest.Deterministic
		if e.tier > max(p.Tier, e.minTier) {
			r.Why = append(r.Why, "the worker could not serve it in "+max(p.Tier, e.minTier).String())
		}
		if e.minTier > p.Tier {
			r.Why = append(r.Why, manifests.Reason{Tier: e.minTier, Why: "the call, or its caller's floor, asks for it"}.String())
		}
		for _, reason := range p.Reasons {
			r.Why = append(r.Why, reason.String())
		}
	}
	return r
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func (p payload) show() *Data {
	d := &Data{Size: p.size, Omitted: omissionNames[p.omitted]}
	if p.omitted == kept {
		d.Bytes = append([]byte{}, p.data...) // or it would pin its whole batch
		p.omit(forSize)
	}
	if p.omitted != unread {
		d.SHA256 = hex.EncodeToString(p.digest[:])
	}
	return d
}
