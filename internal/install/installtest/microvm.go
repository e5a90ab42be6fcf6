package installtest

import (
	"errors"
	"os/exec"
	"runtime"

	"github.com/toolhost/toolhost/internal/vmimage"
)

// CheckQEMU says why microVMs cannot be tested on QEMU on this machine, or returns nil.
func CheckQEMU() error {
	if err := Check(); err != nil {
		return err
	}
	if runtime.GOARCH != "amd64" {
		return errors.New("microVMs need x86-64")
	}
	_, noKernel := vmimage.InstalledKernel("")
	_, noQEMU := exec.LookPath("qemu-system-x86_64")
	return errors.Join(noKernel, noQEMU)
}

// RequireQEMU is [Require] for [CheckQEMU].
func RequireQEMU(t skipper) { require(t, CheckQEMU()) }
