// Package wire holds the names and shapes that workers and clients share. docs/protocol.md describes them.
package wire

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"

	"github.com/toolhost/toolhost/tiers"
)

// The headers of a request.
const (
	MinTier        = "Toolhost-Min-Tier"
	Timeout        = "Toolhost-Timeout"
	Version        = "Toolhost-Version"
	IdempotencyKey = "Toolhost-Idempotency-Key"
	TraceParent    = "traceparent"
)

// The headers of a reply.
const (
	Tier      = "Toolhost-Tier"
	CallID    = "Toolhost-Call-Id"
	Emulated  = "Toolhost-Emulated"
	Fuel      = "Toolhost-Fuel"
	Error     = "Nats-Service-Error"
	ErrorCode = "Nats-Service-Error-Code"
)

// Failure is the body of a failed call's reply.
type Failure struct {
	Error *tiers.Error `json:"error"`
}

// Prefix checks the start of every subject. Empty means "tools".
func Prefix(prefix string) (string, error) {
	prefix = cmp.Or(strings.TrimSuffix(prefix, "."), "tools")
	for token := range strings.SplitSeq(prefix, ".") {
		if !IsToken(token) {
			return "", fmt.Errorf("the prefix %.64q cannot start a NATS subject; use words joined by dots, with no spaces, * or >", prefix)
		}
	}
	return prefix, nil
}

// IsToken reports whether text stays one literal token in a subject.
func IsToken(text string) bool {
	return text != "" && len(text) <= 256 && !strings.ContainsFunc(text, func(r rune) bool {
		return r == '.' || r == '*' || r == '>' || r == ' ' || !unicode.IsPrint(r)
	})
}
