package build

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/internal/build/derive"
	"github.com/toolhost/toolhost/internal/wasmfile"
)

// findings are what an SDK tool's source says of it.
type findings struct {
	description wasmfile.Description
	// seededAt is where an initialiser draws a random number, if one does.
	seededAt string
}

// A program is a tool's source with its types. They are worked out from the text
// and not from the compiler's output, whose format changes between releases of Go.
type program struct {
	*source
	fset    *token.FileSet
	info    types.Info
	checked map[string]*types.Package
	files   []*ast.File // those whose functions were checked too
}

func (s *source) analyse() (findings, error) {
	p := &program{source: s, fset: token.NewFileSet(), checked: map[string]*types.Package{"unsafe": types.Unsafe}}
	p.info = types.Info{Instances: map[*ast.Ident]types.Instance{}, Uses: map[*ast.Ident]types.Object{}, Defs: map[*ast.Ident]types.Object{}}
	mayDraw := slices.ContainsFunc(s.packages, func(pkg goPackage) bool {
		return !pkg.Standard && pkg.ImportPath != sdkPath && slices.ContainsFunc(pkg.Imports, isRandomPackage)
	})
	for _, pkg := range s.packages {
		if !isPlumbing(pkg) {
			p.check(pkg, !pkg.Standard && pkg.ImportPath != sdkPath && (mayDraw || slices.Contains(pkg.Imports, sdkPath)))
		}
	}

	call, err := p.registration()
	if err != nil {
		return findings{}, err
	}
	found := findings{seededAt: p.drawAtInit()}
	handler := p.info.Instances[call].TypeArgs
	if found.description.InputSchema, err = derive.Schema(handler.At(0), derive.Input, call.Pos()); err == nil {
		found.description.OutputSchema, err = derive.Schema(handler.At(1), derive.Output, call.Pos())
	}
	if fault, ok := errors.AsType[*derive.Error](err); ok {
		return findings{}, p.errorAt(fault.Pos, fault.Message)
	}
	return found, err
}

// isPlumbing marks the bulk of the standard library, which has no type that JSON carries.
func isPlumbing(pkg goPackage) bool {
	path := pkg.ImportPath
	return pkg.Standard && (path == "unsafe" || path == "runtime" || path == "syscall" ||
		strings.HasPrefix(path, "vendor/") || strings.Contains(path, "internal/"))
}

// check ignores errors: the compiler has passed this code, so they come from the packages left out.
func (p *program) check(pkg goPackage, functions bool) {
	var files []*ast.File
	for _, name := range pkg.GoFiles {
		if file, _ := parser.ParseFile(p.fset, filepath.Join(pkg.Dir, name), nil, parser.SkipObjectResolution); file != nil {
			files = append(files, file)
		}
	}
	config := types.Config{
		IgnoreFuncBodies: !functions,
		Error:            func(error) {},
		Sizes:            types.SizesFor("gc", "wasm"),
		Importer: importerFunc(func(path string) (*types.Package, error) {
			if imported := p.checked[cmp.Or(pkg.ImportMap[path], path)]; imported != nil {
				return imported, nil
			}
			return nil, errors.ErrUnsupported
		}),
	}
	var info *types.Info
	if functions {
		info, p.files = &p.info, append(p.files, files...)
	}
	p.checked[pkg.ImportPath], _ = config.Check(pkg.ImportPath, p.fset, files, info)
}

type importerFunc func(path string) (*types.Package, error)

func (f importerFunc) Import(path string) (*types.Package, error) { return f(path) }

func isHandle(object types.Object) bool {
	return object != nil && object.Pkg() != nil && object.Pkg().Path() == sdkPath && object.Name() == "Handle"
}

// registration finds the one use of tool.Handle.
func (p *program) registration() (*ast.Ident, error) {
	var uses []*ast.Ident
	for name := range p.info.Instances {
		if isHandle(p.info.Uses[name]) {
			uses = append(uses, name)
		}
	}
	slices.SortFunc(uses, func(a, b *ast.Ident) int { return cmp.Compare(a.Pos(), b.Pos()) })
	if len(uses) == 0 {
		return nil, errors.New("nothing calls tool.Handle; add `func init() { tool.Handle(yourHandler) }`")
	}
	if len(uses) > 1 {
		return nil, p.errorAt(uses[1].Pos(), "a second tool.Handle; a module is one tool, so give each handler its own folder")
	}
	main, _ := p.checked[p.packages[len(p.packages)-1].ImportPath].Scope().Lookup("main").(*types.Func)
	if main != nil && main.Scope() != nil && main.Scope().Contains(uses[0].Pos()) {
		return nil, p.errorAt(uses[0].Pos(), "tool.Handle is called in main, which never runs in a tool; call it in `func init()`, and leave main empty")
	}
	return uses[0], nil
}

func (p *program) errorAt(pos token.Pos, message string) error {
	at := p.fset.Position(pos)
	if relative, err := filepath.Rel(p.dir, at.Filename); err == nil && filepath.IsLocal(relative) {
		at.Filename = filepath.Join(p.name, relative)
	}
	return fmt.Errorf("%s:%d: %s", at.Filename, at.Line, message)
}
