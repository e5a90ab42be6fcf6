package host

import (
	"context"
	"slices"

	"github.com/toolhost/toolhost/tiers"
)

// canStandIn reports whether the site may serve in place of a weaker tier.
func (s *site) canStandIn() bool {
	emulator, ok := s.lane.tier.(tiers.Emulator)
	return !ok || !emulator.Emulated()
}

// hasStandIn reports whether the next stronger site may serve when this one cannot.
func (s *site) hasStandIn() bool {
	stronger := s.tool.sites[slices.Index(s.tool.sites, s)+1:]
	return len(stronger) > 0 && stronger[0].canStandIn()
}

// stale reports that a runner of the tool was made from something that has since been replaced.
func (t *tool) stale(ctx context.Context) bool {
	return slices.ContainsFunc(t.current().sites, func(s *site) bool {
		l := s.load.Load()
		if l == nil || !l.finished() {
			return false
		}
		runner, ok := l.runner.(tiers.Perishable)
		return ok && l.err == nil && runner.Stale(ctx)
	})
}
