package test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

// TestOtherPlatformsTypeCheck takes seconds where compiling would take minutes. .ci/release does compile them.
func TestOtherPlatformsTypeCheck(t *testing.T) {
	root, err := filepath.Abs("..")
	if err != nil {
		t.Fatal(err)
	}
	for _, platform := range []string{"darwin/arm64", "windows/amd64", "linux/arm64"} {
		system, processor, _ := strings.Cut(platform, "/")
		loaded, err := packages.Load(&packages.Config{
			Mode: packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedTypes,
			Env:  append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+processor),
			ParseFile: func(files *token.FileSet, name string, source []byte) (*ast.File, error) {
				file, err := parser.ParseFile(files, name, source, parser.SkipObjectResolution)
				if err == nil && !strings.HasPrefix(name, root+string(filepath.Separator)) {
					dropBodies(file)
				}
				return file, err
			},
		}, module+"/cmd/toolhost")
		if err != nil || len(loaded) != 1 || loaded[0].Types.Scope().Lookup("main") == nil {
			t.Fatalf("%s: %v, %v", platform, loaded, err)
		}
		packages.Visit(loaded, nil, func(p *packages.Package) {
			for _, err := range p.Errors {
				if err.Kind != packages.TypeError || strings.HasPrefix(p.PkgPath, module) {
					t.Errorf("%s: %v", platform, err)
				}
			}
		})
	}
}

// dropBodies spares checking the inside of a dependency, which then has errors such as unused imports.
func dropBodies(file *ast.File) {
	for _, declaration := range file.Decls {
		if function, ok := declaration.(*ast.FuncDecl); ok {
			function.Body = nil
		}
	}
}
