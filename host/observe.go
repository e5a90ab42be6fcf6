package host

import (
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// A Recorder keeps the record of every call and, unlike [Config.Observe], can fail one.
// Its methods run on the call's goroutine.
type Recorder interface {
	// Ready returns why no call may run now, or nil.
	Ready() *tiers.Error
	// Record sees every call as it ends, refused ones too. An error replaces the
	// call's outcome. It must not change or keep the request's input.
	Record(Request, Result, *tiers.Error) *tiers.Error
}

// A Profile is one version of a tool as it was placed. Calls share it, so it must not be changed.
type Profile struct {
	// Manifest holds the trust, grants and limits that the tool really gets.
	Manifest manifests.Manifest
	// Digest is that of its code, and Imports is what a module imports.
	Digest  string
	Imports []string
	// Selection is the weakest tier that it may run in, and why.
	manifests.Selection
	// Review is as in a [Listing].
	Review string
}

func profileOf(source *manifests.Tool, v *verdict) *Profile {
	return &Profile{Manifest: v.Manifest, Digest: source.Digest, Imports: source.Imports, Selection: v.Selection, Review: string(v.State)}
}

// Times says when a call came, and where its time went.
type Times struct {
	Start time.Time
	// Queued is the wait for a slot, and Total is the whole call.
	Queued, Total time.Duration
	// Ran is the time in the tier, any wait for a sandbox included. It began Before after Start.
	Before, Ran time.Duration
}

// Refuse records a call that a way in has failed without [Host.Call], and returns its result.
func (h *Host) Refuse(req Request, failure *tiers.Error) Result {
	result := Result{ID: newID(), Times: Times{Start: time.Now()}}
	_ = h.finish(&req, &result, failure) // the refusal stands either way
	return result
}

// finish shows an ended call to those who watch, and returns its failure.
func (h *Host) finish(req *Request, result *Result, failure *tiers.Error) *tiers.Error {
	result.Times.Total = time.Since(result.Times.Start)
	if result.Profile == nil {
		if t := h.catalog.Load().byName[req.Tool]; t != nil {
			result.Profile = t.current().profile
		}
	}
	// A name that is not served may be a slip for one whose data is high-stakes.
	result.Confidential = result.Profile == nil || result.Profile.Manifest.Trust.HighStakes ||
		h.rules.Load().Policy.Audit.Withholds(req.Tool, req.Caller)
	for i := 0; result.Confidential && i < len(result.Egress); i++ {
		result.Egress[i].Withhold()
	}
	if h.config.Recorder != nil {
		if unrecorded := h.config.Recorder.Record(*req, *result, failure); unrecorded != nil {
			result.Output, failure = nil, unrecorded
		}
	}
	if h.config.Observe != nil {
		h.config.Observe(*req, *result, failure)
	}
	return failure
}
