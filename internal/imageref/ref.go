// Package imageref says what a manifest's run.image names, and pins an image
// that is kept in the tool's folder. It fetches and unpacks nothing.
package imageref

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/toolhost/toolhost/internal/lazyregexp"
)

// The images that setup makes.
const (
	Base   = "base"
	Python = "python"
)

// A Kind is where an image comes from.
type Kind int

// The kinds of image.
const (
	// Builtin is made by setup, and is the operator's to patch.
	Builtin Kind = iota + 1
	// Registry is pulled by name.
	Registry
	// Local is an archive, an OCI layout or a root folder in the tool's folder.
	Local
)

// A Ref is a checked run.image.
type Ref struct {
	Kind Kind
	// Name is the builtin's name, the whole registry reference, or a clean relative path.
	Name string
	// Digest is the "sha256:..." that a registry reference ends in, if it does.
	Digest string
}

var (
	looksLocal    = lazyregexp.New(`^[./~]|\.(tar|tar\.gz|tgz|tar\.zst)$`)
	looksRegistry = lazyregexp.New(`^[A-Za-z0-9\[][A-Za-z0-9._:/\[\]-]{0,400}(?:@(sha256:[0-9a-f]{64}))?$`)
)

// Parse reads the run.image of the tool in toolDir. Empty means [Base].
// A path must stay inside toolDir, since a manifest may come from anyone.
func Parse(toolDir, image string) (Ref, error) {
	switch image {
	case "", Base:
		return Ref{Kind: Builtin, Name: Base}, nil
	case Python:
		return Ref{Kind: Builtin, Name: Python}, nil
	}
	name := path.Clean(image)
	if !fs.ValidPath(name) || name == "." || name[0] == '~' {
		return Ref{}, fmt.Errorf("image %q is not inside the tool's folder (move it there, or push it to a registry)", image)
	}
	root, err := os.OpenRoot(toolDir)
	if err != nil {
		return Ref{}, err
	}
	defer root.Close()
	if _, err := root.Lstat(name); err == nil || looksLocal().MatchString(image) {
		if _, err := root.Stat(name); errors.Is(err, fs.ErrNotExist) {
			return Ref{}, fmt.Errorf("image %q is not in %s", image, toolDir)
		} else if err != nil {
			return Ref{}, fmt.Errorf("image %q must be inside the tool's folder, links included: %w", image, err)
		}
		return Ref{Kind: Local, Name: name}, nil
	}
	if lower := strings.ToLower(image); lower == Base || lower == Python {
		return Ref{Kind: Builtin, Name: lower}, nil // no registry allows capitals in a name
	}
	match := looksRegistry().FindStringSubmatch(image)
	if match == nil || strings.Contains(image, "://") {
		return Ref{}, fmt.Errorf("image %q is none of base, python, a path in the tool's folder, or HOST/NAME[:TAG][@sha256:DIGEST]", image)
	}
	return Ref{Kind: Registry, Name: image, Digest: match[1]}, nil
}
