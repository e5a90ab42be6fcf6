package worker

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
)

// maxLists bounds the lists being made at once, each of which can be as large as a message.
const maxLists = 256

// A page is a list, or as much of one as fits a message. Next is then the name to ask after.
type page struct {
	Tools []client.Tool `json:"tools"`
	Next  string        `json:"next,omitempty"`
}

// list answers <prefix>.list and <prefix>.list.<caller>, for the whole fleet.
func (h *handler) list(msg *nats.Msg) {
	var others []string
	if h.handover != nil {
		others = h.handover.withOtherTools()
	}
	h.listWith(others, h.listCaller(msg.Subject), msg.Data)
}

func (w *Worker) listCaller(subject string) string {
	return strings.TrimPrefix(subject[len(w.prefix)+len(".list"):], ".")
}

// listForPeer answers <prefix>.peer.v1.list.<id>.as<caller>, for this worker alone.
func (h *handler) listForPeer(msg *nats.Msg) {
	h.listWith(nil, strings.TrimPrefix(lastToken(msg.Subject), "as"), msg.Data)
}

func lastToken(subject string) string { return subject[strings.LastIndexByte(subject, '.')+1:] }

func (h *handler) listWith(others []string, caller string, body []byte) {
	if refusal := h.host.Permit(caller, ""); refusal != nil {
		h.reply.fail(refusal)
		return
	}
	defer h.lists.Add(-1)
	if h.lists.Add(1) > maxLists {
		h.reply.fail(tiers.Errorf(tiers.Busy, "this worker is making %d lists already; try again shortly", maxLists))
		return
	}
	var from struct{ After string }
	_ = json.Unmarshal(body, &from) // any other body asks for the start

	byName, end := map[string]client.Tool{}, ""
	for _, p := range h.pagesOf(others, caller, body) {
		for _, t := range p.Tools {
			byName[t.Name] = t
		}
		if p.Next != "" && (end == "" || p.Next < end) {
			end = p.Next
		}
	}
	h.listing.Lock() // only the processor is waited for, so more at once would only take more memory
	defer h.listing.Unlock()
	for _, t := range h.host.List() {
		byName[t.Name] = listed(t)
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(byName)), func(name string) bool {
		return name <= from.After || end != "" && name > end || !h.host.Shows(caller, name)
	})

	const framing = 128 // all but the entries
	text := []byte(`{"tools":[`)
	for i, name := range names {
		entry, err := entryOf(byName[name], h.conn.MaxPayload()-framing)
		if err != nil {
			h.reply.fail(tiers.AsError(err))
			return
		}
		if i > 0 && int64(len(text)+len(entry)+framing) > h.conn.MaxPayload() {
			end = names[i-1]
			break
		} else if i > 0 {
			text = append(text, ',')
		}
		text = append(text, entry...)
	}
	if text = append(text, ']'); end != "" {
		next, _ := marshal(end)
		text = append(append(text, `,"next":`...), next...)
	}
	text = append(text, '}')
	h.reply.msg.Data = text
}

// entryOf cuts down a tool that would not fit a page by itself, and so would fail the list for all the others.
func entryOf(t client.Tool, room int64) ([]byte, error) {
	entry, err := marshal(t)
	if err != nil || int64(len(entry)) <= room {
		return entry, err
	}
	t.InputSchema, t.OutputSchema, t.Description = nil, nil, shorten(t.Description, 256)
	t.Notes = append(t.Notes, "its schemas are left out, as its entry is over the NATS server's max_payload")
	return marshal(t)
}

// pagesOf leaves out a worker that does not answer in time, as its tools could not be called either.
func (h *handler) pagesOf(workers []string, caller string, body []byte) []page {
	ctx, cancel := context.WithTimeout(h.ctx, 2*time.Second)
	defer cancel()
	pages := make([]page, len(workers))
	var asking sync.WaitGroup
	for i, id := range workers {
		asking.Go(func() {
			if answer, err := h.conn.RequestWithContext(ctx, h.handover.root+"list."+id+".as"+caller, body); err == nil {
				_ = json.Unmarshal(answer.Data, &pages[i])
			}
		})
	}
	asking.Wait()
	return pages
}

func listed(t host.Listing) client.Tool {
	reasons := make([]string, len(t.Reasons))
	for i, reason := range t.Reasons {
		reasons[i] = reason.String()
	}
	return client.Tool{
		Name: t.Name, Version: t.Version, Description: t.Description, Digest: t.Digest,
		InputSchema: t.InputSchema, OutputSchema: t.OutputSchema,
		Review: t.Review, ReviewDetail: t.ReviewDetail, Notes: t.Notes, Refusal: t.Refusal,
		Tier: t.Tier, Reasons: reasons, TimeoutMillis: t.Timeout.Milliseconds(),
		ReadOnly: t.ReadOnly, OpenWorld: t.OpenWorld, Idempotent: t.Idempotent, FilesOut: t.FilesOut,
	}
}
