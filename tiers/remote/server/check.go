package server

import (
	"cmp"
	"os"
	"path"
	"slices"

	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/internal/privilege"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers/remote/internal/protocol"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// This file is all that decides whether a worker may have a sandbox.

func checkLevel(p *policy.Policy, level manifests.Tier) error {
	switch {
	case level != manifests.GVisor && level != manifests.MicroVM:
		return refuse("it has drivers only for gvisor and microvm")
	case !p.Allows(level) || level < p.Floor:
		return refuse("its policy does not allow the %s tier; see floor and allowed_tiers there", level)
	}
	return nil
}

// check returns the folders of a spec's mounts, if the policy allows all of it. Module is the size of its module, if it has one.
func (s *Server) check(spec *protocol.Spec, image images.Image, module int64) ([]sandbox.Folder, error) {
	p := s.config.Policy()
	if err := checkLevel(p, spec.Level); err != nil {
		return nil, err
	}
	if p.Revoked.Digests[image.Digest] {
		return nil, refuse("its policy revokes the image %s", image.Digest)
	}
	most := sandbox.Largest(p.Limits, module, cmp.Or(p.Ceilings.Files, s.config.MaxFileBytes))
	for _, size := range []struct {
		what, key string
		got, most int64
	}{
		{"memory", "limits.memory", spec.Memory, most.Memory},
		{"/tmp", "limits.scratch", spec.Tmp, most.Tmp},
		{"/out", "limits.scratch", spec.Out, most.Out},
		{"/in", "ceilings.files", spec.In, most.In},
	} {
		if size.got < 0 || size.got > size.most {
			return nil, refuse("%s of %s is more than %s in its policy allows; ask for less, or raise that", size.what, units.Size(size.got), size.key)
		}
	}
	switch {
	case spec.Memory == 0 || spec.CPU <= 0 || spec.Processes <= 0:
		return nil, refuse("every sandbox needs a limit on memory, CPU and processes")
	case spec.CPU > most.CPU:
		return nil, refuse("%g cores are more than limits.cpu in its policy allows; ask for less, or raise that", spec.CPU)
	case spec.Processes > most.Processes:
		return nil, refuse("%d processes are more than limits.processes in its policy allows; ask for less, or raise that", spec.Processes)
	}
	var mounts []sandbox.Folder
	for i, name := range spec.Mounts {
		source, err := s.mount(p, name)
		if err != nil {
			return nil, err
		}
		if slices.Contains(spec.Mounts[:i], name) {
			return nil, refuse("the mount %q is asked for twice", name)
		}
		mounts = append(mounts, sandbox.Folder{Source: source, Target: path.Join(sandbox.MountsDir, name)})
	}
	return mounts, nil
}

// mount refuses a folder that a worker could swap for a link, and so have any of the host's mounted.
func (s *Server) mount(p *policy.Policy, name string) (string, error) {
	source := p.Mounts[name]
	if source == "" {
		return "", refuse("its policy names no mount %.60q; add that under mounts there", name)
	}
	if info, err := os.Stat(source); err != nil || !info.IsDir() {
		s.config.Logger.Error("a mount is not a folder", "mount", name, "path", source, "error", err)
		return "", refuse("the path that its policy gives for the mount %q is not a folder", name)
	}
	if err := privilege.Fixed(source, s.config.Worker); err != nil {
		s.config.Logger.Error("a mount could be swapped for another folder", "mount", name, "error", err)
		return "", refuse("a worker's user could replace the folder of the mount %q; keep it in one that only root can write", name)
	}
	return source, nil
}

// maxBound is the most that a call can add to the memory of a sandbox.
func (s *Server) maxBound(spec *protocol.Spec) int64 {
	return spec.In + cmp.Or(s.config.Policy().Ceilings.Input, s.config.MaxInput)
}
