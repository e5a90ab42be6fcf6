package policy

import "github.com/toolhost/toolhost/internal/yamlfile"

// Audit says whose data an audit record holds only the digests of. So it is for a high-stakes tool, whatever it says.
type Audit struct {
	All            bool
	Tools, Callers map[string]bool
}

// Withholds reports whether a call's input and result must stay out of its record.
func (a *Audit) Withholds(tool, caller string) bool {
	return a.All || a.Tools[tool] || a.Callers[caller]
}

func parseAudit(v yamlfile.Value) Audit {
	only := fields(v, "digests_only")["digests_only"]
	if only.IsScalar() {
		return Audit{All: only.Bool()}
	}
	f := fields(only, "tools", "callers")
	a := Audit{Tools: map[string]bool{}, Callers: map[string]bool{}}
	for _, item := range items(f["tools"]) {
		a.Tools[name(item, item.String())] = true
	}
	for _, item := range items(f["callers"]) {
		if !callerPattern.MatchString(item.String()) {
			item.Failf("a caller is one token of a NATS subject, with no dot, space or wildcard; for all of them, write digests_only: true")
		}
		a.Callers[item.String()] = true
	}
	return a
}
