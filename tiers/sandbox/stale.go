package sandbox

import (
	"context"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// Stale implements [tiers.Perishable]: setup has replaced the tool's builtin image, or something that its template was made from.
func (r *runner) Stale(ctx context.Context) bool {
	if template, ok := r.template.(tiers.Perishable); ok && template.Stale(ctx) {
		return true
	}
	ref, err := imageref.Parse(".", r.setup.Manifest.Run.Image)
	if err != nil || ref.Kind != imageref.Builtin {
		return false // any other is pinned by the tool itself
	}
	now, _, err := r.tier.image(ctx, &manifests.Tool{Manifest: r.setup.Manifest})
	return err == nil && now.Root != r.root
}
