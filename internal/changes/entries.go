package changes

import (
	"slices"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/plaintext"
)

// Entries returns what a change to one tool's entry in the lock approves. Either entry may be nil.
func Entries(before, after *lockfile.Entry) (l List) {
	defer func() { l.Sort() }()
	switch {
	case after == nil:
		l.Addf(Narrows, "its approval is removed")
		return l
	case before == nil:
		l.NewTool(&after.Pin, after.ApprovedTier)
		if !after.Expires.IsZero() {
			l.Addf(Neither, "its approval expires %s", when(after.Expires))
		}
		before = &lockfile.Entry{}
	default:
		if before.Name != after.Name {
			l.Renamed(before.Name)
		}
		l.Tier(before.ApprovedTier, after.ApprovedTier)
		if after.ApprovedTier < before.ApprovedTier {
			l.Addf(Widens, "goes below its last approval for good, with no exception")
		}
		l.Pins(&before.Pin, &after.Pin)
		if !before.Expires.Equal(after.Expires) {
			later := after.Expires.IsZero() || !before.Expires.IsZero() && after.Expires.After(before.Expires)
			l.Addf(widensIf(later), "its approval expires %s -> %s", when(before.Expires), when(after.Expires))
		}
		if len(l) == 0 && before.ID() != after.ID() {
			l.Addf(Widens, "its entry is rewritten, with the reasons %q", after.Reasons)
		}
	}
	l.exception(before, after)
	l.approvals("approval", before.ID(), after.ID(), before.Approvals, after.Approvals)
	return l
}

func when(t time.Time) string {
	if t.IsZero() {
		return "never"
	}
	return lockfile.Timestamp(t)
}

func (l *List) exception(before, after *lockfile.Entry) {
	was, is := before.Exception, after.Exception
	switch {
	case is == nil && was != nil:
		l.Addf(Narrows, "its exception for %s is withdrawn", was.Tier)
	case is == nil:
	case was != nil && before.ExceptionID() == after.ExceptionID():
		l.approvals("exception", after.ExceptionID(), after.ExceptionID(), was.Approvals, is.Approvals)
	default:
		l.Addf(Widens, "tier %s -> %s by exception until %s: %s", after.ApprovedTier, is.Tier, when(is.Expires), plaintext.Quote(is.Reason))
		l.approvals("exception", "", after.ExceptionID(), nil, is.Approvals)
	}
}

// approvals counts one more voice for the same terms as widening, since it may be the one that a policy waits for.
func (l *List) approvals(of string, oldID, id lockfile.Subject, before, after []lockfile.Approval) {
	if oldID != id {
		for _, a := range after {
			l.Addf(Neither, "%s by %s", of, approver(a, id))
		}
		if len(after) == 0 {
			l.Addf(Narrows, "its %s is revoked", of)
		}
		return
	}
	for _, a := range after {
		if !slices.Contains(before, a) {
			l.Addf(Widens, "gains an %s by %s", of, approver(a, id))
		}
	}
	for _, a := range before {
		if !slices.Contains(after, a) {
			l.Addf(Narrows, "loses an %s by %s", of, approver(a, id))
		}
	}
}

func approver(a lockfile.Approval, id lockfile.Subject) string {
	words := []string{plaintext.Quote(a.By), "not signed"}
	if _, good := a.Signer(id); good {
		words[1] = "signed by " + a.Key
	} else if a.Key != "" {
		words[1] = "with a signature that does NOT verify"
	}
	return strings.Join(words, ", ")
}
