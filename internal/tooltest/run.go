package tooltest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// An Outcome is how one case went in one tier.
type Outcome struct {
	Case  string         `json:"case"`
	Place string         `json:"place"`
	Tier  manifests.Tier `json:"tier"`
	// Faults is empty if it passed.
	Faults []string `json:"faults"`
	Fuel   uint64   `json:"fuel"`
	// Memory is a module's in the Wasm tier, and elsewhere all of its sandbox's.
	Memory       int64   `json:"memory"`
	Milliseconds float64 `json:"milliseconds"`
	Log          string  `json:"log,omitempty"`

	output []byte
	code   tiers.Code
}

// A Report is how a tool's cases went.
type Report struct {
	Tool     string    `json:"tool"`
	Outcomes []Outcome `json:"outcomes"`
	// Untested says, for each tier that was asked for and could not be used, why.
	Untested []string `json:"untested"`
	// Suggested is nil unless every case passed.
	Suggested *Limits `json:"suggested_limits"`

	limits manifests.Limits
}

// Passed reports whether every case passed in every tier that was asked for.
func (r *Report) Passed() bool {
	return len(r.Untested) == 0 && !slices.ContainsFunc(r.Outcomes, func(o Outcome) bool { return len(o.Faults) > 0 })
}

// Run calls a tool that h serves with each case, in each of the tiers that is not
// too weak for it. With no tiers, it runs wherever h puts it. No request reaches a network.
func Run(ctx context.Context, h *host.Host, m *manifests.Manifest, cases []Case, in []manifests.Tier) Report {
	r := Report{Tool: m.Name, Outcomes: []Outcome{}, Untested: []string{}, limits: m.Limits}
	var own manifests.Tier
	for _, listing := range h.List() {
		if listing.Name == m.Name {
			own = listing.Tier
		}
	}
	levels := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(in))), func(t manifests.Tier) bool { return t < own })
	if len(in) == 0 {
		levels = []manifests.Tier{0}
	} else if len(levels) == 0 {
		r.Untested = append(r.Untested, fmt.Sprintf("it needs the %s tier, which was not asked for", own))
	}
	for _, level := range levels {
		if err := r.runIn(ctx, h, m, cases, level); err != nil {
			r.Untested = append(r.Untested, fmt.Sprintf("in %s: %s", max(level, own), tiers.AsError(err).Message))
		}
	}
	if r.Passed() {
		r.Suggested = suggest(r.Outcomes[:len(cases)])
	}
	return r
}

// runIn returns an error if the tier cannot be used, and then records no outcome.
func (r *Report) runIn(ctx context.Context, h *host.Host, m *manifests.Manifest, cases []Case, level manifests.Tier) error {
	outcomes := make([]Outcome, len(cases))
	for i, c := range cases {
		network := &canned{replies: c.replies, used: map[int]bool{}}
		result, err := h.Call(ctx, host.Request{Tool: m.Name, Input: c.input, MinTier: level, HTTP: network})
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, tiers.TierUnavailable), errors.Is(err, tiers.Denied) && m.Run.Plugin != "":
			return err
		case level != 0 && result.Tier > level:
			return fmt.Errorf("this machine or the policy does not offer it, and %s stood in; toolhost doctor says what is missing", result.Tier)
		}
		o := c.judge(result, err, network)
		if o.Tier = max(level, result.Tier); m.Deterministic && len(r.Outcomes) > 0 && string(o.output) != string(r.Outcomes[i].output) {
			o.Faults = append(o.Faults, fmt.Sprintf("the tool is deterministic, and its result differs from that in %s", r.Outcomes[i].Tier))
		}
		outcomes[i] = o
	}
	r.Outcomes = append(r.Outcomes, outcomes...)
	return nil
}

func (c *Case) judge(result host.Result, err error, network *canned) Outcome {
	o := Outcome{
		Case: c.Name, Place: c.Place, Faults: []string{}, Fuel: result.Fuel, Memory: result.Memory,
		Milliseconds: result.Times.Ran.Seconds() * 1000, Log: string(result.Log), output: result.Output,
	}
	fail := func(format string, args ...any) { o.Faults = append(o.Faults, fmt.Sprintf(format, args...)) }
	switch {
	case err != nil:
		failure := tiers.AsError(err)
		switch o.code = failure.Code; {
		case c.code == "":
			fail("it failed with %v", failure.WithoutLog(result.Log))
		case c.code != failure.Code:
			fail("want %s, and it failed with %v", c.code, failure.WithoutLog(result.Log))
		case !strings.Contains(failure.Message, c.message):
			fail("the error's message lacks %q: %s", c.message, failure.Message)
		}
	case c.code != "":
		fail("want %s, and it returned %s", c.code, show(decode(result.Output)))
	case c.output != nil || c.includes != nil:
		if fault := difference(result.Output, slices.Concat(c.output, c.includes), c.includes != nil); fault != "" {
			fail("%s", fault)
		}
	}
	for _, text := range c.log {
		if !strings.Contains(o.Log, text) {
			fail("the log lacks %q", text)
		}
	}
	o.Faults = append(o.Faults, network.faults()...)
	for _, d := range result.Egress {
		if !d.Allowed && len(o.Faults) > 0 { // a case may well expect a refusal
			fail("%s %s was refused: %s", d.Method, d.URL, d.Reason)
		}
	}
	return o
}
