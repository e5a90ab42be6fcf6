package manifests

// A Tier is a strength of isolation. A greater Tier is stronger, and zero means none was named.
type Tier int

// The tiers, weakest first.
const (
	Process Tier = iota + 1
	Wasm
	GVisor
	MicroVM
)

var tierNames = [...]string{Process: "process", Wasm: "wasm", GVisor: "gvisor", MicroVM: "microvm"}

// String returns the tier's name as manifests and headers spell it.
func (t Tier) String() string {
	if t < Process || t > MicroVM {
		return ""
	}
	return tierNames[t]
}
