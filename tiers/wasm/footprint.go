package wasm

// Footprint implements [tiers.Sized].
func (r *runner) Footprint() int64 {
	if r.snapshot == nil {
		return 0
	}
	return int64(r.snapshot.size)
}
