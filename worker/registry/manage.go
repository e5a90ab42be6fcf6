package registry

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nuid"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/nearest"
	"github.com/toolhost/toolhost/manifests"
)

// Rollback makes an earlier version current: the one with that label or, with
// none, the last one that was served and is not revoked. Doing so again goes further back.
func (r *Registry) Rollback(ctx context.Context, name, label string) (Change, error) {
	return r.changeExisting(ctx, name, func(h *head) error {
		if label != "" {
			v, revoked, err := r.version(ctx, name, label)
			if err == nil && revoked {
				err = fmt.Errorf("version %s of %s was revoked, and that is for good; choose another", v.Label, name)
			}
			if err == nil {
				h.moveTo(v)
			}
			return err
		}
		for i, earlier := range slices.Backward(h.History) {
			v, revoked, err := r.version(ctx, name, earlier)
			if err != nil {
				return err
			}
			if !revoked && earlier != h.Current.Label {
				h.Current, h.History = v, h.History[:i]
				return nil
			}
		}
		return fmt.Errorf("%s has no earlier version to go back to that is not revoked; name a version, or disable the tool", name)
	})
}

// SetDisabled stops or resumes the serving of a tool. Its versions stay as they are.
func (r *Registry) SetDisabled(ctx context.Context, name string, disabled bool) (Change, error) {
	return r.changeExisting(ctx, name, func(h *head) error {
		h.Disabled = disabled
		return nil
	})
}

// Revoke bars a version for good, whatever approval it has or gets. With no
// label, that is the current one. The change's Version is the one revoked.
func (r *Registry) Revoke(ctx context.Context, name, label string) (Change, error) {
	var h head
	if err := r.readHead(ctx, name, &h); err != nil {
		return Change{}, err
	}
	v := h.Current
	if label != "" && label != v.Label {
		var err error
		if v, _, err = r.version(ctx, name, label); err != nil {
			return Change{}, err
		}
	}
	pin, _, err := v.decode(name)
	if err != nil {
		return Change{}, fmt.Errorf("the record of %s is damaged: %w", name, err)
	}
	c := Change{Name: name, Version: v.Label, Previous: h.Current.Label, Disabled: h.Disabled}
	err = retryRaces(ctx, func() (err error) {
		c.revision, _, err = r.read(ctx, revokedKey(pin), &revocation{})
		if c.Unchanged = c.revision != 0; err != nil || c.Unchanged {
			return err
		}
		c.revision, err = r.write(ctx, revokedKey(pin), revocation{format, v.Label, time.Now().UTC()}, 0)
		return err
	})
	return c, err
}

// A Version is one published version of a tool.
type Version struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Digest is that of its code.
	Digest    string    `json:"digest"`
	Published time.Time `json:"published"`
	// Approvers are those whom its approval names. Whether they count is for each worker's policy to say.
	Approvers []string `json:"approvers"`
	Current   bool     `json:"current"`
	Disabled  bool     `json:"disabled"`
	Revoked   bool     `json:"revoked"`
}

// Versions returns a tool's versions, oldest first, or with no name the current version of every tool.
func (r *Registry) Versions(ctx context.Context, name string) ([]Version, error) {
	names, list := []string{name}, []Version{}
	revoked, err := r.keys(ctx, revokedKeys)
	if err == nil && name == "" {
		names, err = r.keys(ctx, headKeys)
	}
	if err != nil {
		return nil, err
	}
	for _, each := range names {
		var h head
		if err := r.readHead(ctx, each, &h); name == "" && errors.Is(err, errNoSuchTool) {
			continue
		} else if err != nil {
			return nil, err
		}
		versions := []version{h.Current}
		if name != "" {
			if versions, err = r.allVersions(ctx, name); err != nil {
				return nil, err
			}
		}
		for _, v := range versions {
			entry := Version{Name: each, Version: v.Label, Published: v.At, Approvers: []string{}, Current: v.Label == h.Current.Label, Disabled: h.Disabled}
			if pin, approval, err := v.decode(each); err == nil {
				entry.Digest = pin.Code
				_, entry.Revoked = slices.BinarySearch(revoked, strings.TrimPrefix(revokedKey(pin), revokedKeys))
				for i := 0; approval != nil && v.Pin == "" && i < len(approval.Approvals); i++ {
					entry.Approvers = append(entry.Approvers, approval.Approvals[i].By)
				}
			}
			list = append(list, entry)
		}
	}
	return list, nil
}

func (r *Registry) allVersions(ctx context.Context, name string) (versions []version, _ error) {
	labels, err := r.labels(ctx, name)
	if err != nil {
		return nil, err
	}
	revisions := map[string]uint64{}
	for _, label := range labels {
		var v version
		revision, found, err := r.read(ctx, versionKey(name, label), &v)
		if err != nil {
			return nil, err
		} else if found {
			versions, revisions[v.Label] = append(versions, v), revision
		}
	}
	slices.SortFunc(versions, func(a, b version) int {
		return cmp.Or(a.At.Compare(b.At), cmp.Compare(revisions[a.Label], revisions[b.Label]))
	})
	return versions, nil
}

func (r *Registry) labels(ctx context.Context, name string) ([]string, error) {
	labels, err := r.keys(ctx, versionKeys+name+".")
	for i, key := range labels {
		label, _ := base64.RawURLEncoding.DecodeString(key)
		labels[i] = string(label)
	}
	return labels, err
}

func (r *Registry) version(ctx context.Context, name, label string) (v version, revoked bool, _ error) {
	found := false
	// As in Toolhost-Version, a leading v is neither here nor there.
	for _, spelling := range []string{label, strings.TrimPrefix(label, "v"), "v" + label} {
		var err error
		if !found && spelling != "" && len(spelling) <= 64 {
			if _, found, err = r.read(ctx, versionKey(name, spelling), &v); err != nil {
				return v, false, err
			}
		}
	}
	if !found {
		return v, false, fmt.Errorf("%s has no version %.70q; toolhost versions %[1]s lists them", name, label)
	}
	pin, _, err := v.decode(name)
	if err != nil {
		return v, false, fmt.Errorf("the record of version %.70q of %s is damaged: %w", label, name, err)
	}
	revoked, err = r.isRevoked(ctx, pin)
	return v, revoked, err
}

func (r *Registry) isRevoked(ctx context.Context, pin *lockfile.Pin) (bool, error) {
	revision, _, err := r.read(ctx, revokedKey(pin), &revocation{})
	if revision != 0 {
		return true, nil
	}
	return false, err
}

var errNoSuchTool = errors.New("no published tool is named")

func (r *Registry) readHead(ctx context.Context, name string, h *head) error {
	if manifests.ValidName(name) {
		if _, found, err := r.read(ctx, headKeys+name, h); err != nil || found {
			return err
		}
	}
	names, _ := r.keys(ctx, headKeys)
	if meant, ok := nearest.Name(name, names); ok && meant != name {
		return fmt.Errorf("%w %.64q; did you mean %q?", errNoSuchTool, name, meant)
	}
	return fmt.Errorf("%w %.64q; toolhost versions lists them", errNoSuchTool, name)
}

func (h *head) moveTo(v version) {
	if h.Current.Label != "" && h.Current.Label != v.Label {
		h.History = append(h.History, h.Current.Label)
		h.History = h.History[max(0, len(h.History)-maxHistory):]
	}
	h.Current = v
}

func (r *Registry) changeExisting(ctx context.Context, name string, edit func(*head) error) (Change, error) {
	if err := r.readHead(ctx, name, &head{}); err != nil {
		return Change{}, err
	}
	return r.change(ctx, name, false, edit)
}

// change edits a tool's head, again if another writes it meanwhile. Unless forced, it writes only a difference.
func (r *Registry) change(ctx context.Context, name string, force bool, edit func(*head) error) (c Change, _ error) {
	edited := nuid.Next()
	err := retryRaces(ctx, func() error {
		var h head
		revision, _, err := r.read(ctx, headKeys+name, &h)
		if err != nil {
			return err
		}
		if h.Edit == edited { // the last try took effect after all, and a rollback must not go back twice
			c.revision = revision
			return nil
		}
		before := h
		if err := edit(&h); err != nil {
			return err
		}
		h.Format, h.Edit = format, edited
		unchanged := !force && h.Disabled == before.Disabled && h.Current.equal(before.Current)
		c = Change{Name: name, Version: h.Current.Label, Previous: before.Current.Label, Unchanged: unchanged, Disabled: h.Disabled, revision: revision}
		if !unchanged {
			c.revision, err = r.write(ctx, headKeys+name, h, revision)
		}
		return err
	})
	if err != nil {
		c = Change{}
	}
	return c, err
}

func retryRaces(ctx context.Context, attempt func() error) (err error) {
	for tries := 1; tries <= 50 && ctx.Err() == nil; tries++ {
		if err = attempt(); !errors.Is(err, errRaced) {
			return err
		}
		time.Sleep(rand.N(time.Duration(tries) * 5 * time.Millisecond))
	}
	return cmp.Or(context.Cause(ctx), err)
}
