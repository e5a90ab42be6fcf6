package review

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nkeys"

	"github.com/toolhost/toolhost/internal/changes"
	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/placement"
	"github.com/toolhost/toolhost/manifests"
)

// A Decision is what a reviewer asks to record.
type Decision struct {
	By  string
	Key nkeys.KeyPair // nil to leave it unsigned
	Now time.Time
	// Expires points to zero for never. If it is nil, an approval lasts as long as the one that it replaces did.
	Expires *time.Time
	// Exception, with only a Tier, adds the reviewer to the exception that is there.
	Exception *lockfile.Exception
	// All adds the reviewer to tools that are approved already. Naming tools does too.
	All bool
}

// Approve records the decision in lock, and reports what it approved. After an error, discard lock.
//
// Over a whole folder it leaves alone what is approved already. Otherwise two
// reviewers' locks would not merge, and a key would sign entries that its owner never saw.
func Approve(lock lockfile.Lock, s *Survey, d Decision) (*Report, error) {
	if err := s.Err(); err != nil {
		return nil, err
	}
	d.Now = d.Now.UTC().Truncate(time.Second)
	r := &Report{}
	gone := s.departed(lock)
	var refusals []error
	for _, t := range s.Tools {
		last := gone.predecessor(lock, &t.Pin)
		if s.Whole && !d.All && d.Exception == nil && isCurrent(last, t, d.Now) && len(t.Faults) == 0 {
			continue
		}
		r.Checked++
		entry, err := d.entryFor(t, last)
		if err != nil {
			refusals = append(refusals, fmt.Errorf("cannot approve %s: %w", t.Name, err))
			continue
		}
		if last != nil {
			delete(lock, last.Name)
		}
		lock[t.Name] = entry
		r.add(d.finding(last, entry))
	}
	for _, name := range gone.byName.Names() {
		r.add(Finding{Name: name, Status: Removed, Changes: changes.Entries(lock[name], nil)})
		delete(lock, name)
	}
	return r, errors.Join(refusals...)
}

func isCurrent(e *lockfile.Entry, t *Tool, now time.Time) bool {
	return e != nil && e.Equal(&t.Pin) && len(e.Approvals) > 0 && !e.Expired(now) && e.ApprovedTier >= manifests.Select(&t.Manifest, true).Tier
}

// finding shows a signer the whole tool, unless it was their own signature on the entry that it replaces.
func (d Decision) finding(last, entry *lockfile.Entry) Finding {
	f := Finding{Name: entry.Name, Status: Changed, Changes: changes.Entries(last, entry)}
	if last == nil {
		f.Status = New
	} else if d.Key != nil && len(f.Changes) > 0 && !d.isAmong(last.Approvals, last.ID()) {
		f.Changes = changes.Entries(nil, entry)
		for i, change := range f.Changes {
			if rest, ok := strings.CutPrefix(change.Text, "new "); ok {
				f.Changes[i].Text = "signs for a " + rest
			}
		}
	}
	return f
}

func (d Decision) entryFor(t *Tool, last *lockfile.Entry) (*lockfile.Entry, error) {
	if len(t.Faults) > 0 {
		return nil, errors.New(strings.Join(t.Faults, "; "))
	}
	selection := manifests.Select(&t.Manifest, true)
	if t.Run.Plugin != "" && selection.Tier > manifests.Process {
		return nil, fmt.Errorf("a plugin cannot be escalated, and this one needs %s (%s)", selection.Tier, selection.Reasons[0].Why)
	}
	unchanged := last != nil && last.Equal(&t.Pin)
	if last != nil && last.ApprovedTier > selection.Tier {
		if !unchanged && d.Exception == nil {
			return nil, demotionError(last, selection.Tier)
		}
		selection.Raise(last.ApprovedTier, placement.LastApproval)
	}
	entry := &lockfile.Entry{Pin: t.Pin, ApprovedTier: selection.Tier, Expires: d.expiry(last, unchanged)}
	for _, reason := range selection.Reasons {
		entry.Reasons = append(entry.Reasons, reason.String())
	}
	if unchanged && last.ApprovedTier == entry.ApprovedTier && last.Expires.Equal(entry.Expires) {
		// The same terms keep the approvals that they have, even if this version words the reasons anew.
		entry.Reasons, entry.Approvals, entry.Exception = last.Reasons, last.Approvals, last.Exception
	}
	var err error
	if entry.Approvals, err = d.join(entry.Approvals, entry.ID()); err != nil || d.Exception == nil {
		return entry, err
	}
	if last != nil && last.Trust.RunsUntrustedCode {
		return nil, errors.New("no exception lowers a tool that runs untrusted code, as its last approval says that it does")
	}
	return entry, d.addException(entry)
}

func demotionError(last *lockfile.Entry, tier manifests.Tier) error {
	way := fmt.Sprintf("going lower takes --exception %s --reason TEXT --until WHEN", tier)
	if last.Trust.RunsUntrustedCode {
		way = "no exception lowers a tool that was approved to run untrusted code"
	} else if tier == manifests.Process {
		return fmt.Errorf("it was last approved for %s, and no exception puts a plugin in the process tier; add the plugin as a new tool", last.ApprovedTier)
	}
	return fmt.Errorf(`tier %s -> %s is below its last approval, and %s; to stay where it is, add "tier: %[1]s" to its manifest`, last.ApprovedTier, tier, way)
}

func (d Decision) expiry(last *lockfile.Entry, unchanged bool) time.Time {
	switch {
	case d.Expires != nil:
		return *d.Expires
	case last == nil || last.Expires.IsZero():
		return time.Time{}
	case unchanged && !last.Expired(d.Now):
		return last.Expires
	}
	lasted := 24 * time.Hour
	for i, a := range last.Approvals {
		if span := last.Expires.Sub(a.At); i == 0 || span > lasted {
			lasted = span
		}
	}
	return d.Now.Add(max(lasted, time.Second))
}

func (d Decision) addException(entry *lockfile.Entry) (err error) {
	x := *d.Exception
	if lowest, why := lockfile.LowestException(&entry.Manifest); x.Tier < lowest {
		return fmt.Errorf("it cannot have an exception for %s: %s", x.Tier, why)
	}
	if x.Tier >= entry.ApprovedTier {
		return fmt.Errorf("it needs no exception for %s, as its tier is %s", x.Tier, entry.ApprovedTier)
	}
	standing := entry.Exception
	if standing != nil && standing.Tier == x.Tier && d.Now.Before(standing.Expires) &&
		(x.Reason == "" && x.Expires.IsZero() || x.Reason == standing.Reason && x.Expires.Equal(standing.Expires)) {
		x = *standing
	}
	if x.Reason == "" || x.Expires.IsZero() {
		return fmt.Errorf("it has no standing exception for %s to join; a new one needs --reason and --until", x.Tier)
	}
	entry.Exception = &x
	x.Approvals, err = d.join(x.Approvals, entry.ExceptionID())
	return err
}

// isAmong reports whether the reviewer has approved subject already, with their key if they have one.
func (d Decision) isAmong(approvals []lockfile.Approval, subject lockfile.Subject) bool {
	if d.Key == nil {
		return slices.ContainsFunc(approvals, func(a lockfile.Approval) bool { return a.By == d.By })
	}
	public, _ := d.Key.PublicKey() // a bad pair fails when it signs
	own, _ := lockfile.ParseKey(public)
	return slices.ContainsFunc(approvals, func(a lockfile.Approval) bool {
		key, good := a.Signer(subject)
		return good && key == own
	})
}

// join adds the reviewer to those who approve subject, and drops signatures that do not verify.
func (d Decision) join(approvals []lockfile.Approval, subject lockfile.Subject) (_ []lockfile.Approval, err error) {
	approvals = slices.DeleteFunc(slices.Clone(approvals), func(a lockfile.Approval) bool {
		_, good := a.Signer(subject)
		return a.Key != "" && !good || a.Key == "" && a.By == d.By && d.Key != nil
	})
	if d.isAmong(approvals, subject) {
		return approvals, nil
	}
	approval := lockfile.Approval{By: d.By, At: d.Now}
	if d.Key != nil {
		if approval, err = approval.Signed(subject, d.Key); err != nil {
			return nil, err
		}
	}
	approvals = append(approvals, approval)
	slices.SortFunc(approvals, func(a, b lockfile.Approval) int { return cmp.Or(cmp.Compare(a.By, b.By), cmp.Compare(a.Key, b.Key)) })
	return approvals, nil
}

// Revoke withdraws the named tools' approvals, or only their exceptions. An
// entry stays, so that a later approval still cannot go below its tier.
func Revoke(lock lockfile.Lock, names []string, onlyException bool) (*Report, error) {
	r := &Report{Checked: len(names)}
	for _, name := range names {
		last := lock[name]
		if last == nil {
			return nil, unknownTool(name, "in the lock", lock.Names())
		}
		if onlyException && last.Exception == nil {
			return nil, fmt.Errorf("%s has no exception", name)
		}
		entry := *last
		if entry.Exception = nil; !onlyException {
			entry.Approvals = nil
		}
		lock[name] = &entry
		r.add(Finding{Name: name, Status: Changed, Changes: changes.Entries(last, &entry)})
	}
	return r, nil
}
