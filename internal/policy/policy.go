// Package policy reads the operator's policy file.
package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/manifests"
)

// A Policy is the operator's rules. The zero Policy is what holds with no file.
type Policy struct {
	// Floor is the weakest tier for every tool; ToolFloors adds to it by name.
	Floor      manifests.Tier
	ToolFloors map[string]manifests.Tier
	Callers    Callers
	// AllowedTiers is nil for every tier but the process tier.
	AllowedTiers []manifests.Tier
	// AllowEmulation lets the microvm tier emulate a processor where it cannot have a real one.
	AllowEmulation bool
	// Limits caps each tool's limits. A zero field caps nothing.
	Limits   manifests.Limits
	Ceilings Ceilings

	// RefuseUnreviewed means that an unreviewed tool runs nowhere.
	RefuseUnreviewed bool
	// Reviewers names the owner of each key. If there are any, an approval
	// or an exception needs the signatures of Signatures different owners.
	Reviewers  map[lockfile.Key]string
	Signatures int
	Revoked    Revoked

	// Mounts gives the absolute path of each folder that a tool may be granted.
	Mounts  map[string]string
	Plugins map[string]Plugin
	Egress  Egress
	// Secrets binds the names in grants.
	Secrets map[string]Secret
	Audit   Audit
}

// Ceilings changes the stated ceilings. A zero field keeps the default. Sizes are in bytes.
type Ceilings struct {
	Input, Output, Log, Files int64
	Manifest, Module, Folder  int64
	JSONDepth                 int
}

// Reader returns a reader of tools that keeps to the ceilings.
func (c Ceilings) Reader() manifests.Reader {
	return manifests.Reader{MaxManifest: c.Manifest, MaxModule: c.Module, MaxFolder: c.Folder}
}

// Revoked is what no lock file can bring back.
type Revoked struct {
	Keys map[lockfile.Key]bool
	// Digests holds digests of code and images, which are refused, and IDs of approvals, which do not count.
	Digests map[string]bool
	// Exceptions holds the tools whose exceptions do not count.
	Exceptions map[string]bool
}

// Allows reports whether tools may run in a tier.
func (p *Policy) Allows(tier manifests.Tier) bool {
	if p.AllowedTiers == nil {
		return tier > manifests.Process
	}
	return slices.Contains(p.AllowedTiers, tier)
}

// ErrRevoked is in the shortfall of an approval that was withdrawn.
var ErrRevoked = errors.New("revoked")

// Approvers returns the people whose approvals of subject count, or else why
// they are not enough, in words that can follow "its approval".
func (p *Policy) Approvers(subject lockfile.Subject, approvals []lockfile.Approval) (names []string, shortfall error) {
	if len(approvals) == 0 {
		return nil, fmt.Errorf("was %w", ErrRevoked)
	}
	if p.Revoked.Digests[string(subject)] {
		return nil, fmt.Errorf("is %w by the policy", ErrRevoked)
	}
	people := map[string]bool{}
	for _, a := range approvals {
		key, good := a.Signer(subject)
		switch {
		case a.Key != "" && !good:
			shortfall = errors.New("has a signature that does not verify")
		case good && p.Revoked.Keys[key]:
			shortfall = fmt.Errorf("is signed by a %w key", ErrRevoked)
		case len(p.Reviewers) == 0:
			people[a.By] = true
		case good && p.Reviewers[key] != "":
			people[p.Reviewers[key]] = true
		}
	}
	needed := max(p.Signatures, 1)
	if len(people) >= needed {
		return slices.Sorted(maps.Keys(people)), nil
	}
	if shortfall == nil {
		shortfall = fmt.Errorf("is signed by %d of the policy's reviewers, and needs %d", len(people), needed)
	}
	return nil, shortfall
}
