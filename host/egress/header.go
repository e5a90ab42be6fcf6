package egress

import (
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/toolhost/toolhost/tiers"
)

// A treatment is what the broker does with a header. One that is not listed passes.
type treatment int

const (
	// A hop header belongs to one connection, and is dropped both ways.
	hop treatment = iota + 1
	// An ours header is one that the broker writes itself in a request.
	ours
	// A rerouting header makes some servers act on another method, path or host than was checked.
	rerouting
)

var treatments = map[string]treatment{
	"connection": hop, "keep-alive": hop, "proxy-connection": hop, "proxy-authorization": hop, "proxy-authenticate": hop,
	"te": hop, "trailer": hop, "transfer-encoding": hop, "upgrade": hop, "http2-settings": hop, "toolhost-egress": hop,

	"host": ours, "content-length": ours, "accept-encoding": ours, "expect": ours,

	"x-http-method-override": rerouting, "x-http-method": rerouting, "x-method-override": rerouting,
	"x-original-url": rerouting, "x-original-uri": rerouting, "x-rewrite-url": rerouting, "x-forwarded-uri": rerouting,
	"x-forwarded-prefix": rerouting, "x-forwarded-host": rerouting, "x-forwarded-server": rerouting,
	"x-host": rerouting, "x-original-host": rerouting, "x-http-host-override": rerouting, "forwarded": rerouting,
}

// fold gives names one spelling. Many servers take "_" for "-".
func fold(name string) string { return strings.ReplaceAll(strings.ToLower(name), "_", "-") }

// checkHeader returns the fields of a tool's that may be sent.
func checkHeader(fields []tiers.HTTPField, t target) (kept []tiers.HTTPField, _ *failure) {
	kept = make([]tiers.HTTPField, 0, len(fields)+2)
	for _, field := range fields {
		if !httpguts.ValidHeaderFieldName(field.Name) {
			return nil, deny("a header's name is empty, or has a space, a colon or another character that HTTP forbids")
		}
		if !httpguts.ValidHeaderFieldValue(field.Value) {
			return nil, deny("the header %.60s has a line break or another control character", field.Name)
		}
		switch name := fold(field.Name); {
		case name == "host":
			if named, failed := parseTarget(t.scheme + "://" + strings.TrimSpace(field.Value)); failed != nil || named != (target{origin: t.origin, path: "/"}) {
				return nil, deny("the Host header differs from the URL's host, %s; leave it out", t.authority())
			}
		case treatments[name] == rerouting:
			return nil, deny("the header %s could make the server act on another method, path or host than was granted; leave it out", field.Name)
		case treatments[name] == 0:
			kept = append(kept, field)
		}
	}
	return kept, nil
}
