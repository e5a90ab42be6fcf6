package manifests

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/internal/toolfolder"
	"github.com/toolhost/toolhost/internal/wasmfile"
	"github.com/toolhost/toolhost/internal/yamlfile"
)

// An Error is a fault in a tool's folder, with its Path, Line and Message.
// Every error from [Read], [ReadTool] and [Find] is one.
type Error = yamlfile.Error

// The ceilings of a zero [Reader], in bytes.
const (
	DefaultMaxManifest = 1 << 20
	DefaultMaxModule   = 64 << 20
	DefaultMaxFolder   = 256 << 20
)

// A Reader reads tools within ceilings, in bytes. A zero ceiling means the default.
type Reader struct {
	MaxManifest int64 // also for each schema
	MaxModule   int64
	MaxFolder   int64
}

// Read reads the manifest in a tool's folder, within the default ceilings.
func Read(dir string) (*Manifest, error) { return Reader{}.Read(dir) }

// ReadTool reads a tool's manifest and code, within the default ceilings.
func ReadTool(dir string) (*Tool, error) { return Reader{}.ReadTool(dir) }

// Read reads the manifest in a tool's folder. Its code need not be built yet.
func (r Reader) Read(dir string) (*Manifest, error) {
	root, err := openFolder(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	m, _, err := r.readManifest(root)
	return m, err
}

// ReadTool reads a tool's manifest and the very bytes that will run. If the
// code is not built, the error matches [fs.ErrNotExist].
func (r Reader) ReadTool(dir string) (*Tool, error) {
	root, err := openFolder(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	m, text, err := r.readManifest(root)
	if err != nil {
		return nil, err
	}
	tool := &Tool{Manifest: *m}
	key, read := "command", r.readFolder
	if m.Run.Wasm != "" {
		key, read = "wasm", r.readModule
	} else if m.Run.Plugin != "" {
		key = "plugin"
	}
	if fault := read(root, tool); fault != nil {
		doc, _ := yamlfile.Parse(m.Path, text) // it parsed a moment ago
		fault.Path, fault.Line, fault.Message = m.Path, doc.Get("run").Get(key).Line(), "run."+key+": "+fault.Message
		return nil, fault
	}
	return tool, nil
}

// openFolder confines every later read to the folder, whatever links it holds.
func openFolder(dir string) (*os.Root, error) {
	root, err := os.OpenRoot(toolfolder.Of(dir))
	if err != nil {
		return nil, folderError(dir, err)
	}
	return root, nil
}

func folderError(dir string, err error) error {
	return &Error{Path: dir, Message: fmt.Sprintf("%v; name a folder that holds a tool.yaml", yamlfile.Cause(err)), Err: err}
}

func (r Reader) readManifest(root *os.Root) (*Manifest, []byte, error) {
	names := toolfolder.Manifests(root.Name())
	switch len(names) {
	case 0:
		return nil, nil, &Error{Path: root.Name(), Message: "there is no tool.yaml in this folder; name a tool's folder", Err: fs.ErrNotExist}
	case 2:
		return nil, nil, &Error{Path: root.Name(), Message: "there is both a tool.yaml and a tool.yml; remove one"}
	}
	readFile := func(name string) ([]byte, error) {
		return yamlfile.ReadFile(root.OpenFile, name, cmp.Or(r.MaxManifest, DefaultMaxManifest))
	}
	file := filepath.Join(root.Name(), names[0])
	text, err := readFile(names[0])
	if err != nil {
		return nil, nil, &Error{Path: file, Message: describeReadError(names[0], err, "manifest"), Err: err}
	}
	m, err := parse(file, text, readFile)
	return m, text, err
}

func (r Reader) readModule(root *os.Root, tool *Tool) *Error {
	name := tool.Run.Wasm
	binary, err := yamlfile.ReadFile(root.OpenFile, name, cmp.Or(r.MaxModule, DefaultMaxModule))
	if errors.Is(err, fs.ErrNotExist) {
		return &Error{Message: fmt.Sprintf("%q does not exist; build it with `toolhost build`, or correct its name", name), Err: err}
	} else if err != nil {
		return &Error{Message: describeReadError(name, err, "module"), Err: err}
	}
	module, err := wasmfile.Parse(binary)
	if err != nil {
		return &Error{Message: fmt.Sprintf("%q: %v", name, err)}
	}
	stored, err := module.Description()
	if err != nil {
		return &Error{Message: fmt.Sprintf("%q: %v", name, err)}
	}
	for _, schema := range []struct {
		into   *[]byte
		stored []byte
	}{{(*[]byte)(&tool.InputSchema), stored.InputSchema}, {(*[]byte)(&tool.OutputSchema), stored.OutputSchema}} {
		if *schema.into != nil || schema.stored == nil || string(schema.stored) == "null" {
			continue
		}
		if ceiling := cmp.Or(r.MaxManifest, DefaultMaxManifest); int64(len(schema.stored)) > ceiling {
			return &Error{Message: describeReadError("the module's schema", &yamlfile.CeilingError{Ceiling: ceiling}, "manifest")}
		}
		if *schema.into, err = yamlfile.ParseJSON("the module's schema", schema.stored); err != nil {
			return &Error{Message: err.Error()}
		}
	}
	for _, imp := range module.Imports {
		tool.Imports = append(tool.Imports, imp.Module+"."+imp.Name)
	}
	slices.Sort(tool.Imports)
	tool.Imports = slices.Compact(tool.Imports)
	tool.Module, tool.Digest = binary, fmt.Sprintf("sha256:%x", sha256.Sum256(binary))
	return nil
}

// describeReadError says why a file of the folder could not be read. Ceiling is the policy's key for its size.
func describeReadError(name string, err error, ceiling string) string {
	if _, ok := errors.AsType[*yamlfile.CeilingError](err); ok {
		return fmt.Sprintf("cannot read %q: %v; make it smaller, or raise ceilings.%s in the operator's policy", name, err, ceiling)
	}
	// os.Root has no error value for this.
	if strings.Contains(yamlfile.Cause(err).Error(), "escapes from parent") {
		return fmt.Sprintf("%q is a link that is absolute or leads outside the tool's folder; copy the file in", name)
	}
	return fmt.Sprintf("cannot read %q: %v", name, yamlfile.Cause(err))
}

func beside(file, name string) string {
	return filepath.Join(filepath.Dir(file), filepath.FromSlash(name))
}
