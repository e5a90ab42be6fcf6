package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/placement"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/internal/review"
	"github.com/toolhost/toolhost/internal/toolfolder"
	"github.com/toolhost/toolhost/manifests"
)

// publishAtOnce is how many tools are in flight, each with its code in memory.
const publishAtOnce = 4

var errChanged = errors.New("its folder changed while it was being published; try again")

// Options choose what [Gather] takes. The zero value takes every tool, and each must be approved.
type Options struct {
	// Lock names the file of approvals. Empty means the folder's tools.lock.
	Lock string
	// Policy names a policy to count approvals by. Without one, unsigned approvals count.
	Policy string
	// Tools, if any, are the only ones to take.
	Tools []string
	// Unapproved takes a tool that has no approval which counts.
	Unapproved bool
}

// ErrUnapproved is in the error for a tool that has no approval which counts.
var ErrUnapproved = errors.New("not approved")

// A Batch is tools that are fit to publish.
type Batch struct {
	tools  []*review.Tool
	lock   lockfile.Lock
	reader manifests.Reader
}

// Gather checks the tool in dir, or the tools below it. It builds and runs nothing.
func Gather(dir string, options Options) (*Batch, error) {
	operator, err := policy.Read(options.Policy)
	if err != nil {
		return nil, err
	}
	b := &Batch{reader: operator.Ceilings.Reader()}
	if options.Lock == "" {
		b.lock, err = lockfile.ReadOrEmpty(lockfile.Locate(dir))
	} else {
		b.lock, err = lockfile.Read(options.Lock)
	}
	if err != nil {
		return nil, err
	}
	survey, err := review.Read(dir, b.reader)
	if err == nil {
		err = survey.Only(options.Tools)
	}
	if err == nil {
		err = survey.Err()
	}
	if err != nil {
		return nil, err
	}
	if b.tools = survey.Tools; len(b.tools) == 0 {
		return nil, fmt.Errorf("there is no tool in %s; name a tool's folder, or a folder of them", dir)
	}
	var refusals []error
	for _, t := range b.tools {
		switch placed := (placement.Rules{Lock: b.lock, Policy: operator}).Place(&t.Pin, time.Now()); {
		case len(t.Faults) > 0:
			refusals = append(refusals, fmt.Errorf("cannot publish %s: %s", t.Name, strings.Join(t.Faults, "; ")))
		case placed.State != placement.Approved && !options.Unapproved:
			refusals = append(refusals, fmt.Errorf("%s is %w: %s", t.Name, ErrUnapproved, placed.Detail))
		}
	}
	return b, errors.Join(refusals...)
}

// A Change is what a command did to one tool.
type Change struct {
	// Version is the one that is now current, and Previous the one before the change, if any.
	Name, Version, Previous string
	// Unchanged means that the registry was already as asked.
	Unchanged bool
	Disabled  bool

	revision uint64
}

// Publish makes each tool of a batch its name's current version, and returns
// the changes that it made, even with an error. No tool changes unless all are
// in the store. A tool that is disabled stays so.
func (r *Registry) Publish(ctx context.Context, b *Batch) ([]Change, error) {
	if err := forEach(b.tools, func(_ int, t *review.Tool) error {
		_, _, _, err := r.checkVersion(ctx, &t.Pin)
		if err == nil {
			err = r.checkSize(newVersion(&t.Pin, b.lock[t.Name], nil))
		}
		return err
	}); err != nil {
		return nil, err
	}

	uploads := make([]upload, len(b.tools))
	var sameCode sync.Map
	if err := forEach(b.tools, func(i int, t *review.Tool) (err error) {
		uploads[i], err = r.upload(ctx, t, b.reader, &sameCode)
		return err
	}); err != nil {
		return nil, err
	}

	changes := make([]Change, len(b.tools))
	err := forEach(b.tools, func(i int, t *review.Tool) error {
		v, err := r.storeVersion(ctx, &t.Pin, b.lock[t.Name], uploads[i].parts)
		if err != nil {
			return err
		}
		// Fresh code may mend a version that workers could not load, so they must hear of it.
		changes[i], err = r.change(ctx, t.Name, uploads[i].fresh, func(h *head) error {
			h.moveTo(v)
			return nil
		})
		return err
	})
	return slices.DeleteFunc(changes, func(c Change) bool { return c.Name == "" }), err
}

// forEach starts no more after a failure, and names the tool in each error.
func forEach(tools []*review.Tool, do func(int, *review.Tool) error) error {
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(publishAtOnce)
	errs := make([]error, len(tools))
	for i, t := range tools {
		group.Go(func() error {
			if failed.Err() == nil {
				if err := do(i, t); err != nil {
					errs[i] = fmt.Errorf("cannot publish %s: %w", t.Name, err)
				}
			}
			return errs[i]
		})
	}
	_ = group.Wait()
	return errors.Join(errs...)
}

// checkVersion refuses a pin that is revoked or whose label is taken. It returns what is stored for that very pin, if anything.
func (r *Registry) checkVersion(ctx context.Context, pin *lockfile.Pin) (stored *version, approval *lockfile.Entry, revision uint64, err error) {
	if revoked, err := r.isRevoked(ctx, pin); err != nil {
		return nil, nil, 0, err
	} else if revoked {
		return nil, nil, 0, fmt.Errorf("version %s was revoked, and that is for good; give the tool a new version", labelOf(pin))
	}
	stored = &version{}
	revision, found, err := r.read(ctx, versionKey(pin.Name, labelOf(pin)), stored)
	if err != nil || !found {
		return nil, nil, revision, err
	}
	storedPin, approval, err := stored.decode(pin.Name)
	if err != nil {
		return nil, nil, revision, nil //nolint:nilerr // a damaged record is replaced
	}
	if !storedPin.Equal(pin) {
		return nil, nil, 0, fmt.Errorf("version %s is published already with other code or another manifest, and versions never change; raise the version in its tool.yaml",
			stored.Label)
	}
	return stored, approval, revision, nil
}

func (r *Registry) storeVersion(ctx context.Context, pin *lockfile.Pin, approval *lockfile.Entry, parts []string) (v version, err error) {
	err = retryRaces(ctx, func() error {
		stored, storedApproval, revision, err := r.checkVersion(ctx, pin)
		if err != nil {
			return err
		}
		// A lock that says nothing of this very version takes nothing from it.
		if storedApproval != nil && (approval == nil || !approval.Equal(pin)) {
			approval = storedApproval
		}
		if v = newVersion(pin, approval, parts); stored != nil {
			if v.At = stored.At; v.equal(*stored) {
				return nil
			}
		}
		_, err = r.write(ctx, versionKey(pin.Name, v.Label), v, revision)
		return err
	})
	return v, err
}

func (v *version) equal(other version) bool {
	return v.Label == other.Label && v.Pin == other.Pin && v.Approval == other.Approval && slices.Equal(v.Parts, other.Parts)
}

type upload struct {
	parts []string
	fresh bool
}

// A sharedUpload is made once for all the tools of a batch that have the same code.
type sharedUpload struct {
	once sync.Once
	upload
	err error
}

// upload stores a tool's manifest apart from its code, so that versions and tools with the same code share it.
func (r *Registry) upload(ctx context.Context, t *review.Tool, reader manifests.Reader, sameCode *sync.Map) (upload, error) {
	sources, err := reader.Sources(t.Folder)
	if err != nil {
		return upload{}, err
	}
	tool, err := reader.ReadTool(t.Folder)
	if err != nil {
		return upload{}, err
	}
	if pin := lockfile.PinOf(tool); !pin.Equal(&t.Pin) {
		return upload{}, errChanged
	}
	put := func(write func(io.Writer) error) (upload, error) {
		name, fresh, err := r.code.put(ctx, write)
		return upload{[]string{name}, fresh}, err
	}
	found, _ := sameCode.LoadOrStore([3]string{tool.Digest, tool.Run.Wasm, tool.Run.Image}, &sharedUpload{})
	code := found.(*sharedUpload)
	code.once.Do(func() {
		code.upload, code.err = put(func(w io.Writer) error { return packCode(w, toolfolder.Of(t.Folder), tool) })
	})
	if code.err != nil {
		return upload{}, code.err
	}
	manifest, err := put(func(w io.Writer) error { return pack(w, sources, nil) })
	return upload{slices.Concat(manifest.parts, code.parts), manifest.fresh || code.fresh}, err
}
