package privilege

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// A plan is what must be lent to an account for it to read what is wanted.
type plan struct {
	account *Account
	nodes   map[string]fs.FileInfo // all that is on the way, by real path
	closed  map[string]bool        // those of them that stop the account
	skip    map[string]int         // folders that are never entered
}

// anyOwner and noOwner are values of the one user whose files may be lent along a path.
const (
	anyOwner = -1
	noOwner  = -2
)

func newPlan(a *Account, wanted Wanted, skip map[string]int) *plan {
	p := &plan{account: a, nodes: map[string]fs.FileInfo{}, closed: map[string]bool{}, skip: skip}
	for _, path := range wanted.Paths {
		p.add(path, false)
	}
	for _, path := range wanted.Trees {
		p.add(path, true)
	}
	return p
}

// add follows a path. A link that root did not make lends only its maker's files, or it could be pointed at any secret.
func (p *plan) add(path string, whole bool) {
	only := anyOwner
	end, err := follow(path, func(actual string, info fs.FileInfo) error {
		if maker := owner(info); info.Mode().Type() == fs.ModeSymlink && maker != 0 && maker != only {
			if only != anyOwner {
				maker = noOwner
			}
			only = maker
		}
		p.note(actual, info, only, maySearch)
		return nil
	})
	if info := p.nodes[end]; err == nil && info != nil {
		p.enter(end, info, only, whole)
	}
}

func (p *plan) enter(actual string, info fs.FileInfo, only int, whole bool) {
	p.note(actual, info, only, mayRead|maySearch)
	if _, skipped := p.skip[actual]; skipped || !whole || !info.IsDir() || info.Name() == ".git" {
		return
	}
	entries, _ := os.ReadDir(actual)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			p.enter(filepath.Join(actual, entry.Name()), info, only, true)
		}
	}
}

func (p *plan) note(actual string, info fs.FileInfo, only int, ofFolder fs.FileMode) {
	switch {
	case info.IsDir():
		p.closed[actual] = p.closed[actual] || !p.account.may(info, ofFolder)
	case info.Mode().IsRegular() && (only == anyOwner || only == owner(info)):
		p.closed[actual] = !p.account.may(info, mayRead)
	case info.Mode().Type() != fs.ModeSymlink:
		return
	}
	p.nodes[actual] = info
}

// lent returns the topmost closed paths, and those with all that is wanted beneath them. Parents come first.
func (p *plan) lent() (tops, all []string) {
	hidden := map[string]bool{}
	for _, path := range slices.Sorted(maps.Keys(p.nodes)) {
		beneath := hidden[filepath.Dir(path)]
		if !beneath && p.closed[path] {
			tops = append(tops, path)
		}
		if beneath || p.closed[path] {
			hidden[path], all = true, append(all, path)
		}
	}
	return tops, all
}
