package test

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

// TestOtherPlatformsTypeCheck takes seconds where compiling would take minutes. .ci/release does compile them.
func TestOtherPlatformsTypeCheck(t *testing.T) {
	for _, platform := range []string{"darwin/arm64", "windows/amd64", "linux/arm64"} {
		system, processor, _ := strings.Cut(platform, "/")
		loaded, err := packages.Load(&packages.Config{
			Mode: packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedTypes,
			Env:  append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+processor),
		}, module+"/cmd/toolhost")
		if err != nil || len(loaded) != 1 || loaded[0].Types.Scope().Lookup("main") == nil {
			t.Fatalf("%s: %v, %v", platform, loaded, err)
		}
		if packages.PrintErrors(loaded) > 0 {
			t.Errorf("%s has the errors above", platform)
		}
	}
}
