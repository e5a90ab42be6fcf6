package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

const (
	pageSize = 4 << 10
	// agentMemory is the agent's own, and its buffers.
	agentMemory = 24 << 20
)

// spec turns a manifest's grants and limits into a sandbox. The limits are the tool's own, so the agent's needs go on top.
func (t *Tier) spec(tool *manifests.Tool, root, agent, folder string) (Spec, error) {
	limits := tool.Limits
	spec := Spec{
		Root:      root,
		Agent:     agent,
		Folders:   []Folder{{Source: folder, Target: wire.ToolDir}},
		Exec:      tool.Trust.RunsUntrustedCode,
		Memory:    limits.Memory + agentMemory,
		CPU:       limits.CPU,
		Processes: limits.Processes + 2*wire.AgentThreads,
	}
	if tool.Run.Wasm != "" {
		// The engine holds the module to its limit exactly. It needs room for
		// the code, the module's stack and tables, and the output as it grows.
		spec.Memory += 16*int64(len(tool.Module)) + 3*limits.Output + 64<<20
		spec.Processes = 4 * wire.AgentThreads
	}
	if tool.Grants.Filesystem >= manifests.ReadOnly {
		spec.In = t.config.MaxFileBytes + wire.MaxFiles*pageSize
		for _, name := range tool.Grants.Mounts {
			source, err := t.mount(name)
			if err != nil {
				return Spec{}, tiers.Errorf(tiers.Denied, "tool %q cannot have the mount %q: %v", tool.Name, name, err)
			}
			spec.Folders = append(spec.Folders, Folder{Source: source, Target: path.Join(wire.MountsDir, name)})
		}
	}
	if tool.Grants.Filesystem >= manifests.Scratch {
		// One page more than the limit tells a tool that passed it from one that just fits.
		spec.Tmp = wire.ScratchSize(limits.Scratch) + pageSize
		if tool.Files.Out {
			spec.Out = spec.Tmp
		}
	}
	allowForEgress(&spec, &tool.Manifest)
	return spec, nil
}

func (t *Tier) mount(name string) (string, error) {
	if _, remote := t.driver.(Supplier); remote && manifests.ValidName(name) {
		return name, nil
	}
	source := t.config.Mounts[name]
	if source == "" || !fs.ValidPath(name) || name == "." || strings.Contains(name, "/") {
		return "", errors.New("the operator's policy names no such folder; add it under mounts there")
	}
	source, err := filepath.Abs(source)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(source); err != nil || !info.IsDir() {
		t.config.Logger.Error("a mount is not a folder", "mount", name, "path", source, "error", err)
		return "", errors.New("the path that the operator's policy gives for it is not a folder")
	}
	return source, nil
}

// copyFolder writes the very bytes that were read and reviewed, for a sandbox to mount.
func copyFolder(parent string, tool *manifests.Tool) (string, error) {
	dir, err := os.MkdirTemp(parent, "tool-")
	if err != nil {
		return "", err
	}
	entries := tool.Folder
	if tool.Run.Wasm != "" {
		entries = []manifests.FolderEntry{{Path: path.Base(wire.ModulePath), Mode: 0o644, Data: tool.Module}}
	}
	return dir, writeTree(dir, entries)
}

// writeTree fills a folder that every user can read, whatever the umask.
func writeTree(dir string, entries []manifests.FolderEntry) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, e := range entries {
		err := errors.Join(root.MkdirAll(path.Dir(e.Path), 0o755), root.WriteFile(e.Path, e.Data, 0o600), root.Chmod(e.Path, e.Mode&0o755|0o444))
		if err != nil {
			return err
		}
	}
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		return root.Chmod(name, 0o755)
	})
}

// environment is a command's whole environment: the image's, and defaults for what that leaves out.
func environment(image []string) []string {
	env := slices.Clone(image)
	for _, variable := range []string{"HOME=" + wire.TmpDir, "LANG=C.UTF-8"} {
		name, _, _ := strings.Cut(variable, "=")
		if !slices.ContainsFunc(image, func(set string) bool { return strings.HasPrefix(set, name+"=") }) {
			env = append(env, variable)
		}
	}
	return env
}
