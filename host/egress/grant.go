package egress

import (
	"fmt"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/manifests"
)

var methods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

// match returns the grant that allows a request, or nil. Of several, one with a secret
// wins, so that adding a rule never takes one away, and then the longest prefix.
func match(grants []manifests.Egress, method string, t target) (best *manifests.Egress) {
	bestRank := -1
	for i := range grants {
		g := &grants[i]
		if (origin{g.Scheme, g.Host, g.Port}) != t.origin || !slices.Contains(g.Methods, method) {
			continue
		}
		for _, prefix := range g.Paths {
			prefix = normalEscapes(prefix)
			rank := len(prefix)
			if g.Secret != "" {
				rank += 1 << 20
			}
			if rank > bestRank && under(t.path, prefix) {
				best, bestRank = g, rank
			}
		}
	}
	return best
}

// under compares whole segments: /v1 covers /v1 and /v1/items, and not /v10.
func under(path, prefix string) bool {
	rest, ok := strings.CutPrefix(path, prefix)
	return ok && (rest == "" || rest[0] == '/' || strings.HasSuffix(prefix, "/"))
}

// grantFor writes the narrowest rule that allows a request, ready to paste into a manifest.
func grantFor(method string, t target) string {
	path, end := t.path, min(len(t.path), maxPathShown)
	for _, unfit := range []string{"*", "%2F", "%5C", ".;"} { // a prefix cannot always hold these
		if i := strings.Index(path[:end], unfit); i >= 0 {
			end = i
		}
	}
	if end < len(path) {
		path = path[:strings.LastIndexByte(path[:end], '/')+1]
	}
	rule := "host: " + yamlText(t.host)
	if t.scheme == "http" {
		rule += ", scheme: http"
	}
	if t.port != defaultPort(t.scheme) {
		rule += fmt.Sprint(", port: ", t.port)
	}
	return fmt.Sprintf("{%s, methods: [%s], paths: [%s]}", rule, method, yamlText(path))
}

func yamlText(text string) string {
	if strings.ContainsAny(text, ",:") || text == "null" || text == "-" {
		return `"` + text + `"`
	}
	return text
}
