package tiers

// A Sized is a [Runner] that holds memory between calls, besides the tool's code and outside any pool's budget.
type Sized interface {
	// Footprint is how much, in bytes, at most.
	Footprint() int64
}
