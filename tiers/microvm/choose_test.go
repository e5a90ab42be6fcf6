//go:build linux

package microvm

import (
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/tiers/microvm/internal/qemu"
	"github.com/toolhost/toolhost/tiers/microvm/internal/standin"
)

func TestChoice(t *testing.T) {
	installtest.RequireQEMU(t)
	t.Parallel()
	const (
		hangs = "exec /bin/sleep 600"
		fails = "echo failed to initialize kvm >&2; exit 1"
	)
	for name, c := range map[string]struct {
		flags, qemu, firecracker string
		config                   Config
		works                    bool
		words                    string
	}{
		// A probe would not end in time, so these show that there was none.
		"no flag":                   {"", hangs, "1.16.1", Config{}, false, "no vmx or svm flag); use a machine where KVM works or"},
		"no flag, emulating":        {"", hangs, "1.16.1", Config{AllowEmulation: true}, true, "emulator, which is no security boundary; not KVM"},
		"Firecracker or nothing":    {"", hangs, "1.16.1", Config{VMM: Firecracker, AllowEmulation: true}, false, "no vmx or svm flag"},
		"a KVM that hangs":          {"vmx", hangs, "", Config{}, false, "not QEMU on KVM: a trial guest did not boot: it gave no answer in"},
		"a KVM that fails":          {"svm", fails, "", Config{AllowEmulation: true}, true, "failed to initialize kvm"},
		"nothing installed":         {"vmx", "", "", Config{AllowEmulation: true}, false, "not both on PATH (install a release from 1.14 to 1.16); not QEMU"},
		"an old Firecracker":        {"vmx", "", "1.13.2", Config{}, false, "it is 1.13.2; install a release from 1.14 to 1.16"},
		"Firecracker with no vsock": {"vmx", "", "1.16.0", Config{}, false, "install 1.16.1"},
		"an unknown VMM":            {"", "", "", Config{VMM: "xen"}, false, `no VMM named "xen"`},
	} {
		t.Run(name, func(t *testing.T) {
			dir := openFolder(t)
			h := pretendHost(t, dir, c.flags)
			if c.flags != "" && c.qemu == hangs {
				h.patience = 300 * time.Millisecond
			}
			if c.qemu != "" {
				writeFile(t, dir+"/"+qemu.Program, "#!/bin/sh\n"+c.qemu, 0o755)
			}
			if c.firecracker != "" {
				if err := standin.Install(dir, c.firecracker); err != nil {
					t.Fatal(err)
				}
			}
			c.config.RunDir = dir
			d, err := newDriver(t.Context(), c.config.withDefaults(), h)
			if err == nil {
				defer d.Close()
			}
			switch {
			case !c.works:
				wantError(t, err, c.words)
			case err != nil:
				t.Error(err)
			case !d.emulated || !strings.Contains(d.why, c.words):
				t.Errorf("it chose %s", d.why)
			}
		})
	}
}

func TestSizesAreShared(t *testing.T) {
	for need, want := range map[int64]int64{1: 256, 256: 256, 257: 512, 1024: 1024, 1025: 2048, 5000: 5120} {
		if got := guestMemory(need<<20) >> 20; got != want {
			t.Errorf("%d MiB became %d, not %d", need, got, want)
		}
	}
	for share, want := range map[float64]int{0.01: 1, 1: 1, 1.5: 2, 3: 4, 100: 32} {
		if got := guestCPUs(share); got != want {
			t.Errorf("%g cores became %d, not %d", share, got, want)
		}
	}
}
