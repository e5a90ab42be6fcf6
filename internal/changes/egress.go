package changes

import (
	"net"
	"reflect"
	"strconv"
	"strings"

	"github.com/toolhost/toolhost/manifests"
)

// A request is one thing that a rule allows, so that rules compare by meaning and not by how they are grouped.
type request struct{ method, origin, path, secret string }

func (r request) String() string {
	words := r.method + " to " + r.origin + r.path
	if r.secret != "" {
		words += " with the secret " + r.secret
	}
	return words
}

func requests(rules []manifests.Egress) (all []request) {
	for _, rule := range rules {
		origin := net.JoinHostPort(rule.Host, strconv.Itoa(rule.Port))
		if rule.Scheme == "https" {
			origin = strings.TrimSuffix(origin, ":443")
		} else {
			origin = rule.Scheme + "://" + strings.TrimSuffix(origin, ":80")
		}
		for _, method := range rule.Methods {
			for _, path := range rule.Paths {
				all = append(all, request{method, origin, path, rule.Secret})
			}
		}
	}
	return all
}

// uncovered returns what rules allow and others do not.
func uncovered(rules, others []manifests.Egress) (found []request) {
	allowed := map[request]bool{}
	for _, r := range requests(others) {
		allowed[r] = true
		r.secret = ""
		allowed[r] = true
	}
	seen := map[request]bool{}
	for _, r := range requests(rules) {
		if !seen[r] && !covered(r, allowed) {
			found = append(found, r)
		}
		seen[r] = true
	}
	return found
}

// covered looks only at whole segments: /v1 covers /v1/items, and not /v10.
func covered(r request, allowed map[request]bool) bool {
	for !allowed[r] {
		if r.path == "" {
			return false
		}
		if trimmed, ok := strings.CutSuffix(r.path, "/"); ok {
			r.path = trimmed
		} else {
			r.path = r.path[:strings.LastIndexByte(r.path, '/')+1]
		}
	}
	return true
}

func (l *List) egress(before, after []manifests.Egress) {
	gained, lost := uncovered(after, before), uncovered(before, after)
	for _, r := range gained {
		l.Addf(Widens, "may now %s", r)
	}
	for _, r := range lost {
		l.Addf(Narrows, "may no longer %s", r)
	}
	if len(gained)+len(lost) == 0 && len(before) > 0 && !reflect.DeepEqual(before, after) {
		l.Addf(Neither, "its egress rules are rewritten, and allow the same requests")
	}
}
