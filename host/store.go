package host

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/toolhost/toolhost/internal/jsonfile"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// A Store holds inputs and files that travel by reference, each for one caller only.
type Store interface {
	// Get fails with [tiers.TooLarge] for an object of more than limit bytes.
	Get(ctx context.Context, caller, ref string, limit int64) ([]byte, error)
	Put(ctx context.Context, caller string, data []byte) (ref string, err error)
}

// LargestInput is the size past which no input is within the ceilings, whatever files it holds.
func (h *Host) LargestInput() int64 {
	return int64(h.config.MaxInput) + 2*min(h.config.MaxFiles, 1<<60)
}

// Floor is the weakest tier that the policy lets a caller's calls run in.
func (h *Host) Floor(caller string) manifests.Tier {
	if rules, refusal := h.rulesOf(caller); refusal == nil {
		return rules.Floor
	}
	return 0
}

// Slots is how many calls run at once in the weakest tier at or above level, or zero if there is none.
func (h *Host) Slots(level manifests.Tier) int {
	for _, l := range h.lanes {
		if l.level >= level {
			return l.gate.capacity.Running
		}
	}
	return 0
}

// fetchInput puts the input that a request refers to in its place. The call holds a slot, which bounds the memory.
func (h *Host) fetchInput(ctx context.Context, t *tool, req *Request) error {
	limit := int64(h.config.MaxInput)
	if len(t.Files.In) > 0 {
		limit = h.LargestInput()
	}
	input, err := fetch(ctx, t, req, req.InputRef, limit)
	if err != nil {
		return err
	}
	req.Input, req.InputRef = bytes.TrimPrefix(input, byteOrderMark), ""
	if len(bytes.TrimLeft(req.Input, " \t\r\n")) == 0 {
		req.Input = emptyObject
	}
	return nil
}

// fileFetcher returns what reads the files that a request refers to, or nil.
func (h *Host) fileFetcher(ctx context.Context, t *tool, req *Request) jsonfile.Fetcher {
	if req.Store == nil {
		return nil
	}
	room, own := h.config.MaxFiles, *req // a copy, or every call's request would go on the heap
	return func(ref string) ([]byte, error) {
		data, err := fetch(ctx, t, &own, ref, room)
		if errors.Is(err, tiers.TooLarge) {
			return nil, h.filesTooLarge("the input's")
		}
		room -= int64(len(data))
		return data, err
	}
}

func fetch(ctx context.Context, t *tool, req *Request, ref string, limit int64) ([]byte, error) {
	if req.Store == nil {
		return nil, tiers.Errorf(tiers.InvalidInput, "the input is a reference, but this host has no store; send the input itself")
	}
	ctx, cancel := until(ctx, req.Deadline)
	defer cancel()
	data, err := req.Store.Get(ctx, req.Caller, ref, limit)
	if err != nil && ctx.Err() != nil {
		return nil, notStarted(ctx.Err(), t.Name)
	}
	return data, err
}

// appendFile adds a result's file to a list, by reference if the request asks for that. A
// file that cannot be stored goes in whole: the tool has run, and its work must not be lost.
func appendFile(ctx context.Context, list []byte, req *Request, file tiers.File) []byte {
	if req.FileRefs && req.Store != nil {
		ctx, cancel := until(ctx, req.Deadline)
		defer cancel()
		if ref, err := req.Store.Put(ctx, req.Caller, file.Data); err == nil {
			return jsonfile.AppendRef(list, file.Name, ref)
		}
		req.FileRefs = false // nor would the next be
	}
	return jsonfile.Append(list, file)
}

func until(ctx context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	if deadline.IsZero() {
		return ctx, func() {}
	}
	return context.WithDeadline(ctx, deadline)
}

// Missing returns what a caller's call would fail with if no tool has the name, or nil.
func (h *Host) Missing(name, caller string) *tiers.Error {
	t, err := h.acquire(name, caller)
	if err != nil {
		return tiers.AsError(err)
	}
	t.release()
	return nil
}
