//go:build unix

package images

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/manifests"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sample has a gzip layer and a zstd layer, and unpacks to "bin/hello=" and the greeting.
func sample(greeting, architecture string) v1.Image {
	img := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: architecture, Config: v1.Config{Env: []string{"GREETING=hi", "broken"}},
	}))
	layer := func(c compression.Compression, entries ...string) v1.Layer {
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive(entries...))), nil }
		return must(tarball.LayerFromOpener(open, tarball.WithCompression(c)))
	}
	return must(mutate.AppendLayers(img,
		layer(compression.GZip, "bin/hello=old", "gone=1"), layer(compression.ZStd, "bin/hello="+greeting, ".wh.gone=")))
}

func forEveryPlatform(greeting string) v1.ImageIndex {
	return mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: sample("foreign", "mips"), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "mips"}}},
		mutate.IndexAddendum{Add: sample(greeting, platform.Architecture), Descriptor: v1.Descriptor{Platform: &platform}})
}

func newStore(t *testing.T) Store { return Store{Dir: install.Dir(t.TempDir())} }

func readTool(t *testing.T, dir, image string) (*manifests.Tool, error) {
	writeFile(t, filepath.Join(dir, "tool.yaml"), []byte("name: t\nrun: {command: [hello], image: '"+image+"'}\n"))
	return manifests.ReadTool(dir)
}

func resolve(t *testing.T, s Store, dir, image string) (Image, error) {
	tool, err := readTool(t, dir, image)
	if err != nil {
		return Image{}, err
	}
	return s.ForTool(t.Context(), tool)
}

func wantSample(t *testing.T, s Store, dir, image, greeting string) Image {
	t.Helper()
	img, err := resolve(t, s, dir, image)
	check(t, err)
	if got := list(t, img.Root); got != "bin/hello="+greeting {
		t.Errorf("%s unpacked to %q, want the greeting %q", image, got, greeting)
	}
	return img
}

type testRegistry struct {
	host     string
	requests atomic.Int64
	tamper   atomic.Pointer[func(path string, body []byte) []byte]
}

func startRegistry(t *testing.T) *testRegistry {
	t.Setenv("HOME", t.TempDir()) // no logins of the user's
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	r, inner := &testRegistry{}, registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.requests.Add(1)
		tamper := r.tamper.Load()
		if tamper == nil {
			inner.ServeHTTP(w, req)
			return
		}
		reply := httptest.NewRecorder()
		inner.ServeHTTP(reply, req)
		w.Header().Set("Content-Type", reply.Header().Get("Content-Type"))
		_, _ = w.Write((*tamper)(req.URL.Path, reply.Body.Bytes()))
	}))
	t.Cleanup(server.Close)
	r.host = server.Listener.Addr().String()
	return r
}

func (r *testRegistry) push(t *testing.T, tag string, img remote.Taggable) string {
	check(t, remote.Push(must(name.ParseReference(r.host+"/"+tag)), img))
	return r.host + "/" + tag
}

func TestRegistryTagIsPinnedAndCached(t *testing.T) {
	r, s, dir := startRegistry(t), newStore(t), t.TempDir()
	var progress bytes.Buffer
	s.Logger = slog.New(slog.NewTextHandler(&progress, nil))
	index := forEveryPlatform("first")
	tag := r.push(t, "tools/hello:1", index)

	img := wantSample(t, s, dir, tag, "first")
	if img.Digest != must(index.Digest()).String() || !slices.Equal(img.Env, []string{"GREETING=hi", defaultPath}) {
		t.Errorf("got %+v", img)
	}
	if !strings.Contains(progress.String(), "layer=2/2") {
		t.Errorf("no progress in %q", &progress)
	}

	r.push(t, "tools/hello:1", forEveryPlatform("second"))
	before := r.requests.Load()
	wantSample(t, s, dir, tag, "first")
	wantSample(t, s, dir, tag+"@"+img.Digest, "first")
	if n := r.requests.Load() - before; n != 0 {
		t.Errorf("a cached image took %d requests", n)
	}
	s.Update = true
	wantSample(t, s, dir, tag, "second")
	wantSample(t, newStore(t), dir, tag+"@"+img.Digest, "first")
}

func TestUnreviewedToolGetsOnlyWhatWasFetchedForIt(t *testing.T) {
	r, img := startRegistry(t), sample("hi", platform.Architecture)
	tag := r.push(t, "hello:1", img)
	for _, image := range []string{tag, tag + "@" + must(img.Digest()).String()} {
		s, tool := newStore(t), must(readTool(t, t.TempDir(), image))
		unreviewed := *tool
		unreviewed.Run.NoPull = true
		before := r.requests.Load()
		_, err := s.ForTool(t.Context(), &unreviewed)
		if wantError(t, err, "unreviewed"); r.requests.Load() != before {
			t.Error("the registry was asked")
		}
		must(s.ForTool(t.Context(), tool))
		must(s.ForTool(t.Context(), &unreviewed))
	}
}

func TestConcurrentPullsFetchOnce(t *testing.T) {
	r, s := startRegistry(t), newStore(t)
	img := sample("hi", platform.Architecture)
	tool := must(readTool(t, t.TempDir(), r.push(t, "hello:1", img)+"@"+must(img.Digest()).String()))
	start := r.requests.Load()
	must(newStore(t).ForTool(t.Context(), tool))
	one := r.requests.Load() - start
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			if _, err := s.ForTool(t.Context(), tool); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if eight := r.requests.Load() - start - one; eight != one {
		t.Errorf("eight pulls took %d requests, and one takes %d", eight, one)
	}
}

func TestBadRegistryImagesLeaveNothing(t *testing.T) {
	r, dir := startRegistry(t), t.TempDir()
	img := sample("hi", platform.Architecture)
	pinned := r.push(t, "hello:1", img) + "@" + must(img.Digest()).String()
	foreign := r.push(t, "foreign:1", sample("hi", "mips"))
	firstLayer := must(img.Manifest()).Layers[0].Digest.Hex
	change := func(suffix string, edit func([]byte) []byte) *func(string, []byte) []byte {
		tamper := func(path string, body []byte) []byte {
			if strings.HasSuffix(path, suffix) {
				return edit(body)
			}
			return body
		}
		return &tamper
	}
	for _, c := range []struct {
		name, image, want string
		maxSize           int64
		tamper            *func(string, []byte) []byte
	}{
		{name: "no such tag", image: r.host + "/hello:2", want: "MANIFEST_UNKNOWN"},
		{name: "another machine's", image: foreign, want: `is for "linux/mips"`},
		{name: "too large", image: pinned, maxSize: 100, want: "ceiling of 100 bytes"},
		// This byte of gzip's header changes nothing but the digest.
		{name: "changed layer", image: pinned, want: "checksum", tamper: change(firstLayer, func(b []byte) []byte { b[9]++; return b })},
		{name: "cut layer", image: pinned, want: "layer 1/2", tamper: change(firstLayer, func(b []byte) []byte { return b[:len(b)/2] })},
		{name: "changed manifest", image: pinned, want: "does not match", tamper: change(must(img.Digest()).Hex, func(b []byte) []byte { return append(b, ' ') })},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newStore(t)
			s.MaxSize = c.maxSize
			r.tamper.Store(c.tamper)
			_, err := resolve(t, s, dir, c.image)
			wantError(t, err, c.want)
			left, _ := os.ReadDir(s.Dir.Path("images"))
			if i := slices.IndexFunc(left, os.DirEntry.IsDir); i >= 0 {
				t.Errorf("%s was left", left[i].Name())
			}
		})
	}
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

func TestLocalImages(t *testing.T) {
	dir, s := t.TempDir(), newStore(t)
	must(layout.Write(filepath.Join(dir, "layout"), mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: forEveryPlatform("oci")})))
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	check(t, errors.Join(w.AddFS(os.DirFS(filepath.Join(dir, "layout"))), w.Close()))
	writeFile(t, filepath.Join(dir, "oci.tar.gz"), gzipped(packed.Bytes()))
	check(t, tarball.WriteToFile(filepath.Join(dir, "saved.tar"), nil, sample("docker", platform.Architecture)))
	writeFile(t, filepath.Join(dir, "root.tgz"), gzipped(archive("./", "./bin/hello=archive")))
	writeFile(t, filepath.Join(dir, "images/root/bin/hello"), []byte("folder"))

	for image, greeting := range map[string]string{
		"layout": "oci", "oci.tar.gz": "oci", "./saved.tar": "docker", "root.tgz": "archive", "images/root/": "folder",
	} {
		img := wantSample(t, s, dir, image, greeting)
		if saved := greeting == "oci" || greeting == "docker"; slices.Contains(img.Env, "GREETING=hi") != saved {
			t.Errorf("%s has the environment %q", image, img.Env)
		}
	}
}

func TestLocalImageIsPinned(t *testing.T) {
	dir, s := t.TempDir(), newStore(t)
	writeFile(t, filepath.Join(dir, "root/bin/hello"), []byte("approved"))
	check(t, os.Symlink("/bin/hello", filepath.Join(dir, "root/link")))
	approved := must(readTool(t, dir, "root"))
	if len(approved.Folder) != 0 {
		t.Errorf("the image is among the tool's files: %v", approved.Folder)
	}
	img := must(s.ForTool(t.Context(), approved))

	writeFile(t, filepath.Join(dir, "root/bin/hello"), []byte("replaced"))
	if must(readTool(t, dir, "root")).Digest == approved.Digest {
		t.Error("the tool's digest does not cover its image")
	}
	if got := list(t, img.Root); got != "bin/hello=approved link->/bin/hello" {
		t.Errorf("the stored image is %q", got)
	}
	_, err := newStore(t).ForTool(t.Context(), approved)
	wantError(t, err, "has changed")
}

func TestBadLocalImages(t *testing.T) {
	outside, dir := t.TempDir(), t.TempDir()
	writeFile(t, filepath.Join(outside, "index.json"), []byte("{}"))
	check(t, os.Symlink(outside, filepath.Join(dir, "link")))
	writeFile(t, filepath.Join(dir, "leaky/oci-layout"), nil)
	check(t, os.Symlink(filepath.Join(outside, "index.json"), filepath.Join(dir, "leaky/index.json")))
	whole := gzipped(archive("a=" + strings.Repeat("x", 5000)))
	for image, c := range map[string]struct {
		data []byte
		want string
	}{
		outside:                        {want: "not inside the tool's folder"},
		"../" + filepath.Base(outside): {want: "not inside the tool's folder"},
		".":                            {want: "not inside the tool's folder"},
		"link":                         {want: "must be inside the tool's folder"},
		"missing.tar":                  {want: "is not in"},
		"two words":                    {want: "is none of base, python"},
		"empty.tar":                    {[]byte{}, "holds no files"},
		"text.tar":                     {[]byte("hello"), "not a whole tar archive"},
		"cut.tgz":                      {whole[:len(whole)-4], "unexpected EOF"},
		"bomb.tgz":                     {gzipped(make([]byte, 4<<20)), "ceiling of 1 MiB"},
		"base":                         {want: "run `toolhost setup`"},
	} {
		t.Run(image, func(t *testing.T) {
			dir, s := dir, newStore(t)
			if c.data != nil || image == "base" {
				dir = t.TempDir()
				writeFile(t, filepath.Join(dir, image), c.data)
			}
			s.MaxSize = 1 << 20
			_, err := resolve(t, s, dir, image)
			wantError(t, err, c.want)
		})
	}
	check(t, os.Remove(filepath.Join(dir, "link")))
	_, err := resolve(t, newStore(t), dir, "leaky")
	wantError(t, err, "escapes")
}
