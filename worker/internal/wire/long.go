package wire

// The headers of a request that are for long calls and large ones.
const (
	// RequestID is the caller's name for a call, by which it is cancelled and watched.
	RequestID = "Toolhost-Request-Id"
	// Accept lists, with commas, what the caller takes besides a plain reply.
	Accept = "Toolhost-Accept"
	// InputRef names the object that holds the input.
	InputRef = "Toolhost-Input-Ref"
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
