package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/tiers/microvm"
)

const emulationVariable = "TOOLHOST_ALLOW_EMULATION"

// vmFlags choose what runs microVMs.
type vmFlags struct {
	vmm            string
	allowEmulation bool
}

func (f *vmFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.vmm, "vmm", "", "run microVMs on `VMM`, firecracker or qemu (default the first that works)")
	flags.BoolVar(&f.allowEmulation, "allow-emulation", false,
		"where KVM does not work, let QEMU emulate microVMs, which is no security boundary ($"+emulationVariable+"=1)")
}

func (f *vmFlags) check() error {
	if f.vmm != "" && f.vmm != microvm.Firecracker && f.vmm != microvm.QEMU {
		return fmt.Errorf("--vmm %q is neither %s nor %s", f.vmm, microvm.Firecracker, microvm.QEMU)
	}
	return nil
}

func (f *tierFlags) microVMConfig(logger *slog.Logger) microvm.Config {
	sandboxes := f.sandboxConfig(logger)
	allowed, _ := strconv.ParseBool(os.Getenv(emulationVariable)) // anything else is no
	return microvm.Config{
		Config: sandboxes.Config, RunDir: sandboxes.RunDir,
		VMM: f.vm.vmm, AllowEmulation: f.vm.allowEmulation || allowed || f.policy.AllowEmulation,
	}
}

// describeVMM says what runs a microvm tier that works, and why.
func (f *tierFlags) describeVMM(ctx context.Context, emulated bool) string {
	if client, _ := f.driver.choose(true); client != nil {
		defer client.Close()
		if emulated {
			return "through the driver, on QEMU's emulator, which is no security boundary"
		}
		return "through the driver, on KVM"
	}
	why, err := microvm.Choose(ctx, f.microVMConfig(nil))
	if err != nil {
		return err.Error()
	}
	return "on " + why
}
