//go:build linux

package setup

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/internal/install/installtest"
)

func writeProgram(t *testing.T, path, script string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o755)); err != nil {
		t.Fatal(err)
	}
}

func newInstaller(t *testing.T) *installer {
	log := slog.New(slog.DiscardHandler)
	dir := install.Dir(t.TempDir())
	return &installer{Options: Options{Dir: dir, Logger: log}, store: images.Store{Dir: dir}, apt: apt{log: log}}
}

func TestInstalledProgramsAreUsedWhenTheirVersionSuits(t *testing.T) {
	bin := t.TempDir()
	t.Setenv("PATH", bin)
	for text, suits := range map[string]bool{
		"containerd github.com/containerd/containerd/v2 v2.4.2 abc":  true,
		"containerd containerd.io 2.1.0 abc":                         true,
		"containerd github.com/containerd/containerd 1.6.20~ds1 1.6": false,
		"runsc version release-20270105.0":                           true,
		"runsc version release-20221219.0":                           false,
		"runsc version VERSION_MISSING":                              false,
	} {
		name, version, oldest := "containerd", containerdVersion, oldestContainerd
		if strings.HasPrefix(text, "runsc") {
			name, version, oldest = "runsc", runscVersion, oldestRunsc
		}
		writeProgram(t, filepath.Join(bin, name), "echo '"+text+"'")
		if got := installed(t.Context(), name, version, oldest); (got != "") != suits {
			t.Errorf("%s: got %q", text, got)
		}
	}
}

func TestWithoutAptTheOperatorBringsImages(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	in := newInstaller(t)
	if err := in.images(t.Context()); err == nil || !strings.Contains(err.Error(), "--image base=") {
		t.Fatalf("got %v", err)
	}
	if err := in.apt.need(t.Context(), "gcc", "gcc"); err == nil || !strings.Contains(err.Error(), "gcc is missing") {
		t.Errorf("got %v", err)
	}

	root := t.TempDir()
	writeProgram(t, filepath.Join(root, "bin/hello"), "")
	// The second run names no images, and must keep those of the first.
	for _, in.Images = range []map[string]string{{imageref.Base: root, imageref.Python: root}, nil} {
		if err := in.images(t.Context()); err != nil {
			t.Fatal(err)
		}
		img, err := in.store.Builtin(imageref.Python)
		if _, missing := os.Stat(filepath.Join(img.Root, "bin/hello")); err != nil || missing != nil {
			t.Error(err, missing)
		}
	}
}

func TestPythonImageHasBytecode(t *testing.T) {
	installtest.Require(t)
	img, err := images.Store{}.Builtin(imageref.Python)
	if err != nil {
		t.Fatal(err)
	}
	if found, _ := filepath.Glob(img.Root + "/usr/lib/python3*/json/__pycache__/decoder.*.pyc"); len(found) == 0 {
		t.Error("the json package is not compiled")
	}
}
