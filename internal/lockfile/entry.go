// Package lockfile reads and writes tools.lock, the record of what reviewers approved.
package lockfile

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/toolhost/toolhost/manifests"
)

// A Lock holds an entry for each tool, by name. A nil Lock approves nothing.
type Lock map[string]*Entry

// A Pin is all that decides what a tool does and may do.
type Pin struct {
	manifests.Manifest
	// Code is the digest of the module or the folder.
	Code string
	// ImageDigest is the digest of an image in the tool's folder. Run.Image itself pins any other.
	ImageDigest string
	Imports     []string
}

// PinOf returns a tool's pin.
func PinOf(tool *manifests.Tool) Pin {
	return Pin{Manifest: tool.Manifest, Code: tool.Digest, ImageDigest: tool.ImageDigest, Imports: tool.Imports}
}

// Equal reports whether two pins would be written the same.
func (p *Pin) Equal(other *Pin) bool {
	return p.Name == other.Name && slices.Equal(p.lines(), other.lines())
}

// An Entry is one tool's approval.
type Entry struct {
	Pin
	// ApprovedTier is the weakest tier that the tool may run in without an exception, and Reasons is why.
	ApprovedTier manifests.Tier
	Reasons      []string
	// Expires is when the approval ends, or zero.
	Expires time.Time
	// Approvals is empty once the approval has been revoked.
	Approvals []Approval
	Exception *Exception
}

// An Exception lets one exact entry run below its tier for a time.
type Exception struct {
	Tier      manifests.Tier
	Reason    string
	Expires   time.Time
	Approvals []Approval
}

// An Approval is one person's word. Unless it is signed, anyone who can write the file can claim it.
type Approval struct {
	By string
	At time.Time
	// Key is a public nkey and Signature its signature, or both are empty.
	Key, Signature string
}

// A Subject is the digest of what an [Approval] is given to.
type Subject string

// ID identifies the entry's name, pin, tier and expiry. Its approvals are given to this.
func (e *Entry) ID() Subject {
	return digest("toolhost approval 1", e.Name, e.terms())
}

// ExceptionID identifies the exception and the entry under it. The exception's approvals are given to this.
func (e *Entry) ExceptionID() Subject {
	return digest("toolhost exception 1", string(e.ID()), e.Exception.terms())
}

// digest hashes values, not their spelling in the file, with lengths so that no two lists hash alike.
func digest(kind, of string, lines []line) Subject {
	hash := sha256.New()
	for _, l := range append([]line{{kind, of}}, lines...) {
		fmt.Fprintf(hash, "%s %d %s\n", l.field, len(l.value), l.value)
	}
	return Subject(fmt.Sprintf("sha256:%x", hash.Sum(nil)))
}

// Expired reports whether the approval has ended.
func (e *Entry) Expired(now time.Time) bool { return !e.Expires.IsZero() && !now.Before(e.Expires) }

// LowestException returns the weakest tier that an exception may give a tool, and what rules out a weaker one.
func LowestException(m *manifests.Manifest) (manifests.Tier, string) {
	switch {
	case m.Trust.RunsUntrustedCode:
		return manifests.MicroVM, "no exception lowers a tool that runs untrusted code"
	case m.Run.Plugin != "":
		return manifests.MicroVM, "no exception puts a plugin in the process tier"
	case m.Tier >= manifests.GVisor:
		return m.Tier, "its manifest asks for " + m.Tier.String()
	case m.Run.Wasm == "":
		return manifests.GVisor, "a native command cannot run in the wasm tier"
	case m.Grants.Filesystem != manifests.NoFilesystem:
		return manifests.GVisor, "the wasm tier has no filesystem"
	default:
		return manifests.Wasm, "only a plugin runs in the process tier"
	}
}
