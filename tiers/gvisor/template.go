//go:build linux

package gvisor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/toolhost/toolhost/tiers/sandbox"
)

// What gVisor itself needs, which the host's cgroup counts with the tool's.
const (
	kernelMemory  = 48 << 20
	processMemory = 512 << 10
	kernelThreads = 128
)

// A template is a Spec. Sandboxes share nothing that has to be made for them.
type template struct {
	driver *driver
	spec   sandbox.Spec
}

func (d *driver) Prepare(_ context.Context, spec sandbox.Spec) (sandbox.Template, error) {
	spec.CPU = min(spec.CPU, d.maxCPU)
	return &template{driver: d, spec: spec}, nil
}

// Memory counts scratch space, which is in memory, once: /tmp and /out share the tool's limit.
func (t *template) Memory() int64 {
	return t.spec.Memory + max(t.spec.Tmp, t.spec.Out) + kernelMemory + processMemory*int64(min(t.spec.Processes, 1024))
}

// hostThreads is a backstop: it counts gVisor's threads on the host, and RLIMIT_NPROC the tool's own.
func (t *template) hostThreads() int64 {
	return min(kernelThreads+4*int64(t.spec.Processes)+8*int64(t.spec.CPU), 1<<21)
}

// startCPU holds until a call is bound, so that a small share does not slow the start.
func (t *template) startCPU() float64 { return min(max(t.spec.CPU, 2), t.driver.maxCPU) }

func (t *template) Close() error { return nil }

// makeMountPoints fills a sandbox's folder with what its mounts need, open to every user whatever the umask.
func (t *template) makeMountPoints(dir string) error {
	errs := []error{os.MkdirAll(filepath.Join(dir, inboxPath), 0o755), os.WriteFile(filepath.Join(dir, agentPath), nil, 0o644)}
	for _, folder := range t.spec.Folders {
		errs = append(errs, os.MkdirAll(filepath.Join(dir, folder.Target), 0o755))
	}
	errs = append(errs, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Chmod(path, 0o755))
	}))
	return errors.Join(errs...)
}
