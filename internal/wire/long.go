package wire

import (
	"encoding/base64"
	"regexp"
	"time"

	"github.com/nats-io/nats.go"
)

// The headers of a request that are for long calls and large ones.
const (
	// RequestID is the caller's name for a call, by which it is cancelled and watched.
	RequestID = "Toolhost-Request-Id"
	// Accept lists, with commas, what the caller takes besides a plain reply.
	Accept = "Toolhost-Accept"
	// InputRef names the object that holds the input.
	InputRef = "Toolhost-Input-Ref"
)

// The headers of their replies.
const (
	// ResultRef names the object that holds the result.
	ResultRef = "Toolhost-Result-Ref"
	// Repeated marks the reply that an idempotency key had before.
	Repeated = "Toolhost-Repeated"
)

// The headers of an object's parts.
const (
	Cursor       = "Toolhost-Cursor"
	Size         = "Toolhost-Size"
	ObjectDigest = "Toolhost-Digest"
)

// The words of [Accept].
const (
	AcceptEvents    = "events"
	AcceptResultRef = "result-ref"
	AcceptFileRefs  = "file-refs"
)

// Subject returns <prefix>.<verb>.<name>, and then the caller if there is one.
func Subject(prefix, verb, name, caller string) string {
	if caller == "" {
		return prefix + "." + verb + "." + name
	}
	return prefix + "." + verb + "." + name + "." + caller
}

// An Object is the answer to a part of an upload. It has a Cursor until it is whole, and then a Digest.
type Object struct {
	Ref     string    `json:"ref"`
	Size    int64     `json:"size"`
	Cursor  string    `json:"cursor,omitempty"`
	Digest  string    `json:"digest,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}

// Digest writes a SHA-256 sum as the object store does.
func Digest(sum []byte) string { return "SHA-256=" + base64.URLEncoding.EncodeToString(sum) }

// PartSize is how much of an object goes in one message. It leaves room for headers, and for base64 in JetStream's API.
func PartSize(conn *nats.Conn) int { return int(min(max(conn.MaxPayload()/2, 1), 512<<10)) }

var jobID = regexp.MustCompile(`^job_[0-9a-f]{32}$`)

// IsJobID reports whether text has the form of a job's id.
func IsJobID(text string) bool { return jobID.MatchString(text) }
