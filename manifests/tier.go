package manifests

import (
	"fmt"
	"strings"

	"github.com/toolhost/toolhost/internal/nearest"
)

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

// ParseTier reads a tier's name in any case: "microvm", "microVM", "micro-vm".
func ParseTier(name string) (Tier, error) {
	plain := strings.ReplaceAll(strings.TrimSpace(name), "-", "")
	for t := Process; t <= MicroVM; t++ {
		if strings.EqualFold(plain, tierNames[t]) {
			return t, nil
		}
	}
	return 0, fmt.Errorf("unknown tier %.60q; %s", name, nearest.Hint(name, tierNames[Process:]))
}

// MarshalText returns the tier's name.
func (t Tier) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText reads a tier's name. No text means no tier.
func (t *Tier) UnmarshalText(text []byte) (err error) {
	if *t = 0; len(text) > 0 {
		*t, err = ParseTier(string(text))
	}
	return err
}
