package manifests

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/internal/lazyregexp"
	"github.com/toolhost/toolhost/internal/yamlfile"
)

var (
	httpMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
	hostPattern = lazyregexp.New(`^[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*$`)
	pathPattern = lazyregexp.New(`^/[A-Za-z0-9._~!$&'()+,;=:@%/-]*$`)
	// dotSegment matches what a server may resolve to a path outside the prefix.
	dotSegment = lazyregexp.New(`(?i)/(\.|%2e){1,2}(/|;|$)|%2f|%5c`)
)

func parseGrants(v yamlfile.Value) Grants {
	f := v.Fields("filesystem", "mounts", "egress")
	grants := Grants{
		Filesystem: Filesystem(f["filesystem"].Choice(filesystemNames...)),
		Mounts:     parseSet(f["mounts"], parseName),
	}
	for _, item := range f["egress"].List() {
		grants.Egress = append(grants.Egress, parseEgress(item))
	}
	return grants
}

func parseEgress(v yamlfile.Value) Egress {
	if v.IsScalar() {
		v.Failf("write a rule such as {host: api.example.com, methods: [GET], paths: [/v1/]}")
	}
	f := v.Fields("host", "methods", "paths", "secret", "scheme", "port")
	rule := Egress{
		Scheme: "https",
		Host:   yamlfile.As(f["host"].Required("name the one host that this rule allows"), parseHost, ""),
		Port:   443,
		Methods: parseSet(f["methods"], func(item yamlfile.Value) string {
			return httpMethods[item.Required("name a method").Choice(httpMethods...)]
		}),
		Paths: parseSet(f["paths"], parsePathPrefix),
	}
	if f["scheme"].Choice("https", "http") == 1 {
		rule.Scheme, rule.Port = "http", 80
	}
	port := f["port"].Count(int64(rule.Port))
	if rule.Port = int(port); port > 65535 {
		f["port"].Failf("must be from 1 to 65535")
	}
	if f["secret"].IsSet() {
		// The message does not repeat the text, which may be the secret itself.
		if rule.Secret = f["secret"].String(); !ValidName(rule.Secret) {
			f["secret"].Failf("give the secret's name, never its value: 1 to 48 letters, digits, _ and -")
		}
	}
	rule.Methods = orDefault(f["methods"], rule.Methods, "GET")
	rule.Paths = orDefault(f["paths"], rule.Paths, "/")
	return rule
}

func orDefault(v yamlfile.Value, list []string, fallback string) []string {
	if !v.IsSet() {
		return []string{fallback}
	}
	if len(list) == 0 {
		v.Failf("an empty list allows nothing; remove the rule, or leave this out to mean [%s]", fallback)
	}
	return slices.Clip(list)
}

func parseHost(text string) (string, error) {
	if address, err := netip.ParseAddr(text); err == nil && address.Zone() == "" {
		return address.String(), nil
	}
	host := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), ".")
	switch {
	case strings.Contains(host, "*"):
		return "", fmt.Errorf("%.80q has a wildcard; write a rule for each host", text)
	case strings.ContainsAny(host, ":/"):
		return "", fmt.Errorf("%.80q is more than a host; scheme, port and paths have keys of their own", text)
	case len(host) > 253 || !hostPattern().MatchString(host):
		return "", fmt.Errorf("%.80q is not a host's name; write one such as api.example.com, in its xn-- form if it is not ASCII", text)
	}
	return host, nil
}

func parsePathPrefix(v yamlfile.Value) string {
	prefix := v.String()
	if len(prefix) > 2048 || !pathPattern().MatchString(prefix) || dotSegment().MatchString(prefix) {
		v.Failf("%.80q is not a path prefix; write one such as /v1/items/, percent-encoded, with no *, query or dot segment", prefix)
	}
	return prefix
}
