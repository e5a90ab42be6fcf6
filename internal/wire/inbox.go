package wire

import "strings"

// InboxPrefix is the start of a named caller's own reply subjects.
func InboxPrefix(caller string) string { return "_INBOX_" + caller }

// MayReply reports whether a worker may answer a caller at a subject. NATS checks a
// request's subject and not its reply's, so any other would lend the caller the worker's permissions.
func MayReply(reply, caller string) bool {
	// The server makes the second kind, for a request from another account.
	if strings.HasPrefix(reply, "_INBOX.") || strings.HasPrefix(reply, "_R_.") {
		return true
	}
	rest, named := strings.CutPrefix(reply, "_INBOX_")
	owner, _, dotted := strings.Cut(rest, ".")
	return named && dotted && caller != "" && owner == caller
}
