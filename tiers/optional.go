package tiers

import "context"

// An Emulator is a [Tier] or a [Runner] whose sandboxes may have an emulated
// processor. That is no security boundary, so such a tier never stands in for another.
type Emulator interface {
	// Emulated is false only if the processor is known to be real.
	Emulated() bool
}

// A Perishable is a [Runner] made from things that an operator can replace, such as an image or a kernel.
type Perishable interface {
	// Stale reports that loading the tool again would use something newer.
	Stale(ctx context.Context) bool
}
