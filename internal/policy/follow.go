package policy

import (
	"os"
	"sync"
)

// A Follower keeps up with a policy file. It is safe for concurrent use.
type Follower struct {
	path string

	mu   sync.Mutex
	last *Policy
	seen os.FileInfo
}

// Follow returns a Follower that starts from a policy. With no path it keeps that one.
func Follow(path string, first *Policy) *Follower { return &Follower{path: path, last: first} }

// Current returns the last good policy. The error, given once for each change, says why the file's is not that.
func (f *Follower) Current() (*Policy, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	info, err := os.Stat(f.path)
	if err != nil || !info.Mode().IsRegular() ||
		f.seen != nil && os.SameFile(info, f.seen) && info.ModTime().Equal(f.seen.ModTime()) && info.Size() == f.seen.Size() {
		return f.last, nil //nolint:nilerr // it may be on its way back
	}
	f.seen = info
	p, err := Read(f.path)
	if err == nil {
		f.last = p
	}
	return f.last, err
}
