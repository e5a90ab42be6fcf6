package install

import (
	"context"
	"crypto/sha256"
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/toolhost/toolhost"
)

const (
	modulePath   = "github.com/toolhost/toolhost"
	agentName    = "toolhost-guest"
	agentPackage = "cmd/" + agentName
)

var agentSource = sync.OnceValues(func() (source, error) {
	return readSource(toolhost.AgentSource(), agentPackage)
})

// Agent returns the path of the static guest agent that matches this program,
// and builds it if it is not there. An agent is kept under the digest of its
// source, so one left by another version is never taken for it.
func (d Dir) Agent(ctx context.Context, log *slog.Logger) (string, error) {
	src, err := agentSource()
	if err != nil {
		return "", err
	}
	dir, err := d.Ensure(ctx, "agents/"+src.digest(), func(dir string) error {
		if log != nil {
			log.Info("building the guest agent")
		}
		return src.build(ctx, agentPackage, filepath.Join(dir, agentName))
	})
	if err != nil {
		return "", fmt.Errorf("this version's guest agent is not installed (run `toolhost setup` as root): %w", err)
	}
	return filepath.Join(dir, agentName), nil
}

// source maps the paths of a module's files to their contents.
type source map[string][]byte

// readSource reads one package of this module and those of it that it imports.
func readSource(module fs.FS, pkg string) (source, error) {
	src := source{}
	for _, name := range []string{"go.mod", "go.sum"} {
		data, err := fs.ReadFile(module, name)
		if err != nil {
			return nil, err
		}
		src[name] = data
	}
	return src, src.addPackage(module, pkg, map[string]bool{})
}

func (s source) addPackage(module fs.FS, pkg string, seen map[string]bool) error {
	if seen[pkg] {
		return nil
	}
	seen[pkg] = true
	entries, err := fs.ReadDir(module, pkg)
	if err != nil {
		return fmt.Errorf("the agent needs a package that source.go does not embed: %w", err)
	}
	for _, entry := range entries {
		name := path.Join(pkg, entry.Name())
		if entry.IsDir() || strings.HasSuffix(name, "_test.go") {
			continue
		}
		if s[name], err = fs.ReadFile(module, name); err != nil {
			return err
		}
		if path.Ext(name) != ".go" {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, s[name], parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			if imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), modulePath+"/"); ours {
				if err := s.addPackage(module, imported, seen); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (s source) digest() string {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(s)) {
		fmt.Fprintf(hash, "%q %d\n%s", name, len(s[name]), s[name])
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}

func (s source) build(ctx context.Context, pkg, output string) error {
	work := output + ".src"
	defer os.RemoveAll(work)
	for name, data := range s {
		file := filepath.Join(work, filepath.FromSlash(name))
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(file, data, 0o644); err != nil {
			return err
		}
	}
	if _, err := Go(ctx, work, "auto", "build", "-ldflags=-s -w", "-o", output, "./"+pkg); err != nil {
		return err
	}
	// Whatever the umask, the sandbox's user must be able to run it.
	return os.Chmod(output, 0o755)
}
