package tooltest

import (
	"cmp"
	"fmt"
	"io"
	"math/bits"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/tiers"
)

// Limits are those of a manifest. Zero means that nothing was measured.
type Limits struct {
	Fuel   uint64 `json:"fuel,omitempty"`
	Memory int64  `json:"memory,omitempty"`
}

// suggest leaves room for ten times the fuel and twice the memory of the heaviest case.
func suggest(outcomes []Outcome) *Limits {
	var most Limits
	for _, o := range outcomes {
		// A case that is meant to meet a limit says nothing of what the tool needs.
		if o.code == "" || o.code == tiers.ToolError || o.code == tiers.InvalidInput {
			most = Limits{max(most.Fuel, o.Fuel), max(most.Memory, o.Memory)}
		}
	}
	if most == (Limits{}) {
		return nil
	}
	var l Limits
	if most.Fuel > 0 {
		unit := uint64(1_000_000)
		for unit < most.Fuel {
			unit *= 10
		}
		l.Fuel = (10*most.Fuel + unit - 1) / unit * unit
	}
	if most.Memory > 0 {
		l.Memory = max(1<<20, int64(1)<<bits.Len64(uint64(2*most.Memory-1)))
	}
	return &l
}

func (l Limits) String() string {
	var parts []string
	if l.Fuel > 0 {
		parts = append(parts, "fuel: "+grouped(l.Fuel, "_"))
	}
	if l.Memory > 0 {
		parts = append(parts, "memory: "+strings.ReplaceAll(units.Size(l.Memory), " ", ""))
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func grouped(n uint64, separator string) string {
	text := strconv.FormatUint(n, 10)
	for at := len(text) - 3; at > 0; at -= 3 {
		text = text[:at] + separator + text[at:]
	}
	return text
}

// Write prints the report for a person. It shows the log of a case that failed or, with allLogs, of every one.
func (r *Report) Write(w io.Writer, allLogs bool) error {
	var text strings.Builder
	fmt.Fprintln(&text, r.Tool)
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, o := range r.Outcomes {
		verdict, fuel, memory, took := "ok", "", "", ""
		if len(o.Faults) > 0 {
			verdict = "FAIL"
		}
		if o.Fuel > 0 {
			fuel = grouped(o.Fuel, ",") + " fuel"
		}
		if o.Memory > 0 {
			memory = fmt.Sprintf("%.1f MiB", float64(o.Memory)/(1<<20))
		}
		if o.Milliseconds > 0 {
			took = fmt.Sprintf("%.1f ms", o.Milliseconds)
		}
		fmt.Fprintf(table, "  %s\t%s\t%s\t%s\t%s\t%s\n", verdict, plaintext.Line(o.Case), cmp.Or(o.Tier.String(), "-"), fuel, memory, took)
	}
	_ = table.Flush() // into memory
	indent := func(prefix, lines string) {
		for line := range strings.Lines(lines) {
			fmt.Fprintln(&text, prefix+plaintext.Line(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")))
		}
	}
	for _, o := range r.Outcomes {
		if len(o.Faults) > 0 || allLogs && o.Log != "" {
			indent("  ", strings.TrimSuffix(fmt.Sprintf("%s: %s, in %s", o.Place, o.Case, o.Tier), ", in ")+":")
			indent("    ", strings.Join(o.Faults, "\n"))
			indent("    log | ", o.Log)
		}
	}
	for _, why := range r.Untested {
		indent("  ", "NOT TESTED "+why)
	}
	if s := r.Suggested; s != nil {
		now := Limits{min(s.Fuel, 1) * r.limits.Fuel, min(s.Memory, 1) * r.limits.Memory}
		fmt.Fprintf(&text, "  for inputs like these, suggested limits: %s (now %s)\n", s, now)
	}
	for line := range strings.Lines(text.String()) {
		if _, err := fmt.Fprintln(w, strings.TrimRight(line, " \n")); err != nil {
			return err
		}
	}
	return nil
}
