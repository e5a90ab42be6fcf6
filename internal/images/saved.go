package images

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// A savedImage is what an OCI layout or the output of `docker save` describes.
// The library's readers take host paths and read without bound, so these few
// files are read here, through a confined fs.FS.
type savedImage struct {
	layers []string
	env    []string
}

// readSaved reports false if dir is in neither format.
func readSaved(dir fs.FS) (saved savedImage, found bool, err error) {
	var configName string
	var docker []struct {
		Config string
		Layers []string
	}
	if _, err := fs.Stat(dir, "oci-layout"); err == nil {
		if configName, saved.layers, err = readLayout(dir); err != nil {
			return saved, true, err
		}
	} else if readJSON(dir, "manifest.json", &docker) == nil && len(docker) > 0 && docker[0].Config != "" {
		if len(docker) > 1 {
			return saved, true, fmt.Errorf("it holds %d images (save just one)", len(docker))
		}
		configName, saved.layers = docker[0].Config, docker[0].Layers
	} else {
		return saved, false, nil
	}

	if len(saved.layers) > maxLayers {
		return saved, true, fmt.Errorf("it has more than %d layers", maxLayers)
	}
	var config v1.ConfigFile
	if err := readJSON(dir, configName, &config); err != nil {
		return saved, true, err
	}
	saved.env = config.Config.Env
	return saved, true, checkPlatform(&config)
}

// readLayout follows indexes down to the one image that is for this machine.
func readLayout(dir fs.FS) (config string, layers []string, err error) {
	const maxNesting = 4
	name := "index.json"
	for range maxNesting {
		var index v1.IndexManifest
		if err := readJSON(dir, name, &index); err != nil {
			return "", nil, err
		}
		fits := slices.DeleteFunc(index.Manifests, func(d v1.Descriptor) bool {
			return d.Platform != nil && !d.Platform.Satisfies(platform)
		})
		// One image is listed once for each of its tags.
		fits = slices.CompactFunc(fits, func(a, b v1.Descriptor) bool { return a.Digest == b.Digest })
		if len(fits) != 1 {
			return "", nil, fmt.Errorf("it holds %d images for %s (save just one)", len(fits), platform)
		}
		if name = blobName(fits[0].Digest); fits[0].MediaType.IsIndex() {
			continue
		}
		var manifest v1.Manifest
		if err := readJSON(dir, name, &manifest); err != nil {
			return "", nil, err
		}
		for _, layer := range manifest.Layers {
			layers = append(layers, blobName(layer.Digest))
		}
		return blobName(manifest.Config.Digest), layers, nil
	}
	return "", nil, fmt.Errorf("its indexes nest more than %d deep", maxNesting)
}

func blobName(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

func readJSON(dir fs.FS, name string, v any) error {
	file, err := dir.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := json.NewDecoder(io.LimitReader(file, maxJSONSize)).Decode(v); err != nil {
		return fmt.Errorf("%.100q: %w", name, err)
	}
	return nil
}
