package setup

import (
	"context"
	"os/exec"
	"syscall"

	"github.com/toolhost/toolhost/internal/install"
)

// runInside runs one of the distribution's programs with root as its "/".
func runInside(ctx context.Context, root string, command []string) error {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Env = "/", []string{"LANG=C.UTF-8"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root}
	_, err := install.Output(cmd)
	return err
}

// useCommonUmask makes what setup installs readable to a sandbox's user,
// whatever the operator's own umask is. It returns the way back.
func useCommonUmask() (restore func()) {
	old := syscall.Umask(0o022)
	return func() { syscall.Umask(old) }
}
