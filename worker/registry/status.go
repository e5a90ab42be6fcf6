package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/internal/wire"
)

const (
	// goneAfter is how long a worker that has stopped answering is waited for.
	goneAfter = 10 * time.Second
	// These keep a question and its answer within a small max_payload.
	maxAsked, maxRemarks, maxRemark = 500, 40, 1000
)

// gatherFor is how long one round of asking listens, since nobody knows how many workers there are.
var gatherFor = 250 * time.Millisecond

func statusSubject(prefix string) string { return prefix + ".registry.status" }

// An inquiry asks every worker about the named tools, or all, as of a revision.
type inquiry struct {
	Revision uint64   `json:"revision"`
	Names    []string `json:"names,omitempty"`
}

// A Report is one worker's word on the tools that it was asked about.
type Report struct {
	Worker string `json:"worker"`
	// Settled means that it has seen the changes, and is loading none of them.
	Settled bool `json:"settled"`
	// Problems says why it could not load a tool, and Notes why it has no tier for one, or counts one as unreviewed.
	Problems map[string]string `json:"problems,omitempty"`
	Notes    map[string]string `json:"notes,omitempty"`
}

// standing is what a follower's loop has done so far.
type standing struct {
	mu    sync.Mutex
	seen  uint64
	tools map[string]outcome
}

type outcome struct {
	loading, served bool
	problem, note   string
}

func (s *standing) update(seen *uint64, touched []*slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if seen != nil {
		s.seen = *seen
	}
	if s.tools == nil {
		s.tools = map[string]outcome{}
	}
	for _, t := range touched {
		s.tools[t.name] = outcome{loading: t.attempt != nil, served: t.serving != nil, problem: t.problem, note: t.note}
	}
}

func (f *Follower) answer(msg *nats.Msg) {
	var asked inquiry
	if json.Unmarshal(msg.Data, &asked) != nil || !strings.HasPrefix(msg.Reply, "_INBOX") && !wire.MayReply(msg.Reply, "") {
		return
	}
	if body, err := json.Marshal(f.report(asked)); err == nil {
		_ = msg.Respond(body) // the asker asks again
	}
}

func (f *Follower) report(asked inquiry) Report {
	s := &f.standing
	s.mu.Lock()
	defer s.mu.Unlock()
	r := Report{Worker: f.id, Settled: s.seen >= asked.Revision, Problems: map[string]string{}, Notes: map[string]string{}}
	remark := func(into map[string]string, name, text string) {
		if text != "" && len(into) < maxRemarks/2 {
			into[name] = strings.ToValidUTF8(text[:min(len(text), maxRemark)], "")
		}
	}
	if asked.Names == nil {
		asked.Names = slices.Sorted(maps.Keys(s.tools))
	}
	for _, name := range asked.Names {
		o := s.tools[name]
		r.Settled = r.Settled && !o.loading
		if listing, ok := f.host.Lookup(name); ok && o.served && o.problem == "" && listing.Review != "approved" {
			review := fmt.Sprintf("it is %s (%s), and needs %s", listing.Review, listing.ReviewDetail, listing.Tier)
			if listing.Review == "trusted" {
				review = "it serves its own folder's tool of that name instead"
			}
			o.note = strings.TrimSuffix(review+"; "+o.note, "; ")
		}
		remark(r.Problems, name, o.problem)
		remark(r.Notes, name, o.note)
	}
	return r
}

// Await returns the report of each worker that follows the registry, once all
// have settled on the changes. If ctx ends first, it returns them as they stand.
func (r *Registry) Await(ctx context.Context, changes []Change) ([]Report, error) {
	var asked inquiry
	names := map[string]bool{}
	for _, c := range changes {
		asked.Revision, names[c.Name] = max(asked.Revision, c.revision), true
	}
	if len(names) <= maxAsked {
		asked.Names = slices.Collect(maps.Keys(names))
	}
	question, err := json.Marshal(asked)
	if err != nil {
		return nil, err
	}
	answers, err := r.conn.SubscribeSync(r.conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer answers.Unsubscribe() //nolint:errcheck // it fails only if the connection has closed

	reports, heard := map[string]Report{}, map[string]time.Time{}
	for began := time.Now(); ; {
		if err := r.conn.PublishRequest(statusSubject(r.prefix), answers.Subject, question); err != nil {
			return nil, err
		}
		round, cancel := context.WithTimeout(ctx, gatherFor)
		var msg *nats.Msg
		for msg, err = answers.NextMsgWithContext(round); err == nil; msg, err = answers.NextMsgWithContext(round) {
			var report Report
			if json.Unmarshal(msg.Data, &report) == nil && report.Worker != "" {
				maps.DeleteFunc(report.Problems, func(name, _ string) bool { return !names[name] })
				maps.DeleteFunc(report.Notes, func(name, _ string) bool { return !names[name] })
				reports[report.Worker], heard[report.Worker] = report, time.Now()
			}
		}
		cancel()
		nobody := errors.Is(err, nats.ErrNoResponders)
		if !nobody && !errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			return nil, err
		}
		maps.DeleteFunc(reports, func(id string, report Report) bool {
			return !report.Settled && (nobody || time.Since(heard[id]) > goneAfter)
		})
		all := slices.SortedFunc(maps.Values(reports), func(a, b Report) int { return strings.Compare(a.Worker, b.Worker) })
		// With a wildcard subscriber about, silence is all that shows that there is no worker.
		known := len(all) > 0 || nobody || time.Since(began) > goneAfter/2
		if known && !slices.ContainsFunc(all, func(r Report) bool { return !r.Settled }) {
			return all, nil
		} else if ctx.Err() != nil {
			return all, context.Cause(ctx)
		}
	}
}
