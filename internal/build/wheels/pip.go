package wheels

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

//go:embed install.py
var installScript []byte

func installer() *manifests.Tool {
	limits := manifests.DefaultLimits()
	limits.Memory, limits.Scratch, limits.Timeout = 512<<20, 3*manifests.DefaultMaxFolder, 10*time.Minute
	return &manifests.Tool{
		Manifest: manifests.Manifest{
			Name: "pip", Run: manifests.Run{Command: []string{"python3", "install.py"}, Image: imageref.Python}, Limits: limits,
			Files: manifests.Files{In: []string{"wheels"}, Out: true}, Grants: manifests.Grants{Filesystem: manifests.Scratch},
		},
		Folder: []manifests.FolderEntry{{Path: "install.py", Mode: 0o644, Data: installScript}},
		Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(installScript)),
	}
}

// A python is the sandbox's, as install.py describes it.
type python struct {
	Version   string
	Platforms []string
	Holds     []bool // for each requirement, whether its marker does
}

// installInSandbox returns a zip file of the installed packages.
func installInSandbox(ctx context.Context, tier tiers.Tier, requirements []requirement) ([]byte, error) {
	runner, err := tier.Load(ctx, installer())
	if err != nil {
		return nil, err
	}
	defer runner.Close()
	run := func(key string, value any, files []tiers.File) (tiers.Result, error) {
		input, _ := json.Marshal(map[string]any{key: value}) // only strings
		return runner.Run(ctx, tiers.Call{ID: key, Input: input, Files: files})
	}

	markers := make([]string, len(requirements))
	for i, r := range requirements {
		markers[i] = r.marker
	}
	result, err := run("markers", markers, nil)
	if err != nil {
		return nil, err
	}
	var target python
	if err := json.Unmarshal(result.Output, &target); err != nil || len(target.Holds) != len(requirements) {
		return nil, fmt.Errorf("the sandbox described its Python as %.200q", result.Output)
	}
	var wanted strings.Builder
	for i, r := range requirements {
		if target.Holds[i] {
			wanted.WriteString(r.String())
		}
	}
	wheels, err := download(ctx, target, wanted.String())
	if err != nil {
		return nil, err
	}
	if result, err = run("requirements", wanted.String(), wheels); err != nil {
		return nil, err
	}
	if len(result.Files) != 1 {
		return nil, fmt.Errorf("the sandbox returned %d files", len(result.Files))
	}
	return result.Files[0].Data, nil
}

// download goes through pip, which knows the user's index, proxy and login. A source package would run its setup.py.
func download(ctx context.Context, target python, requirements string) (wheels []tiers.File, err error) {
	if requirements == "" {
		return nil, nil
	}
	dir, err := os.MkdirTemp("", "toolhost-wheels-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if err := os.WriteFile(filepath.Join(dir, requirementsName), []byte(requirements), 0o600); err != nil {
		return nil, err
	}
	args := []string{"-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-input", "--no-deps", "--require-hashes",
		"--only-binary=:all:", "--implementation=cp", "--python-version=" + target.Version, "--dest=wheels", "--requirement=" + requirementsName}
	for _, platform := range target.Platforms {
		args = append(args, "--platform="+platform)
	}
	cmd := exec.CommandContext(ctx, "python3", args...)
	cmd.Dir, cmd.WaitDelay = dir, time.Second
	switch out, err := cmd.CombinedOutput(); {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case errors.Is(err, exec.ErrNotFound) || bytes.Contains(out, []byte("No module named pip")):
		return nil, errors.New("there is no python3 with pip on PATH to download them; install one, as with `apt-get install python3-pip`")
	case err != nil:
		return nil, fmt.Errorf("pip found no wheel for Python %s on Linux with a listed hash (source packages are never built):\n%s",
			target.Version, bytes.TrimSpace(out))
	}
	entries, err := os.ReadDir(filepath.Join(dir, "wheels"))
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, "wheels", entry.Name()))
		if err != nil {
			return nil, err
		}
		wheels = append(wheels, tiers.File{Name: entry.Name(), Data: data})
	}
	return wheels, err
}
