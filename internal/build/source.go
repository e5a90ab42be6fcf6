package build

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

const sdkPath = "github.com/toolhost/toolhost/wasm-sdk/tool"

// A source is everything that one build reads.
type source struct {
	*toolchain
	packages    []goPackage // each after those it imports, so the tool's own is last
	fingerprint [sha256.Size]byte
}

// A goPackage is part of what `go list` prints.
type goPackage struct {
	ImportPath, Name, Dir string
	Standard              bool
	Imports               []string
	ImportMap             map[string]string
	Module                struct {
		Sum string
		Dir string // empty if vendored
	}
	GoFiles, SFiles, HFiles, SysoFiles, EmbedFiles []string
}

const listedFields = "ImportPath,Name,Dir,Standard,Imports,ImportMap,Module,DefaultGODEBUG,GoFiles,SFiles,HFiles,SysoFiles,EmbedFiles"

func listSource(ctx context.Context, dir string) (*source, error) {
	t, err := findToolchain(ctx, dir)
	if err != nil {
		return nil, err
	}
	listing, err := t.run(ctx, "list", "-deps", "-json="+listedFields, ".")
	if err != nil {
		return nil, err
	}
	s := &source{toolchain: t}
	for decoder := json.NewDecoder(bytes.NewReader(listing)); decoder.More(); {
		var p goPackage
		if err := decoder.Decode(&p); err != nil {
			return nil, fmt.Errorf("cannot read the output of `go list`: %w", err)
		}
		s.packages = append(s.packages, p)
	}
	if len(s.packages) == 0 || s.packages[len(s.packages)-1].Name != "main" {
		return nil, fmt.Errorf("cannot build %s: a tool's Go files must be package main", dir)
	}
	return s, s.takeFingerprint(listing)
}

func (s *source) usesSDK() bool {
	return slices.ContainsFunc(s.packages, func(p goPackage) bool { return p.ImportPath == sdkPath })
}

// takeFingerprint hashes the files that can change. The toolchain's version
// stands for the standard library, and a checksum in the listing for a downloaded module.
func (s *source) takeFingerprint(listing []byte) error {
	hash := sha256.New()
	add := func(data []byte, err error) error {
		fmt.Fprintf(hash, "%d:%s", len(data), data)
		return err
	}
	_ = add(append([]byte(s.version), listing...), nil)
	_ = add(recipeDigest(), nil)
	for _, p := range s.packages {
		if p.Standard || p.Module.Sum != "" && p.Module.Dir != "" {
			continue
		}
		for _, name := range slices.Concat(p.GoFiles, p.SFiles, p.HFiles, p.SysoFiles, p.EmbedFiles) {
			if err := add(os.ReadFile(filepath.Join(p.Dir, name))); err != nil {
				return fmt.Errorf("cannot build %s: %w", s.name, err)
			}
		}
	}
	hash.Sum(s.fingerprint[:0])
	return nil
}
