package sandbox

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

// compileTimeout bounds the compiling of one module.
const compileTimeout = 5 * time.Minute

// withCompiled adds a module's compiled code to its sandboxes, and compiles it
// first if nobody has. The code was made from hostile bytes in a sandbox, so it is
// hostile too: the host only stores it, and only sandboxes of that module see it.
func (t *Tier) withCompiled(ctx context.Context, tool *manifests.Tool, spec Spec) (Spec, error) {
	setup := newSetup(&tool.Manifest, nil)
	// The agent's path names its source, and so the engine's version.
	key, err := json.Marshal([]any{wire.Version, sha256.Sum256(tool.Module), setup.Manifest, spec.Agent, t.driver.Level(), cpuFeatures()})
	if err != nil {
		return Spec{}, err
	}
	name := fmt.Sprintf("modules/%x", sha256.Sum256(key))
	cache, err := install.Dir(t.config.InstallDir).Ensure(ctx, name, func(dir string) error {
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
	spec.Folders = append(spec.Folders, Folder{Source: cache, Target: wire.CacheDir})
	return spec, err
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
	s, err := t.startSession(ctx, template, setup, compileTimeout, func() {})
	if err != nil {
		return nil, err
	}
	defer s.Destroy()
	defer s.Kill()
	result, err := s.call(ctx, tiers.Call{Deadline: time.Now().Add(time.Minute)}, room)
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
