package web

import (
	"fmt"
	"slices"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/placement"
	"github.com/toolhost/toolhost/manifests"
)

// trust is what a tool really gets, after its review and the policy.
type trust struct {
	Name        string `json:"name"`
	Version     string `json:"version"`
	Description string `json:"description"`
	Kind        string `json:"kind"`
	Digest      string `json:"digest"`

	Tier    manifests.Tier `json:"tier"`
	Reasons []string       `json:"reasons"`
	// RiskTier is what the selector's table asks of it. Fits means that it gets at least that, and Concerns says why not.
	RiskTier manifests.Tier `json:"risk_tier"`
	Fits     bool           `json:"fits"`
	Concerns []string       `json:"concerns"`

	Review       string   `json:"review"`
	ReviewDetail string   `json:"review_detail"`
	Notes        []string `json:"notes"`
	Refusal      string   `json:"refusal"`

	Risk          risk     `json:"trust"`
	Imports       []string `json:"imports"`
	Grants        grants   `json:"grants"`
	Limits        limits   `json:"limits"`
	Deterministic bool     `json:"deterministic"`
	Idempotent    bool     `json:"idempotent"`
}

type risk struct {
	Source            string `json:"source"`
	RunsUntrustedCode bool   `json:"runs_untrusted_code"`
	Data              string `json:"data"`
}

type grants struct {
	Filesystem string       `json:"filesystem"`
	FilesIn    []string     `json:"files_in"`
	FilesOut   bool         `json:"files_out"`
	Mounts     []string     `json:"mounts"`
	Egress     []egressRule `json:"egress"`
}

type egressRule struct {
	Scheme  string   `json:"scheme"`
	Host    string   `json:"host"`
	Port    int      `json:"port"`
	Methods []string `json:"methods"`
	Paths   []string `json:"paths"`
	// Secret is a name, never a value.
	Secret string `json:"secret,omitempty"`
}

type limits struct {
	Fuel      uint64  `json:"fuel"`
	Memory    int64   `json:"memory"`
	TimeoutMS int64   `json:"timeout_ms"`
	Output    int64   `json:"output"`
	CPU       float64 `json:"cpu"`
	Processes int     `json:"processes"`
	Scratch   int64   `json:"scratch"`
}

func trustOf(l *host.Listing, workers []worker) trust {
	m := &l.Profile.Manifest
	t := trust{
		Name: l.Name, Version: l.Version, Description: l.Description, Kind: kindOf(m.Run), Digest: l.Digest,
		Tier: l.Tier, Reasons: []string{}, Concerns: []string{},
		Review: l.Review, ReviewDetail: l.ReviewDetail, Notes: list(l.Notes), Refusal: l.Refusal,
		Risk:    risk{m.Trust.Source(), m.Trust.RunsUntrustedCode, m.Trust.Data()},
		Imports: list(l.Profile.Imports),
		Grants:  grants{m.Grants.Filesystem.String(), list(m.Files.In), m.Files.Out, list(m.Grants.Mounts), []egressRule{}},
		Limits: limits{
			m.Limits.Fuel, m.Limits.Memory, m.Limits.Timeout.Milliseconds(), m.Limits.Output, m.Limits.CPU, m.Limits.Processes, m.Limits.Scratch,
		},
		Deterministic: m.Deterministic, Idempotent: m.Idempotent,
	}
	for _, reason := range l.Reasons {
		t.Reasons = append(t.Reasons, reason.String())
	}
	for _, rule := range m.Grants.Egress {
		t.Grants.Egress = append(t.Grants.Egress, egressRule(rule))
	}
	t.judge(manifests.Select(m, placement.State(l.Review).Reviewed()), workers)
	return t
}

// judge says whether the tier fits the risk. Any worker may get the call, so one that emulates the tier is enough to say no.
func (t *trust) judge(needed manifests.Selection, workers []worker) {
	t.RiskTier, t.Fits = needed.Tier, true
	if t.Tier < needed.Tier {
		t.Fits = false
		t.Concerns = append(t.Concerns, fmt.Sprintf("an exception runs it in %s, though it %s, which calls for %s", t.Tier, needed.Reasons[0].Why, needed.Tier))
	}
	for _, w := range workers {
		if slices.ContainsFunc(w.Tiers, func(s host.TierStatus) bool { return s.Tier == t.Tier && s.Emulated }) {
			t.Fits = false
			t.Concerns = append(t.Concerns, fmt.Sprintf("worker %s emulates %s, which is no security boundary", w.Name, t.Tier))
			break
		}
	}
	if t.Tier == manifests.Process {
		t.Concerns = append(t.Concerns, "it runs with no sandbox, and keeps its state between calls")
	}
}

func kindOf(run manifests.Run) string {
	switch {
	case run.Wasm != "":
		return "wasm"
	case run.Plugin != "":
		return "plugin"
	default:
		return "command"
	}
}

// list makes JSON's [] of nil.
func list(items []string) []string { return append([]string{}, items...) }
