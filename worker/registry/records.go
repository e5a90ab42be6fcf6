package registry

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/manifests"
)

const (
	format     = 1
	maxHistory = 100

	// Workers watch the live keys, which are few however many versions there are.
	liveKeys    = "live.>"
	headKeys    = "live.tool."    // + name
	revokedKeys = "live.revoked." // + name.id; the key is the revocation, so no value or deletion undoes it
	versionKeys = "version."      // + name.label in base64
)

var hexDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)

// A version is one release of a tool. Its pin never changes; its approval can be renewed or gain signatures.
type version struct {
	Format int `json:"format"`
	// Label is the manifest's version or, if it has none, the start of the pin's id.
	Label string `json:"label"`
	// Pin and Approval are each a lock file with one entry. Pin is left out if Approval is of that very pin.
	Pin      string `json:"pin,omitempty"`
	Approval string `json:"approval,omitempty"`
	// Parts are the archives that make up its folder, each by its SHA-256.
	Parts []string  `json:"parts"`
	At    time.Time `json:"at"`
}

// A head says which version of a tool is served. It holds a copy, so that a worker starts from one read of the heads.
type head struct {
	Format   int     `json:"format"`
	Current  version `json:"current"`
	Disabled bool    `json:"disabled,omitempty"`
	// History holds the labels of the versions served before, the latest last.
	History []string `json:"history,omitempty"`
	// Edit lets a writer whose acknowledgement was lost know its own write.
	Edit string `json:"edit"`
}

type revocation struct {
	Format int       `json:"format"`
	Label  string    `json:"label"`
	At     time.Time `json:"at"`
}

func versionKey(name, label string) string {
	return versionKeys + name + "." + base64.RawURLEncoding.EncodeToString([]byte(label))
}

func revokedKey(pin *lockfile.Pin) string { return revokedKeys + pin.Name + "." + pinID(pin) }

// bare is an entry that only carries a pin.
func bare(pin *lockfile.Pin) *lockfile.Entry {
	return &lockfile.Entry{Pin: *pin, ApprovedTier: manifests.MicroVM}
}

// pinID covers a tool's name, version, code and all that its manifest means.
func pinID(pin *lockfile.Pin) string { return strings.TrimPrefix(string(bare(pin).ID()), "sha256:") }

func labelOf(pin *lockfile.Pin) string {
	if pin.Version != "" {
		return pin.Version
	}
	return "id-" + pinID(pin)[:12]
}

func newVersion(pin *lockfile.Pin, approval *lockfile.Entry, parts []string) version {
	v := version{Format: format, Label: labelOf(pin), Parts: parts, At: time.Now().UTC().Truncate(time.Second)}
	if approval != nil {
		v.Approval = encodeEntry(approval)
	}
	if approval == nil || !approval.Equal(pin) {
		v.Pin = encodeEntry(bare(pin))
	}
	return v
}

func encodeEntry(e *lockfile.Entry) string {
	var text strings.Builder
	for line := range strings.Lines(string(lockfile.Lock{e.Name: e}.Encode())) {
		if line[0] != '#' {
			text.WriteString(line)
		}
	}
	return text.String()
}

// decode checks a version's form. The approval is nil if there is none.
func (v *version) decode(name string) (pin *lockfile.Pin, approval *lockfile.Entry, err error) {
	if v.Format != format {
		return nil, nil, newerFormat(v.Format)
	}
	if len(v.Parts) == 0 || len(v.Parts) > 8 || slices.ContainsFunc(v.Parts, func(part string) bool { return !hexDigest.MatchString(part) }) {
		return nil, nil, errors.New("it does not name its code by digest")
	}
	entry := func(text string) (*lockfile.Entry, error) {
		lock, err := lockfile.Parse("the record", []byte(text))
		if err == nil && lock[name] == nil {
			err = errors.New("it is another tool's")
		}
		return lock[name], err
	}
	if v.Approval != "" {
		if approval, err = entry(v.Approval); err != nil {
			return nil, nil, err
		}
	}
	carrier := approval
	if v.Pin != "" || approval == nil {
		if carrier, err = entry(v.Pin); err != nil {
			return nil, nil, err
		}
	}
	if v.Label != labelOf(&carrier.Pin) {
		return nil, nil, errors.New("it is another version's")
	}
	return &carrier.Pin, approval, nil
}

func newerFormat(found int) error {
	return fmt.Errorf("it has format %d, and this toolhost reads format %d; upgrade toolhost", found, format)
}

// read decodes a key's record, and returns its revision. A key that is absent or deleted leaves into as it is.
func (r *Registry) read(ctx context.Context, key string, into any) (revision uint64, found bool, err error) {
	var msg *jetstream.RawStreamMsg
	err = throughElections(ctx, func(ctx context.Context) (err error) {
		msg, err = r.stream.GetLastMsgForSubject(ctx, r.subjectOf(key))
		return err
	})
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, fmt.Errorf("reading the registry: %w", err)
	}
	var stored struct{ Format int }
	if json.Unmarshal(msg.Data, &stored) == nil && stored.Format > format {
		return msg.Sequence, false, fmt.Errorf("the registry's %s: %w", key, newerFormat(stored.Format))
	}
	// What is damaged counts as absent, so that publishing again mends it.
	return msg.Sequence, stored.Format == format && json.Unmarshal(msg.Data, into) == nil, nil
}

// errRaced means that another wrote a key between a read and a write.
var errRaced = errors.New("others keep changing this tool; try again")

// write stores a record if its key is still at that revision, which is zero for a new key.
func (r *Registry) write(ctx context.Context, key string, record any, revision uint64) (uint64, error) {
	data, err := json.Marshal(record)
	if err != nil {
		return 0, err
	}
	// A write that is sent again after it took effect reads as a race, and the next read shows it.
	last := revision
	err = throughElections(ctx, func(ctx context.Context) (err error) {
		revision, err = r.records.Update(ctx, key, data, last)
		return err
	})
	// The second code is a replicated stream's, for a write that is still in flight.
	if api, ok := errors.AsType[*jetstream.APIError](err); ok && (api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || api.ErrorCode == 10164) {
		return 0, errRaced
	} else if err != nil {
		return 0, fmt.Errorf("writing to the registry: %w", err)
	}
	return revision, nil
}

// checkSize leaves room for the history that a head gains.
func (r *Registry) checkSize(v version) error {
	data, err := json.Marshal(v)
	if size := int64(len(data) + maxHistory*70 + 1024); err == nil && size > r.conn.MaxPayload() {
		return fmt.Errorf("its record takes %s, and the NATS server's max_payload is %s; shorten its schemas and description, or raise max_payload",
			units.Size(size), units.Size(r.conn.MaxPayload()))
	}
	return err
}

// keys returns what follows start in the keys that have it, sorted.
func (r *Registry) keys(ctx context.Context, start string) ([]string, error) {
	counts, err := countMessages(ctx, r.js, r.stream, r.subjectOf(start+">"))
	if err != nil {
		return nil, fmt.Errorf("reading the registry: %w", err)
	}
	keys := slices.Sorted(maps.Keys(counts))
	for i, subject := range keys {
		keys[i] = strings.TrimPrefix(subject, r.subjectOf(start))
	}
	return keys, nil
}

// countMessages asks through a handle of its own, as a stream's is not safe for concurrent calls of Info.
func countMessages(ctx context.Context, js jetstream.JetStream, of jetstream.Stream, subjects string) (counts map[string]uint64, _ error) {
	err := throughElections(ctx, func(ctx context.Context) error {
		stream, err := js.Stream(ctx, of.CachedInfo().Config.Name)
		if err != nil {
			return err
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(subjects))
		if err == nil && info.Cluster != nil && info.Cluster.Leader == "" {
			return nats.ErrNoResponders // a replica answered, and may be behind
		} else if err == nil {
			counts = info.State.Subjects
		}
		return err
	})
	return counts, err
}
