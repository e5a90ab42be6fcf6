package review

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/build"
	"github.com/toolhost/toolhost/internal/changes"
	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/placement"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/manifests"
)

// Compare reports how the tools differ from the lock, and which approvals do not count under the policy.
func Compare(s *Survey, rules placement.Rules, now time.Time) *Report {
	r := &Report{Checked: len(s.Tools)}
	gone := s.departed(rules.Lock)
	for _, t := range s.Tools {
		finding := Finding{Name: t.Name, Status: Broken}
		if t.Err != nil {
			finding.Problems = []string{t.Err.Error()}
		} else {
			finding = compareTool(t, gone.predecessor(rules.Lock, &t.Pin), rules, now)
		}
		r.add(finding)
	}
	for _, name := range gone.byName.Names() {
		f := Finding{Name: name, Status: Removed}
		f.Changes.Addf(changes.Narrows, "the tool is gone, and its approval is still in the lock")
		r.add(f)
	}
	return r
}

func compareTool(t *Tool, last *lockfile.Entry, rules placement.Rules, now time.Time) Finding {
	f := Finding{Name: t.Name, Status: Changed, Problems: t.Faults}
	tier := manifests.Select(&t.Manifest, true).Tier
	placed := rules.Place(&t.Pin, now)
	switch {
	case last == nil:
		f.Status = New
		f.Changes.NewTool(&t.Pin, tier)
	case !last.Equal(&t.Pin):
		f.Changes = pinChanges(last, &t.Pin, tier)
		if last.Exception != nil {
			f.Changes.Addf(changes.Narrows, "its exception for %s ends with this change", last.Exception.Tier)
		}
	case placed.State != placement.Approved:
		f.Status, f.Problems = Lapsed, append(f.Problems, placed.Detail)
	default:
		f.Status = Lapsed
		if tier > last.ApprovedTier {
			f.Changes.Tier(last.ApprovedTier, tier)
		}
		if last.Exception != nil {
			if _, shortfall := rules.ExceptionApprovers(last, now); shortfall != nil {
				f.Problems = append(f.Problems, fmt.Sprintf("its exception for %s %s; grant another, or run toolhost revoke --exception", last.Exception.Tier, shortfall))
			}
		}
	}
	if last != nil && hasForgery(last) && placed.State == placement.Approved {
		f.Problems = append(f.Problems, "its entry has a signature that does not verify")
	}
	if placed.State == placement.Revoked && placed.Refusal == placed.Detail && f.Status != Lapsed {
		f.Problems = append(f.Problems, placed.Refusal)
	}
	return f
}

func pinChanges(last *lockfile.Entry, pin *lockfile.Pin, tier manifests.Tier) (l changes.List) {
	if last.Name != pin.Name {
		l.Renamed(last.Name)
	}
	l.Tier(last.ApprovedTier, tier)
	if l.Pins(&last.Pin, pin); len(l) == 0 {
		l.Addf(changes.Widens, "differs from its approval")
	}
	return l
}

func hasForgery(e *lockfile.Entry) bool {
	for _, a := range e.Approvals {
		if _, good := a.Signer(e.ID()); a.Key != "" && !good {
			return true
		}
	}
	return false
}

// Rebuild builds each module from its source, and adds a problem to the report
// where the result is another. It returns the third-party tools that have no source.
func Rebuild(ctx context.Context, s *Survey, r *Report) (unchecked []string, err error) {
	for _, t := range s.Tools {
		if t.Err == nil && t.Run.Plugin != "" {
			rebuildPlugin(ctx, t.Name, t.Folder, t.Run.Plugin, r)
		}
		if t.Err != nil || t.Run.Wasm == "" {
			continue
		}
		module, err := build.Module(ctx, &t.Manifest)
		digest := fmt.Sprintf("sha256:%x", sha256.Sum256(module))
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.Is(err, build.ErrNoSource) && t.Trust.ThirdParty:
			unchecked = append(unchecked, t.Name)
		case errors.Is(err, build.ErrNoSource):
			r.addProblem(t.Name, "it is first-party, but has no source to check its module against")
		case err != nil:
			r.addProblem(t.Name, fmt.Sprintf("its source does not build: %v", err))
		case digest != t.Code:
			r.addProblem(t.Name, fmt.Sprintf("the module is %s, but its source builds %s; run toolhost build with the same compiler",
				changes.Short(t.Code), changes.Short(digest)))
		}
	}
	return unchecked, nil
}

// CompareLocks reports what a change to the lock approves. If the survey is not whole, it leaves out other tools.
func CompareLocks(before, after lockfile.Lock, s *Survey) *Report {
	r := &Report{}
	wanted := func(string) bool { return true }
	if !s.Whole {
		names := s.names()
		wanted = func(name string) bool { return names[name] }
	}
	gone := findDeparted(before, func(name string) bool { return after[name] != nil })
	for _, name := range after.Names() {
		last := gone.predecessor(before, &after[name].Pin)
		f := Finding{Name: name, Status: Changed, Changes: changes.Entries(last, after[name])}
		if last == nil {
			f.Status = New
		}
		if wanted(name) {
			r.Checked++
			r.add(f)
		}
	}
	for _, name := range gone.byName.Names() {
		if wanted(name) {
			r.Checked++
			r.add(Finding{Name: name, Status: Removed, Changes: changes.Entries(before[name], nil)})
		}
	}
	return r
}

// LockAt reads a lock as it was at a git revision. It is empty if the file was not there.
func LockAt(ctx context.Context, path, revision string) (lockfile.Lock, error) {
	git := func(args ...string) ([]byte, error) {
		cmd := exec.CommandContext(ctx, "git", append([]string{"--literal-pathspecs", "-C", filepath.Dir(path)}, args...)...)
		out, err := cmd.Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			err = errors.New(plaintext.Line(strings.TrimSpace(string(exit.Stderr))))
		}
		return out, err
	}
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return nil, err
	}
	commit, err := git("rev-parse", "--verify", "--end-of-options", revision+"^{commit}")
	if err != nil {
		return nil, fmt.Errorf("git cannot find the commit %q (%w); name a branch, tag or commit that this clone has fetched", revision, err)
	}
	listing, err := git("ls-tree", "--long", string(bytes.TrimSpace(commit)), "--", filepath.Base(path))
	if err != nil || len(listing) == 0 {
		return lockfile.Lock{}, err
	}
	var mode, kind, object string
	var size int64
	if _, err := fmt.Sscan(string(listing), &mode, &kind, &object, &size); err != nil || size > lockfile.MaxSize {
		return nil, fmt.Errorf("%s at %s is not a file, or is too large for a lock", path, revision)
	}
	text, err := git("cat-file", "blob", object)
	if err != nil {
		return nil, err
	}
	return lockfile.Parse(revision+":"+path, text)
}
