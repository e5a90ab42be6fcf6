package sandbox

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

const (
	// compileTimeout bounds the compiling of one module.
	compileTimeout = 5 * time.Minute
	// emulatedCompileTimeout is the same on an emulator, where it takes tens of times longer.
	emulatedCompileTimeout = 45 * time.Minute
	// modulesDir holds compiled code in an installation, and keptModules is how many folders of it outlast their use.
	modulesDir  = "modules"
	keptModules = 64
)

// compiled returns the folder of a module's compiled code, locked against pruning, and compiles
// it first if nobody has. The code was made from hostile bytes in a sandbox, so it is
// hostile too: the host only stores it, and only sandboxes of that module see it.
func (t *Tier) compiled(ctx context.Context, tool *manifests.Tool, spec Spec) (*flock.Flock, error) {
	// The agent's path names its source, and so the engine's version and the folder's format.
	key := sha256.Sum256(fmt.Appendf(nil, "%x %q %s %t %s", sha256.Sum256(tool.Module), spec.Agent, t.Level(), t.Emulated(), cpuFeatures()))
	installation := install.Dir(t.config.InstallDir)
	dir, err := installation.Ensure(ctx, fmt.Sprintf("%s/%x", modulesDir, key), func(dir string) error {
		prune(installation.Path(modulesDir), keptModules)
		files, err := t.compile(ctx, tool, spec)
		if err != nil {
			return err
		}
		entries := make([]manifests.FolderEntry, len(files))
		for i, file := range files {
			entries[i] = manifests.FolderEntry{Path: file.Name, Mode: 0o644, Data: file.Data}
		}
		return writeTree(dir, entries)
	})
	if err != nil {
		return nil, err
	}
	lock := lockOf(dir)
	if err := errors.Join(os.Chtimes(dir, time.Time{}, time.Now()), lock.RLock()); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

func lockOf(dir string) *flock.Flock { return flock.New(dir, flock.SetFlag(os.O_RDONLY)) }

// prune removes compiled code that no tool is using, beyond the folders that were loaded last.
func prune(parent string, keep int) {
	var folders []fs.FileInfo
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.IsDir() && len(info.Name()) == 2*sha256.Size {
			folders = append(folders, info)
		}
	}
	slices.SortFunc(folders, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, folder := range folders[min(keep, len(folders)):] {
		dir := filepath.Join(parent, folder.Name())
		lock := lockOf(dir)
		// It is renamed first, so that half of it is never taken for the whole.
		if locked, _ := lock.TryLock(); locked && os.Rename(dir, dir+".old") == nil {
			_ = os.RemoveAll(dir + ".old")
		}
		_ = lock.Close()
	}
}

// compile runs a sandbox whose one call leaves the compiled code in /out. It has none of the tool's mounts.
func (t *Tier) compile(ctx context.Context, tool *manifests.Tool, calls Spec) ([]tiers.File, error) {
	select {
	case t.compiling <- struct{}{}: // one at a time, as they are outside the pool's budget
		defer func() { <-t.compiling }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	t.config.Logger.Info("compiling in a sandbox", "tool", tool.Name)
	room := 16<<20 + 16*int64(len(tool.Module))
	template, err := t.driver.Prepare(ctx, Spec{
		Root: calls.Root, Agent: calls.Agent, Folders: calls.Folders[:1],
		Tmp: pageSize, Out: room,
		Memory: calls.Memory + 512<<20 + 64*int64(len(tool.Module)), CPU: 2, Processes: calls.Processes,
	})
	if err != nil {
		return nil, err
	}
	defer template.Close()
	setup := newSetup(&tool.Manifest, nil)
	setup.Compile = true
	timeout := compileTimeout
	if t.Emulated() {
		timeout = emulatedCompileTimeout
	}
	s, err := t.startSession(ctx, template, setup, timeout, func() {})
	if err != nil {
		return nil, err
	}
	defer s.Destroy()
	defer s.Kill()
	call := tiers.Call{Deadline: time.Now().Add(time.Minute)}
	if err := s.bind(call); err != nil {
		return nil, err
	}
	result, err := s.call(ctx, call, room)
	return result.Files, err
}

// cpuFeatures tells apart machines that share an installation: compiled code depends on the processor.
func cpuFeatures() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if strings.HasPrefix(line, "flags") || strings.HasPrefix(line, "Features") {
			return line
		}
	}
	return ""
}
