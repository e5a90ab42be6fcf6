package wire

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"github.com/nats-io/nats.go"
)

var plainPrefix = regexp.MustCompile(`^[A-Za-z0-9.-]{1,100}$`)

// StoreName names a prefix's stream or bucket of one kind, as in "tools_registry". No two prefixes share one.
func StoreName(prefix, kind string) string {
	if plainPrefix.MatchString(prefix) {
		return strings.ReplaceAll(prefix, ".", "_") + "_" + kind
	}
	// No plain prefix has an empty token, so none gives two underscores in a row.
	return fmt.Sprintf("x__%.8x_%s", sha256.Sum256([]byte(prefix)), kind)
}

// Replicas is how many copies a new stream gets: three in a cluster, and otherwise one.
// An operator who wants another number makes the stream first, or edits it.
func Replicas(conn *nats.Conn) int {
	// A lone leaf node gives its own name as its cluster's.
	if cluster := conn.ConnectedClusterName(); cluster == "" || cluster == conn.ConnectedServerName() {
		return 1
	}
	return 3
}
