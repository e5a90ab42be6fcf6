//go:build linux

package images_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/gvisor"
)

func TestPulledImageRunsInASandbox(t *testing.T) {
	installtest.Require(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// The image is a shell and its libraries, taken from base.
	base, err := images.Store{}.Builtin(imageref.Base)
	check(err)
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	for name, pattern := range map[string]string{"ld": "/usr/lib/*/ld-linux*", "libc.so.6": "/usr/lib/*/libc.so.6", "sh": "/usr/bin/dash"} {
		found, _ := filepath.Glob(base.Root + pattern)
		if len(found) == 0 {
			t.Fatalf("base has no %s", pattern)
		}
		data, err := os.ReadFile(found[0])
		check(errors.Join(err, w.WriteHeader(&tar.Header{Name: name, Mode: 0o4700, Size: int64(len(data))})))
		_, err = w.Write(data)
		check(err)
	}
	check(w.Close())
	img, err := mutate.AppendLayers(empty.Image, static.NewLayer(layer.Bytes(), types.OCIUncompressedLayer))
	check(err)
	img, err = mutate.Config(img, v1.Config{Env: []string{"GREETING=hi"}})
	check(err)

	// An installation of its own keeps the image out of the user's.
	var config gvisor.Config
	config.InstallDir = t.TempDir()
	shared, own := install.Dir(""), install.Dir(config.InstallDir)
	programs, err := shared.Programs()
	check(err)
	_, err = shared.Agent(t.Context(), nil)
	check(errors.Join(err, own.SetPrograms(programs), os.Symlink(shared.Path("agents"), own.Path("agents"))))

	t.Setenv("HOME", t.TempDir()) // no logins of the user's
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	tag, err := name.ParseReference(server.Listener.Addr().String() + "/shell:1")
	check(err)
	check(remote.Write(tag, img))

	dir := t.TempDir()
	check(os.WriteFile(filepath.Join(dir, "tool.yaml"), []byte(
		"name: t\nrun: {command: [/ld, --library-path, /, /sh, -c, 'read _; echo $GREETING'], image: '"+tag.String()+"'}"), 0o644))
	tool, err := manifests.ReadTool(dir)
	check(err)
	tier, err := gvisor.New(t.Context(), config)
	check(err)
	defer tier.Close()
	runner, err := tier.Load(t.Context(), tool)
	check(err)
	defer runner.Close()
	if result, err := runner.Run(t.Context(), tiers.Call{Input: []byte("{}")}); err != nil || string(result.Output) != "hi\n" {
		t.Errorf("got %q, %v", result.Output, err)
	}
}
