// Package wheels installs a Python tool's packages into its folder, where a
// review pins them and no call has to fetch them. This machine's pip only
// downloads wheels. They are installed in a sandbox, which has no network.
package wheels

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/yamlfile"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

const (
	requirementsName = "requirements.txt"
	// Folder is where a tool's packages go, in its own folder.
	Folder = "packages"
	// stampName marks Folder as ours to replace, and says what was installed in it.
	stampName = Folder + "/.toolhost"

	maxRequirementsSize = 4 << 20
)

// A Tool is a Python tool with a requirements.txt.
type Tool struct {
	dir          string
	requirements []requirement
}

// Find returns nil unless a tool runs on the python image and has a requirements.txt. Another image brings its own packages.
func Find(m *manifests.Manifest) (*Tool, error) {
	if len(m.Run.Command) == 0 || m.Run.Image != imageref.Python {
		return nil, nil
	}
	t := &Tool{dir: filepath.Dir(m.Path)}
	root, err := os.OpenRoot(t.dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	file := filepath.Join(t.dir, requirementsName)
	data, err := yamlfile.ReadFile(root.OpenFile, requirementsName, maxRequirementsSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", file, yamlfile.Cause(err))
	}
	if t.requirements, err = parseRequirements(file, data); err != nil {
		return nil, err
	}
	onPath := func(word string) bool { return strings.Contains(word, "PYTHONPATH=") && strings.Contains(word, Folder) }
	if len(t.requirements) > 0 && !slices.ContainsFunc(m.Run.Command, onPath) {
		return nil, fmt.Errorf("%s: Python would not find the packages of %s; begin run.command with `env, PYTHONPATH=%s`",
			m.Path, requirementsName, Folder)
	}
	return t, nil
}

func (t *Tool) stamp() []byte {
	hash := sha256.New()
	for _, r := range t.requirements {
		fmt.Fprintf(hash, "%q %q\n", r, r.marker)
	}
	return fmt.Appendf(nil, "toolhost packages 1 %x\n", hash.Sum(nil))
}

// Stale reports whether the packages were installed from other requirements, or never.
func (t *Tool) Stale() bool {
	stamp, err := os.ReadFile(filepath.Join(t.dir, stampName))
	if len(t.requirements) == 0 {
		return err == nil
	}
	return !bytes.Equal(stamp, t.stamp())
}

// Install replaces the packages, or leaves them as they were. It opens a tier only if there are any, and closes it.
func (t *Tool) Install(ctx context.Context, open func(context.Context) (tiers.Tier, error)) error {
	if err := t.install(ctx, open); err != nil {
		return fmt.Errorf("cannot install the packages of %s: %w", t.dir, err)
	}
	return nil
}

func (t *Tool) install(ctx context.Context, open func(context.Context) (tiers.Tier, error)) error {
	root, err := os.OpenRoot(t.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	_, notOurs := root.Stat(stampName)
	if len(t.requirements) == 0 {
		if notOurs == nil {
			return root.RemoveAll(Folder)
		}
		return nil
	}
	if _, err := root.Lstat(Folder); err == nil && notOurs != nil {
		return fmt.Errorf("they go in %q, which toolhost did not make; move it away", Folder)
	}
	tier, err := open(ctx)
	if err != nil {
		return err
	}
	defer tier.Close()
	packed, err := installInSandbox(ctx, tier, t.requirements)
	if err != nil {
		return err
	}

	work := "." + rand.Text() + ".tmp"
	defer root.RemoveAll(work) //nolint:errcheck // the packages are in place, or were never touched
	if err := unpack(root, path.Join(work, Folder), packed); err != nil {
		return err
	}
	if err := root.WriteFile(path.Join(work, stampName), t.stamp(), 0o644); err != nil {
		return err
	}
	if err := root.Rename(Folder, path.Join(work, "old")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return root.Rename(path.Join(work, Folder), Folder)
}

// unpack makes only plain files, and only below dir, whatever the sandbox sent.
func unpack(root *os.Root, dir string, packed []byte) error {
	archive, err := zip.NewReader(bytes.NewReader(packed), int64(len(packed)))
	if err != nil {
		return err
	}
	if err := root.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	room := uint64(manifests.DefaultMaxFolder)
	for _, file := range archive.File {
		if !fs.ValidPath(file.Name) || strings.Contains(file.Name, `\`) {
			return fmt.Errorf("a package has a file named %.80q", file.Name)
		}
		if file.UncompressedSize64 > room {
			return fmt.Errorf("they come to more than %s; put them in an image", units.Size(manifests.DefaultMaxFolder))
		}
		room -= file.UncompressedSize64
		contents, err := file.Open() // which refuses to pass that size
		if err != nil {
			return err
		}
		data, err := io.ReadAll(contents)
		name := path.Join(dir, file.Name)
		if err := errors.Join(err, root.MkdirAll(path.Dir(name), 0o755), root.WriteFile(name, data, 0o644|file.Mode()&0o111)); err != nil {
			return err
		}
	}
	return nil
}
