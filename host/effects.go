package host

import (
	"slices"

	"github.com/toolhost/toolhost/manifests"
)

// describeEffects goes by the grants that a tool really gets. A plugin is held to none, so it may do anything.
func (l *Listing) describeEffects(m *manifests.Manifest) {
	writes := func(method string) bool { return method != "GET" && method != "HEAD" && method != "OPTIONS" }
	l.OpenWorld = m.Run.Plugin != "" || len(m.Grants.Egress) > 0
	l.ReadOnly = m.Run.Plugin == "" && !slices.ContainsFunc(m.Grants.Egress, func(rule manifests.Egress) bool {
		return slices.ContainsFunc(rule.Methods, writes)
	})
	l.Idempotent = m.Idempotent || !l.OpenWorld
	l.FilesOut = m.Files.Out
}
