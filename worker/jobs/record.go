package jobs

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
	"github.com/toolhost/toolhost/worker/internal/stream"
)

const (
	// format is the version of records and tickets.
	format = 1
	// maxInline is the largest input or result that is not kept in the object store.
	maxInline = 16 << 10
)

// A record is all that is known of one job, or of one idempotency key. With no State, there is none.
type record struct {
	Format int `json:"format"`
	client.Job
	Caller string `json:"caller,omitempty"`
	// Ticket names the message in the queue that stands for it, and InputRef is that one's. A plain call has neither.
	Ticket   string `json:"ticket,omitempty"`
	InputRef string `json:"input_ref,omitempty"`
	// StartBy is when it fails if it is still queued, and Unserved is since when no worker could serve it.
	StartBy  time.Time `json:"start_by,omitzero"`
	Unserved time.Time `json:"unserved,omitzero"`

	// Owner names the attempt that is running, and Idempotent is what the tool was when that began.
	Owner      string `json:"owner,omitempty"`
	Idempotent bool   `json:"idempotent,omitempty"`

	outcome
}

// An outcome is what a call produced. At most one of Output and Ref is set.
type outcome struct {
	Output   []byte `json:"output,omitempty"`
	Ref      string `json:"output_ref,omitempty"`
	CallID   string `json:"call_id,omitempty"`
	Tier     string `json:"tier,omitempty"`
	Fuel     uint64 `json:"fuel,omitempty"`
	Emulated bool   `json:"emulated,omitempty"`
}

// idOf scopes a key to its caller and tool. With no key, the id is a new one.
func idOf(caller, tool, key string) string {
	if key == "" {
		key = rand.Text()
	}
	return fmt.Sprintf("job_%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", caller, tool, key)))
}

func (r *record) end(failure *tiers.Error) {
	r.State, r.Error, r.Ended, r.Owner, r.Waiting = client.Succeeded, failure, now(), "", ""
	if failure != nil {
		r.State = client.Failed
	}
}

// release undoes a claim: a job goes back to its queue, and a plain call's key is free again.
func (r *record) release() {
	switch {
	case r.Ticket == "":
		*r = record{Job: client.Job{ID: r.ID}}
	case r.Cancelling:
		r.end(tiers.Errorf(tiers.Cancelled, "the job was cancelled"))
	default:
		r.State, r.Owner, r.Progress = client.Queued, "", nil
	}
}

func (r *record) result() (Result, error) {
	tier, _ := manifests.ParseTier(r.Tier) // none, if it did not run
	result := Result{Result: host.Result{ID: r.CallID, Output: r.Output, Tier: tier, Fuel: r.Fuel, Emulated: r.Emulated}, Ref: r.Ref}
	if r.Error != nil {
		return result, r.Error
	}
	return result, nil
}

func now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }

// records is a stream that holds the last record on each job's subject.
type records struct {
	conn   *nats.Conn
	prefix string
	stream *stream.Stream
	room   room
}

func (s *records) subject(id string) string { return s.prefix + ".peer.v1.job." + id }

func (s *records) read(ctx context.Context, id string) (record, error) {
	r := record{Job: client.Job{ID: id}}
	msg, err := s.stream.Last(ctx, s.subject(id))
	if msg == nil {
		return r, err
	}
	err = decode(msg.Data, &r)
	r.Revision = msg.Sequence
	return r, err
}

// update applies change to a record and, if that returns true, stores it unless someone
// else has since. It then starts again from what is stored, as it also does when it cannot
// tell whether its write arrived, so change must know its own work. r is the record as last seen.
func (s *records) update(ctx context.Context, r record, change func(*record) bool) (_ record, wrote bool, _ error) {
	for {
		next := r
		if !change(&next) {
			return r, false, nil
		}
		next.Format, next.Revision = format, 0
		var err error
		next.Revision, err = s.stream.Publish(ctx, s.subject(r.ID), encode(next), jetstream.WithExpectLastSequencePerSubject(r.Revision))
		if err == nil {
			s.room.saw(next.Revision)
			if next.Ticket != "" { // watchers also ask, so this may be lost
				_ = s.conn.Publish(wire.Subject(s.prefix, "events", r.ID, next.Caller), encode(next.Job))
			}
			return next, true, nil
		}
		if !stream.IsConflict(err) {
			return r, false, err
		}
		stored, err := s.read(ctx, r.ID)
		if err != nil {
			return r, false, err
		}
		if stored.Revision == r.Revision { // the write that it met is still on its way
			stream.Sleep(ctx, 5*time.Millisecond)
		}
		r = stored
	}
}

func encode(value any) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // it would make markup six times larger
	_ = encoder.Encode(value)    // the tiers let no NaN into a report of progress, and all else encodes
	return bytes.TrimSuffix(text.Bytes(), []byte("\n"))
}

func decode(data []byte, into any) error {
	var version struct{ Format int }
	if err := json.Unmarshal(data, &version); err != nil {
		return err
	}
	if version.Format != format {
		return fmt.Errorf("a job is in format %d, and this worker reads %d; upgrade it", version.Format, format)
	}
	return json.Unmarshal(data, into)
}
