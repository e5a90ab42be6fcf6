package build

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
)

// A number that an initialiser draws from the runtime's generator would be in
// the snapshot, and so the same in every call. The SDK cannot see such a draw,
// as making a map is one too, so it is looked for here.

func isRandomPackage(path string) bool { return path == "math/rand" || path == "math/rand/v2" }

// drawAtInit returns the file and line of a draw that initialisation reaches, or "".
// It follows calls by name, and functions passed to them, but not interfaces or variables.
func (p *program) drawAtInit() string {
	search := drawSearch{info: &p.info, bodies: map[types.Object]*ast.BlockStmt{}}
	var initialisers []ast.Node
	for _, file := range p.files {
		for _, decl := range file.Decls {
			switch fn, ok := decl.(*ast.FuncDecl); {
			case !ok:
				initialisers = append(initialisers, decl)
			case fn.Body == nil:
			case fn.Name.Name == "init" && fn.Recv == nil:
				initialisers = append(initialisers, fn.Body)
			default:
				search.bodies[p.info.Defs[fn.Name]] = fn.Body
			}
		}
	}
	for _, node := range initialisers {
		search.run(node)
	}
	if !search.found.IsValid() {
		return ""
	}
	at := p.fset.Position(search.found)
	return fmt.Sprintf("%s:%d", filepath.Base(at.Filename), at.Line)
}

type drawSearch struct {
	info   *types.Info
	bodies map[types.Object]*ast.BlockStmt // not yet searched
	found  token.Pos
}

// run searches the code that running node runs.
func (s *drawSearch) run(node ast.Node) {
	ast.Inspect(node, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncLit:
			return false // only defined here
		case *ast.CallExpr:
			s.call(node.Fun)
			if fn := s.function(node.Fun); fn == nil || !isHandle(fn) && !strings.HasPrefix(fn.FullName(), "sync.Once") {
				for _, argument := range node.Args {
					s.call(argument)
				}
			}
		}
		return !s.found.IsValid()
	})
}

// call searches the function that expr is, if it is one.
func (s *drawSearch) call(expr ast.Expr) {
	if literal, ok := ast.Unparen(expr).(*ast.FuncLit); ok {
		s.run(literal.Body)
	}
	fn := s.function(expr)
	if fn == nil || fn.Pkg() == nil || s.found.IsValid() {
		return
	}
	// Seed counts too: it moves math/rand to a generator that the SDK does not reseed.
	if isRandomPackage(fn.Pkg().Path()) && fn.Signature().Recv() == nil && !strings.HasPrefix(fn.Name(), "New") {
		s.found = expr.Pos()
	} else if body := s.bodies[fn]; body != nil {
		delete(s.bodies, fn)
		s.run(body)
	}
}

func (s *drawSearch) function(expr ast.Expr) *types.Func {
	switch expr := ast.Unparen(expr).(type) {
	case *ast.Ident:
		if fn, ok := s.info.Uses[expr].(*types.Func); ok {
			return fn.Origin()
		}
	case *ast.SelectorExpr:
		return s.function(expr.Sel)
	case *ast.IndexExpr:
		return s.function(expr.X)
	case *ast.IndexListExpr:
		return s.function(expr.X)
	}
	return nil
}
