package conformance

import (
	"context"
	"path/filepath"
	"sync"
	"testing"

	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/microvm"
)

const machines = commands | files | sandboxes

// QEMU uses KVM where that works, and otherwise emulates.
var machineSubjects = []subject{
	{name: "qemu", can: machines, require: requireQEMU, open: openMicroVM(microvm.QEMU, 0)},
	{name: "qemu-warm", can: machines | pooled, slow: true, require: requireQEMU, open: openMicroVM(microvm.QEMU, 1)},
	{name: "firecracker", can: machines, require: requireFirecracker, open: openMicroVM(microvm.Firecracker, 0)},
	{name: "firecracker-warm", can: machines | pooled, require: requireFirecracker, open: openMicroVM(microvm.Firecracker, 1)},
}

func requireQEMU(t testing.TB) { installtest.RequireQEMU(t) }

var findFirecracker = sync.OnceValues(func() (string, error) {
	return microvm.Choose(context.Background(), microvm.Config{VMM: microvm.Firecracker, RunDir: filepath.Join(workDir, "probe")})
})

// requireFirecracker skips even in CI, which may have no KVM.
func requireFirecracker(t testing.TB) {
	if _, err := findFirecracker(); err != nil {
		t.Skip(err)
	}
}

func openMicroVM(vmm string, warm int) func(string, map[string]string) (tiers.Tier, error) {
	return func(dir string, mounts map[string]string) (tiers.Tier, error) {
		return microvm.New(context.Background(), microvm.Config{RunDir: dir, VMM: vmm, AllowEmulation: true, Config: sandboxConfig(warm, mounts)})
	}
}
