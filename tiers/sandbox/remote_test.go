package sandbox

import (
	"context"
	"errors"
	"testing"

	"github.com/toolhost/toolhost/manifests"
)

// A measurer is a driver that only keeps the last spec.
type measurer struct {
	Driver
	spec Spec
}

func (m *measurer) Prepare(_ context.Context, spec Spec) (Template, error) {
	m.spec = spec
	return nil, errors.ErrUnsupported
}

// A driver process refuses what is past Largest, so no tool within the limits may come to that.
func TestLargestCoversEveryTool(t *testing.T) {
	driver := &measurer{}
	tier, err := New(driver, t.TempDir(), Config{Pool: PoolConfig{Memory: 1}})
	if err != nil {
		t.Fatal(err)
	}
	for _, limits := range []manifests.Limits{manifests.DefaultLimits(), {Memory: 4 << 30, Output: 1 << 30, CPU: 0.1, Processes: 1, Scratch: 70_001}} {
		for _, module := range []int{0, 1, 8 << 20} {
			tool := &manifests.Tool{Module: make([]byte, module), Manifest: manifests.Manifest{Limits: limits, Files: manifests.Files{Out: true},
				Run: manifests.Run{Command: []string{"cat"}}, Grants: manifests.Grants{Filesystem: manifests.Scratch, Egress: []manifests.Egress{{}}}}}
			if module > 0 {
				tool.Run = manifests.Run{Wasm: "a"}
			}
			calls, _ := tier.spec(tool, "", "", "")
			if driver.spec = calls; module > 0 {
				_, _ = tier.compile(t.Context(), tool, calls)
			}
			most := Largest(limits, int64(module), tier.config.MaxFileBytes)
			for _, s := range []Spec{calls, driver.spec} {
				if s.Memory == 0 || s.Memory > most.Memory || s.In > most.In || s.Tmp > most.Tmp || s.Out > most.Out || s.CPU > most.CPU || s.Processes > most.Processes {
					t.Errorf("%+v is past %+v", s, most)
				}
			}
		}
	}
}
