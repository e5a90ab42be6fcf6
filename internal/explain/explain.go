// Package explain says which tier each tool gets and why, and whether that fits its risk.
package explain

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/placement"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/internal/review"
	"github.com/toolhost/toolhost/manifests"
)

// A Fit is how a tool's tier stands to the one that its answers call for.
type Fit string

// The fits.
const (
	Below      Fit = "below"      // its manifest, its approval or an exception names a weaker tier
	Above      Fit = "above"      // its manifest, its approval or the policy holds it in a stronger one
	Unreviewed Fit = "unreviewed" // it is in a stronger one until it is approved
	Fits       Fit = "fits"
)

var (
	fitOrder = []Fit{Below, Above, Unreviewed, Fits}
	headings = map[Fit]string{
		Below:      "Lower than their answers call for",
		Above:      "Paying for more than they need",
		Unreviewed: "Paying for more until they are approved",
		Fits:       "Where their answers put them",
	}
)

// A Row explains one tool.
type Row struct {
	Name string `json:"name"`
	// Tier is where a worker would run it now.
	Tier    manifests.Tier `json:"tier"`
	Reasons []string       `json:"reasons"`
	// Needs is what its answers call for once it is reviewed.
	Needs manifests.Tier `json:"needs"`
	Fit   Fit            `json:"fit"`
	// Gap is how many tiers lie between, and Advice is what to do about it.
	Gap            int             `json:"gap"`
	Advice         string          `json:"advice,omitempty"`
	Review         placement.State `json:"review"`
	ReviewDetail   string          `json:"review_detail"`
	WarmPool       bool            `json:"warm_pool"`
	Contradictions []string        `json:"contradictions"`
	Notes          []string        `json:"notes"`
	Refusal        string          `json:"refusal,omitempty"`
}

// Tools explains each tool whose manifest could be read, in the order of a migration report.
func Tools(s *review.Survey, rules placement.Rules, now time.Time) []Row {
	rows := []Row{}
	for _, t := range s.Tools {
		if t.ManifestOK {
			rows = append(rows, explain(t, rules, now))
		}
	}
	slices.SortStableFunc(rows, func(a, b Row) int {
		return cmp.Or(cmp.Compare(slices.Index(fitOrder, a.Fit), slices.Index(fitOrder, b.Fit)), cmp.Compare(b.Gap, a.Gap))
	})
	return rows
}

func explain(t *review.Tool, rules placement.Rules, now time.Time) Row {
	placed := rules.Place(&t.Pin, now)
	answers := t.Manifest
	answers.Tier = 0
	needs := manifests.Select(&answers, true)
	row := Row{
		Name: t.Name, Tier: placed.Tier, Reasons: placed.Rationale(), Needs: needs.Tier,
		Review: placed.State, ReviewDetail: placed.Detail, Refusal: placed.Refusal,
		Contradictions: []string{}, Notes: append([]string{}, placed.Notes...),
	}
	// Being unreviewed is passing, so budgets are held against where the tool is going.
	settled := placed.Selection
	if !placed.State.Reviewed() {
		settled = rules.OnceApproved(&t.Pin)
	}
	row.WarmPool = t.Budget.NeedsWarmPool(settled.Tier)
	for _, contradiction := range t.Budget.Contradictions(settled.Tier) {
		row.Contradictions = append(row.Contradictions, contradiction+"; "+redesign(settled))
	}
	row.judge(t, rules, needs, settled)

	if t.Err != nil {
		row.Notes = append(row.Notes, "its code cannot be read, so no approval matches it: "+t.Err.Error())
	}
	for _, fault := range t.Faults {
		row.Notes = append(row.Notes, "it cannot be approved: "+fault)
	}
	if !t.Trust.Answered {
		row.Notes = append(row.Notes, "its manifest has no trust answers, so the defaults stand; toolhost explain --ask puts the questions")
	}
	return row
}

func (row *Row) judge(t *review.Tool, rules placement.Rules, needs, settled manifests.Selection) {
	sits, by := row.Tier, "an exception puts it in"
	if entry := rules.Lock[t.Name]; entry != nil && entry.ApprovedTier < sits && row.Review != placement.Approved {
		sits, by = entry.ApprovedTier, "it was approved for"
	}
	if t.Tier != 0 && t.Tier < sits {
		sits, by = t.Tier, "its manifest names"
	}
	switch {
	case sits < needs.Tier:
		row.Fit, row.Gap = Below, int(needs.Tier-sits)
		row.Advice = fmt.Sprintf("%s %s, but its answers call for %s (%s)", by, sits, needs.Tier, needs.Reasons[0].Why)
	case settled.Tier > needs.Tier:
		row.Fit, row.Gap = Above, int(settled.Tier-needs.Tier)
		row.Advice = fmt.Sprintf("its answers call only for %s; it is held in %s (%s)", needs.Tier, settled.Tier, settled.Reasons[0].Why)
	case row.Tier > needs.Tier:
		row.Fit, row.Gap = Unreviewed, int(row.Tier-needs.Tier)
		row.Advice = fmt.Sprintf("once approved it runs in %s (%s)", needs.Tier, needs.Reasons[0].Why)
	default:
		row.Fit = Fits
	}
}

// redesigns says how a tool can shed a row of the selector, by how the row starts.
var redesigns = []struct{ row, how string }{
	{"runs untrusted code", "take data in place of programs, or run many in one call"},
	{"handles high-stakes data, and", "split it, so that the part with the data neither writes files nor reaches the network"},
	{"handles high-stakes data", "move the high-stakes data to a tool of its own"},
	{"is third-party", "take over its source and have it reviewed as first-party"},
	{"has a filesystem grant", "pass the contents in the input, and drop files, mounts and grants.filesystem"},
	{"is a native command", "compile it to WebAssembly"},
	{"its manifest asks", "remove tier from its manifest"},
	{"was last approved", "ask a reviewer for an exception"},
	{"the ", "ask the operator to change the policy"},
}

func redesign(s manifests.Selection) string {
	var ways []string
	for _, reason := range s.Reasons {
		i := slices.IndexFunc(redesigns, func(r struct{ row, how string }) bool { return strings.HasPrefix(reason.Why, r.row) })
		if reason.Tier == s.Tier && i >= 0 {
			ways = append(ways, redesigns[i].how)
		}
	}
	if len(ways) == 0 {
		return "relax the budget, or do more work in each call"
	}
	return "relax the budget, or " + strings.Join(ways, ", and ")
}

// WriteText writes the rows for a terminal, under headings if there are several.
func WriteText(w io.Writer, rows []Row) error {
	var out strings.Builder
	for i, row := range rows {
		if i > 0 {
			out.WriteString("\n")
		}
		if len(rows) > 1 && (i == 0 || rows[i-1].Fit != row.Fit) {
			fmt.Fprintf(&out, "== %s ==\n\n", headings[row.Fit])
		}
		fmt.Fprintf(&out, "%s: %s\n", row.Name, row.Tier)
		add := func(label string, texts ...string) {
			for _, text := range texts {
				if text != "" {
					fmt.Fprintf(&out, "  %-14s %s\n", label, plaintext.Line(text))
				}
			}
		}
		add("refused", row.Refusal)
		add("because", row.Reasons...)
		add("review", string(row.Review)+": "+row.ReviewDetail)
		add("fit", row.Advice)
		if row.WarmPool {
			add("budget", "its latency asks for a warm pool")
		}
		add("contradiction", row.Contradictions...)
		add("note", row.Notes...)
	}
	_, err := io.WriteString(w, out.String())
	return err
}
