package review

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/toolhost/toolhost/internal/build"
)

// rebuildPlugin adds a problem to the report unless a plugin is what its source builds on this machine.
func rebuildPlugin(ctx context.Context, name, folder, file string, r *Report) {
	built, err := build.PluginProgram(ctx, folder, nil)
	present, _ := os.ReadFile(filepath.Join(folder, file))
	switch {
	case errors.Is(err, build.ErrNoSource):
		r.addProblem(name, "it is first-party, but has no Go source to check its plugin against")
	case err != nil:
		r.addProblem(name, fmt.Sprintf("its source does not build: %v", err))
	case !bytes.Equal(built, present):
		r.addProblem(name, "the plugin is not what its source builds; run toolhost build with the same Go version, system and processor")
	}
}
