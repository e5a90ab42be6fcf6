package setup

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/toolhost/toolhost/internal/install"
)

const (
	shimName = "containerd-shim-runsc-v1"

	// The oldest that setup takes from PATH. Today's shim needs containerd 2,
	// and an older runsc lacks flags that the tier sets.
	oldestContainerd = 2
	oldestRunsc      = 20261203
)

var (
	containerdVersion = regexp.MustCompile(`^containerd \S+ v?(\d+)\.`)
	runscVersion      = regexp.MustCompile(`^runsc version release-(\d{8})\.`)
)

func (in *installer) programs(ctx context.Context) error {
	var programs install.Programs
	patchShim := !canLowerOOMScore()
	runsc := installed(ctx, "runsc", runscVersion, oldestRunsc)
	if shim, err := exec.LookPath(shimName); runsc != "" && err == nil && !patchShim {
		programs.Runsc, programs.Shim = runsc, shim
	} else {
		dir, err := in.buildGVisor(ctx, patchShim)
		if err != nil {
			return fmt.Errorf("gVisor: %w", err)
		}
		programs.Runsc, programs.Shim = filepath.Join(dir, "runsc"), filepath.Join(dir, shimName)
	}
	in.Logger.Info("gVisor is ready", "path", programs.Runsc)

	if programs.Containerd = installed(ctx, "containerd", containerdVersion, oldestContainerd); programs.Containerd == "" {
		dir, err := in.buildContainerd(ctx)
		if err != nil {
			return fmt.Errorf("containerd: %w", err)
		}
		programs.Containerd = filepath.Join(dir, "containerd")
	}
	in.Logger.Info("containerd is ready", "path", programs.Containerd)
	return in.Dir.SetPrograms(programs)
}

// installed returns the path of a program on PATH if its version suits, or else "".
func installed(ctx context.Context, name string, version *regexp.Regexp, oldest int) string {
	path, err := exec.LookPath(name)
	if err != nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	text, err := install.Output(exec.CommandContext(ctx, path, "--version"))
	match := version.FindSubmatch(text)
	if err != nil || match == nil {
		return ""
	}
	if number, err := strconv.Atoi(string(match[1])); err != nil || number < oldest {
		return ""
	}
	return path
}

// canLowerOOMScore tries, in a shell that then exits, what the stock shim
// insists on. It takes CAP_SYS_RESOURCE, which many containers lack.
func canLowerOOMScore() bool {
	return exec.Command("/bin/sh", "-c", "echo -999 >/proc/self/oom_score_adj").Run() == nil
}
