package setup

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/toolhost/toolhost/internal/install"
)

// A module is pinned by its checksum, and its own go.sum pins what it needs.
type module struct{ path, version, sum string }

var (
	gvisorModule = module{
		"gvisor.dev/gvisor", "v0.0.0-20261203234649-79e94b173005", "h1:UB7BjhvxLhMJ5tJnSIZvt4OlcQriSEV1LICkQB7H2yE=",
	}
	containerdModule = module{
		"github.com/containerd/containerd/v2", "v2.4.2", "h1:p6Qg+xbEz8lvwdhHDx0U469xENvp4LgGBx+E7djXkGw=",
	}
)

// toolchain is the Go that gVisor needs. The go command fetches it as a module.
const toolchain = "go1.27.3"

// The one change to gVisor, made only where the stock shim cannot start: it
// carries on when it is not allowed to lower its own OOM score.
const (
	shimFile    = "pkg/shim/v1/manager.go"
	shimStock   = "sys.SetOOMScore(cmd.Process.Pid, oomScoreMax); err != nil {"
	shimPatched = "sys.SetOOMScore(cmd.Process.Pid, oomScoreMax); err != nil && !errors.Is(err, os.ErrPermission) {"
)

func (in *installer) buildGVisor(ctx context.Context, patchShim bool) (string, error) {
	name := "programs/gvisor-" + gvisorModule.version
	if patchShim {
		name += "-patched"
	}
	return in.Dir.Ensure(ctx, name, func(dir string) error {
		if err := in.apt.need(ctx, "gcc", "gcc", "libc6-dev"); err != nil {
			return err
		}
		source := filepath.Join(dir, "source")
		defer os.RemoveAll(source)
		if err := in.fetch(ctx, gvisorModule, source); err != nil {
			return err
		}
		if patchShim {
			in.Logger.Info("without CAP_SYS_RESOURCE the stock shim cannot start, so ours will leave its OOM score alone")
			if err := replaceOnce(filepath.Join(source, shimFile), shimStock, shimPatched); err != nil {
				return err
			}
		}
		for _, program := range []struct{ output, pkg string }{
			{"runsc", "./runsc"},
			{"gvisor-bin/gvisor_sentry", "./runsc/cmd/sentry"},
			{shimName, "./shim"},
		} {
			if err := in.compile(ctx, source, filepath.Join(dir, program.output), program.pkg); err != nil {
				return err
			}
		}
		for output, file := range map[string]string{
			"gvisor-bin/gvisor-sentry-prewarmer": "runsc/prewarmer/prewarmer.c",
			"gvisor-bin/gvisor-proc-umounter":    "runsc/procumounter/procumounter.c",
		} {
			gcc := exec.CommandContext(ctx, "gcc", "-Os", "-ffreestanding", "-fno-stack-protector", "-static", "-nostdlib",
				"-o", filepath.Join(dir, output), filepath.Join(source, file))
			if _, err := install.Output(gcc); err != nil {
				return err
			}
		}
		return nil
	})
}

func (in *installer) buildContainerd(ctx context.Context) (string, error) {
	return in.Dir.Ensure(ctx, "programs/containerd-"+containerdModule.version, func(dir string) error {
		source := filepath.Join(dir, "source")
		defer os.RemoveAll(source)
		if err := in.fetch(ctx, containerdModule, source); err != nil {
			return err
		}
		return in.compile(ctx, source, filepath.Join(dir, "containerd"), "-tags=no_cri,no_devmapper,no_zfs,no_tracing", "./cmd/containerd")
	})
}

// fetch copies a module into a new folder, since the module cache is read-only.
func (in *installer) fetch(ctx context.Context, m module, dir string) error {
	return in.step("fetching "+m.path+" "+m.version, false, func() error {
		text, err := install.Go(ctx, "/", toolchain, "mod", "download", "-json", m.path+"@"+m.version)
		if err != nil {
			return err
		}
		var fetched struct{ Dir, Sum string }
		if err := json.Unmarshal(text, &fetched); err != nil {
			return err
		}
		if fetched.Sum != m.sum {
			return fmt.Errorf("%s has the checksum %s, not the pinned %s (check GOPROXY)", m.path, fetched.Sum, m.sum)
		}
		return os.CopyFS(dir, os.DirFS(fetched.Dir))
	})
}

func (in *installer) compile(ctx context.Context, source, output string, args ...string) error {
	return in.step("building "+filepath.Base(output), false, func() error {
		flags := []string{"build", "-ldflags=-s -w", "-o", output}
		_, err := install.Go(ctx, source, toolchain, append(flags, args...)...)
		return err
	})
}

func replaceOnce(file, old, replacement string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if n := bytes.Count(text, []byte(old)); n != 1 {
		return fmt.Errorf("%s has the line to change %d times, not once", file, n)
	}
	return os.WriteFile(file, bytes.Replace(text, []byte(old), []byte(replacement), 1), 0o644)
}
