// Package review compares a folder of tools with its lock, and records approvals.
package review

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/toolhost/toolhost/imports"
	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/nearest"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/internal/schema"
	"github.com/toolhost/toolhost/internal/toolfolder"
	"github.com/toolhost/toolhost/internal/wasmfile"
	"github.com/toolhost/toolhost/manifests"
)

// A Survey is the tools in a folder. It keeps their pins and not their code, so it stays small.
type Survey struct {
	// Dir is the folder as the user named it.
	Dir   string
	Tools []*Tool // by name
	// Whole is false if other tools may share the lock.
	Whole bool
	// Root is the folder of all the tools that share the lock, or "" if that is not known.
	Root string

	reader manifests.Reader
}

// A Tool is one folder of a survey.
type Tool struct {
	// Pin has no Code if the tool could not be read, and only a guess at a Name if its manifest could not.
	lockfile.Pin
	Folder string
	// Err is why the tool could not be read, and ManifestOK is true if that was only its code.
	Err        error
	ManifestOK bool
	// Faults is why the tool cannot be approved.
	Faults []string
}

// Read surveys a tool's folder or a folder of them. A broken tool is no error here. Nothing is built or run.
func Read(dir string, reader manifests.Reader) (*Survey, error) {
	folders, err := manifests.Find(dir)
	if errors.Is(err, manifests.ErrNoTools) {
		// A lock with no tools beside it has entries to report and to remove.
		if _, lockErr := os.Stat(lockfile.Locate(dir)); lockErr == nil {
			err = nil
		}
	}
	if err != nil {
		return nil, err
	}
	s := &Survey{Dir: dir, Tools: make([]*Tool, len(folders)), Whole: !toolfolder.IsTool(dir), reader: reader}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, folder := range folders {
		group.Go(func() error {
			s.Tools[i] = readTool(folder, reader)
			return nil
		})
	}
	_ = group.Wait()
	slices.SortStableFunc(s.Tools, func(a, b *Tool) int { return cmp.Compare(a.Name, b.Name) })
	for i := 1; i < len(s.Tools); i++ {
		if a, b := s.Tools[i-1], s.Tools[i]; a.Name == b.Name && a.ManifestOK && b.ManifestOK {
			b.Err, b.ManifestOK = fmt.Errorf("%s and %s share the name %q; give each tool its own", a.Path, b.Path, a.Name), false
		}
	}
	return s, nil
}

func readTool(folder string, reader manifests.Reader) *Tool {
	t := &Tool{Folder: folder}
	tool, err := reader.ReadTool(folder)
	if err == nil {
		t.Pin, t.ManifestOK, t.Faults = lockfile.PinOf(tool), true, faults(folder, tool)
		return t
	}
	if t.Err, t.Name = err, filepath.Base(folder); !manifests.ValidName(t.Name) {
		t.Name = plaintext.Quote(t.Name)
	}
	if m, err := reader.Read(folder); err == nil {
		t.Manifest, t.ManifestOK = *m, true
	}
	return t
}

// faults finds what a worker would refuse, or an approval could not pin.
func faults(folder string, tool *manifests.Tool) (found []string) {
	if module, err := wasmfile.Parse(tool.Module); err == nil {
		for _, imp := range module.Imports {
			if _, err := CheckImport(imp); err != nil {
				found = append(found, err.Error())
				break
			}
		}
	}
	if ref, err := imageref.Parse(folder, tool.Run.Image); err == nil && ref.Kind == imageref.Registry && ref.Digest == "" {
		found = append(found, fmt.Sprintf("the image %q can change under that name; write it as NAME@sha256:DIGEST, which `toolhost setup DIR` prints", ref.Name))
	}
	if _, err := schema.Compile(tool.InputSchema); err != nil {
		found = append(found, fmt.Sprintf("input_schema: %v", err))
	}
	if _, err := schema.Compile(tool.OutputSchema); err != nil {
		found = append(found, fmt.Sprintf("output_schema: %v", err))
	}
	return found
}

// CheckImport returns the reviewed function that an import names, or why there is none.
func CheckImport(imp wasmfile.Import) (imports.Func, error) {
	if imp.Kind != wasmfile.KindFunc {
		return imports.Check(imp.Module, imp.Name, "a "+imp.Kind.String())
	}
	return imports.Check(imp.Module, imp.Name, imp.Type.String())
}

// Only narrows the survey to the named tools, if any are named.
func (s *Survey) Only(names []string) error {
	if len(names) == 0 {
		return nil
	}
	present := s.names()
	for _, name := range names {
		if !present[name] {
			return unknownTool(name, "in "+s.Dir, slices.Sorted(maps.Keys(present)))
		}
	}
	s.Whole = false
	s.Tools = slices.DeleteFunc(s.Tools, func(t *Tool) bool { return !slices.Contains(names, t.Name) })
	return nil
}

func unknownTool(name, where string, names []string) error {
	if meant, ok := nearest.Name(name, names); ok {
		return fmt.Errorf("no tool %s is named %.64q; did you mean %q?", where, name, meant)
	}
	return fmt.Errorf("no tool %s is named %.64q", where, name)
}

func (s *Survey) names() map[string]bool {
	names := make(map[string]bool, len(s.Tools))
	for _, t := range s.Tools {
		names[t.Name] = true
	}
	return names
}

// Err joins the errors of the tools that could not be read.
func (s *Survey) Err() error {
	var errs []error
	for _, t := range s.Tools {
		errs = append(errs, t.Err)
	}
	return errors.Join(errs...)
}

// departed holds the entries whose tools are gone.
type departed struct {
	byName    lockfile.Lock
	byProgram map[string][]*lockfile.Entry
}

func findDeparted(lock lockfile.Lock, present func(name string) bool) departed {
	d := departed{byName: lockfile.Lock{}, byProgram: map[string][]*lockfile.Entry{}}
	for _, name := range lock.Names() {
		if e := lock[name]; !present(name) {
			d.byName[name] = e
			d.byProgram[programOf(&e.Pin)] = append(d.byProgram[programOf(&e.Pin)], e)
		}
	}
	return d
}

func (s *Survey) departed(lock lockfile.Lock) departed {
	// A broken manifest may be any entry's.
	names, sure := s.names(), !slices.ContainsFunc(s.Tools, func(t *Tool) bool { return !t.ManifestOK })
	if !s.Whole {
		sure = sure && slices.ContainsFunc(s.Tools, func(t *Tool) bool { return lock[t.Name] == nil }) && s.addNeighbours(names)
	}
	d := findDeparted(lock, func(name string) bool { return !sure || names[name] })
	if !s.Whole {
		clear(d.byName) // only an old name of these tools is their business
	}
	return d
}

// addNeighbours adds the names of the other tools that share the lock, and reports whether it found them all.
func (s *Survey) addNeighbours(names map[string]bool) bool {
	if s.Root == "" {
		return false
	}
	folders, err := manifests.Find(s.Root)
	for _, folder := range folders {
		m, err := s.reader.Read(folder)
		if err != nil {
			return false
		}
		names[m.Name] = true
	}
	return err == nil
}

// predecessor returns a tool's last approval: its own or, so that a new name sheds nothing, that of the same code under an old one.
func (d departed) predecessor(lock lockfile.Lock, pin *lockfile.Pin) *lockfile.Entry {
	if e := lock[pin.Name]; e != nil {
		return e
	}
	same := d.byProgram[programOf(pin)]
	if len(same) == 0 {
		return nil
	}
	d.byProgram[programOf(pin)] = same[1:]
	delete(d.byName, same[0].Name)
	return same[0]
}

func programOf(pin *lockfile.Pin) string {
	return pin.Code + "\x00" + strings.Join(pin.Run.Command, "\x00")
}
