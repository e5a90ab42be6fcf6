package images

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"runtime"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/internal/units"
)

const (
	maxLayers   = 256
	maxJSONSize = 4 << 20
)

var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

var errNoPull = errors.New("a worker fetches no image for an unreviewed tool (approve the tool, or run `toolhost setup` on its folder)")

// A tagRecord pins a tag to what it stood for when it was first pulled.
type tagRecord struct {
	Reference string `json:"reference"`
	Digest    string `json:"digest"`
}

func (s Store) pull(ctx context.Context, ref imageref.Ref) (Image, error) {
	reference, err := name.ParseReference(ref.Name)
	if err != nil {
		return Image{}, err
	}
	options := []remote.Option{
		remote.WithContext(ctx), remote.WithPlatform(platform), remote.WithAuthFromKeychain(authn.DefaultKeychain),
	}
	if ref.Digest != "" {
		return s.pullDigest(ctx, reference.Context().Digest(ref.Digest), options)
	}

	recordName := fmt.Sprintf("tags/%x.json", sha256.Sum256([]byte(reference.Name())))
	var tag tagRecord
	pinned, err := s.Dir.Load(recordName, &tag)
	if err != nil {
		return Image{}, err
	}
	if pinned && !s.Update {
		return s.pullDigest(ctx, reference.Context().Digest(tag.Digest), options)
	}
	if s.noPull {
		return Image{}, errNoPull
	}
	manifest, err := remote.Get(reference, options...)
	if err != nil {
		return Image{}, err
	}
	tag = tagRecord{Reference: reference.Name(), Digest: manifest.Digest.String()}
	img, err := s.pullDigest(ctx, reference.Context().Digest(tag.Digest), options)
	if err != nil {
		return Image{}, err
	}
	return img, s.Dir.Save(recordName, tag)
}

// pullDigest relies on the library to check each manifest and blob against its digest.
func (s Store) pullDigest(ctx context.Context, reference name.Digest, options []remote.Option) (Image, error) {
	return s.ensure(ctx, "registry", reference.DigestStr(), func(root *tree, _ string) ([]string, error) {
		if s.noPull {
			return nil, errNoPull
		}
		s.progress("pulling image", "reference", reference.String())
		source, err := remote.Image(reference, options...)
		if err != nil {
			return nil, err
		}
		manifest, err := source.Manifest()
		if err != nil {
			return nil, err
		}
		if err := checkManifest(manifest, root.maxSize); err != nil {
			return nil, err
		}
		config, err := source.ConfigFile()
		if err != nil {
			return nil, err
		}
		if err := checkPlatform(config); err != nil {
			return nil, err
		}
		for i, descriptor := range manifest.Layers {
			place := fmt.Sprintf("%d/%d", i+1, len(manifest.Layers))
			if err := s.pullLayer(root, source, descriptor, place); err != nil {
				return nil, fmt.Errorf("layer %s: %w", place, err)
			}
		}
		return config.Config.Env, nil
	})
}

func (s Store) pullLayer(root *tree, source v1.Image, descriptor v1.Descriptor, place string) error {
	s.progress("pulling layer", "layer", place, "bytes", descriptor.Size)
	layer, err := source.LayerByDigest(descriptor.Digest)
	if err != nil {
		return err
	}
	blob, err := layer.Compressed()
	if err != nil {
		return err
	}
	defer blob.Close()
	metered := &meter{reader: io.LimitReader(blob, descriptor.Size+1), last: time.Now(), report: func(done int64) {
		s.progress("pulling layer", "layer", place, "bytes", descriptor.Size, "done", done)
	}}
	if err := root.addLayer(metered); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, metered); err != nil {
		return err
	}
	if metered.done != descriptor.Size {
		return errors.New("its size is not what the manifest says")
	}
	return nil
}

func checkManifest(manifest *v1.Manifest, maxSize int64) error {
	if len(manifest.Layers) > maxLayers {
		return fmt.Errorf("it has more than %d layers", maxLayers)
	}
	if size := manifest.Config.Size; size < 0 || size > maxJSONSize {
		return fmt.Errorf("its configuration is over %s", units.Size(maxJSONSize))
	}
	room := maxSize
	for _, layer := range manifest.Layers {
		if len(layer.URLs) > 0 {
			return errors.New("it has a layer that is kept outside its registry (push it with all of its layers)")
		}
		if layer.Size < 0 || layer.Size > room {
			return fmt.Errorf("the image is over the ceiling of %s", units.Size(maxSize))
		}
		room -= layer.Size
	}
	return nil
}

func checkPlatform(config *v1.ConfigFile) error {
	if config.OS != "" && config.OS != platform.OS || config.Architecture != "" && config.Architecture != platform.Architecture {
		return fmt.Errorf("it is for %.40q, and this machine runs %s", config.OS+"/"+config.Architecture, platform)
	}
	return nil
}

// A meter counts what is read, and reports it every few seconds.
type meter struct {
	reader io.Reader
	report func(done int64)
	done   int64
	last   time.Time
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.reader.Read(p)
	m.done += int64(n)
	if time.Since(m.last) > 3*time.Second {
		m.last = time.Now()
		m.report(m.done)
	}
	return n, err
}
