package egress

import (
	"fmt"
	"strings"

	"github.com/toolhost/toolhost/tiers"
)

// A Decision is what became of one request. It holds no secret, query, header or body.
type Decision struct {
	Method string `json:"method"`
	// URL has the path that was matched, and no query. It is empty if the request could not be read.
	URL string `json:"url"`
	// Allowed means that the grants, the policy and the limits let the request leave.
	Allowed bool `json:"allowed"`
	// Failure is set if the tool got no answer from a server, and Reason is what it was told.
	Failure tiers.HTTPFailure `json:"failure,omitempty"`
	Reason  string            `json:"reason,omitempty"`
	// Secret names the secret that was added.
	Secret string `json:"secret,omitempty"`
	// Address is the IP address and port that it went to.
	Address string `json:"address,omitempty"`
	Status  int    `json:"status,omitempty"`
	// Sent and Received are the bytes that count against the call's limits.
	Sent     int64 `json:"sent,omitempty"`
	Received int64 `json:"received,omitempty"`
	// Redacted is how many times a secret was removed from the response.
	Redacted     int   `json:"redacted,omitempty"`
	Microseconds int64 `json:"us"`
	// More is how many later requests were refused as this one was, for passing the call's count.
	More int `json:"more,omitempty"`
}

// Withhold leaves out the path and the reason, which may hold a call's data.
func (d *Decision) Withhold() {
	if scheme, rest, ok := strings.Cut(d.URL, "://"); ok {
		authority, _, _ := strings.Cut(rest, "/")
		d.URL = scheme + "://" + authority
	}
	d.Reason = ""
}

// A failure is why a request gets no answer. Its message never quotes a server, which may have echoed a secret.
type failure struct {
	kind    tiers.HTTPFailure
	message string
}

func (f *failure) Error() string { return f.message }

func fail(kind tiers.HTTPFailure, format string, args ...any) *failure {
	return &failure{kind, fmt.Sprintf(format, args...)}
}

func deny(format string, args ...any) *failure { return fail(tiers.HTTPDenied, format, args...) }

// clip shortens ASCII text that a tool chose.
func clip(text string, size int) string {
	if len(text) > size {
		return text[:size] + "..."
	}
	return text
}
