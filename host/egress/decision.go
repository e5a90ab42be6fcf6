// Package egress is the broker through which every request of every tool leaves.
package egress

// A Decision is what became of one request. It holds no secret, query, header or body.
type Decision struct {
	Method string `json:"method"`
	// URL has the path that was matched, and no query.
	URL string `json:"url"`
	// Allowed means that the grants, the policy and the limits let the request leave.
	Allowed bool `json:"allowed"`
	// Reason says why it was refused or, if it was allowed, why it then failed.
	Reason string `json:"reason,omitempty"`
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
