package setup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/toolhost/toolhost/internal/install"
)

var errNoApt = errors.New("this machine has no apt-get")

// apt gets packages from wherever the machine is set up to get them, with the
// signature checks it is set up to make.
type apt struct {
	log *slog.Logger

	mu      sync.Mutex
	updated bool
}

// need installs packages if a program is not on PATH.
func (a *apt) need(ctx context.Context, program string, packages ...string) error {
	if _, err := exec.LookPath(program); err == nil {
		return nil
	}
	a.log.Info("installing " + strings.Join(packages, ", "))
	if err := a.install(ctx, packages); err != nil {
		return fmt.Errorf("%s is missing (install it and run setup again): %w", program, err)
	}
	return nil
}

// download puts packages, and all that they depend on, in a new folder, and returns their paths.
func (a *apt) download(ctx context.Context, dir string, packages []string) ([]string, error) {
	// With an empty status file, apt takes nothing to be installed already.
	status := filepath.Join(dir, "status")
	if err := errors.Join(os.MkdirAll(filepath.Join(dir, "partial"), 0o755), os.WriteFile(status, nil, 0o644)); err != nil {
		return nil, err
	}
	err := a.install(ctx, packages, "--download-only", "-o", "Debug::NoLocking=true",
		"-o", "Dir::State::status="+status, "-o", "Dir::State::extended_states="+status+".extended",
		"-o", "Dir::Cache::archives="+dir, "-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache=")
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	var files []string
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".deb" {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	return files, err
}

// update fetches the package lists, once.
func (a *apt) update(ctx context.Context) error {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return errNoApt
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.updated {
		a.log.Info("updating the package lists")
		// One broken source need not stop packages that come from another.
		if err := aptGet(ctx, "update"); err != nil && ctx.Err() == nil {
			a.log.Warn("going on with the package lists as they are", "error", err)
		}
		a.updated = true
	}
	return nil
}

func (a *apt) install(ctx context.Context, packages []string, flags ...string) error {
	if err := a.update(ctx); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	args := append([]string{"install", "--yes", "--no-install-recommends"}, flags...)
	return aptGet(ctx, append(args, packages...)...)
}

func aptGet(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, "apt-get", append([]string{"-q", "-o", "DPkg::Lock::Timeout=120"}, args...)...)
	cmd.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
	_, err := install.Output(cmd)
	return err
}
