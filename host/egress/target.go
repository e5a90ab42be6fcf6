package egress

import (
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// An origin is a server, as a grant names it.
type origin struct {
	scheme, host string
	port         int
}

// A target is a URL in normal form. What is matched is what is sent.
type target struct {
	origin
	path  string
	query string // with its "?"
}

func defaultPort(scheme string) int {
	if scheme == "http" {
		return 80
	}
	return 443
}

func (o origin) authority() string {
	if o.port != defaultPort(o.scheme) {
		return net.JoinHostPort(o.host, strconv.Itoa(o.port))
	}
	if strings.Contains(o.host, ":") {
		return "[" + o.host + "]"
	}
	return o.host
}

// String leaves out the query.
func (t target) String() string { return t.scheme + "://" + t.authority() + t.path }

// parseTarget does not quote a URL that it cannot read, whose query would then be in the record.
func parseTarget(raw string) (t target, _ *failure) {
	raw, _, _ = strings.Cut(raw, "#")
	raw, query, hasQuery := strings.Cut(raw, "?")
	u, err := url.Parse(raw)
	switch {
	case err != nil:
		return t, deny("the URL cannot be read; percent-encode its control characters and any %% of its own, and check its host and port")
	case u.Scheme != "https" && u.Scheme != "http" || u.Host == "":
		return t, deny("the URL must start with https:// or http://, and a host")
	case u.User != nil:
		return t, deny("the URL has a user or a password in it; name a secret in the grant instead")
	}
	t.scheme, t.port = u.Scheme, defaultPort(u.Scheme)
	if port := u.Port(); port != "" {
		if t.port, err = strconv.Atoi(port); err != nil || t.port < 1 || t.port > 65535 {
			return target{}, deny("the URL's port must be from 1 to 65535")
		}
	}
	if t.host = normalHost(u.Hostname()); t.host == "" {
		return target{}, deny("the URL's host is neither an address nor a name in ASCII; use its xn-- form")
	}
	path := u.RawPath
	if path == "" {
		path = u.EscapedPath()
	}
	t.path = removeDots(normalEscapes(path))
	if hasQuery {
		t.query = "?" + escapeQuery(query)
	}
	return t, nil
}

// normalHost returns a host as a manifest's parser does, or "".
func normalHost(host string) string {
	if strings.Contains(host, ":") {
		if address, err := netip.ParseAddr(host); err == nil && address.Zone() == "" {
			return address.String()
		}
		return ""
	}
	for i := range len(host) {
		if !unreserved(host[i]) || host[i] == '~' {
			return ""
		}
	}
	if host = strings.TrimSuffix(host, "."); len(host) > 253 {
		return ""
	}
	for label := range strings.SplitSeq(host, ".") {
		if label == "" || len(label) > 63 {
			return ""
		}
	}
	return strings.ToLower(host)
}

func alphanumeric(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

func unreserved(c byte) bool { return alphanumeric(c) || c == '-' || c == '.' || c == '_' || c == '~' }

func appendEscape(text []byte, c byte) []byte {
	const digits = "0123456789ABCDEF"
	return append(text, '%', digits[c>>4], digits[c&15])
}

// escapeAt reads the %XX at text[i], if there is one.
func escapeAt(text string, i int) (byte, bool) {
	if text[i] != '%' || i+3 > len(text) {
		return 0, false
	}
	c, err := strconv.ParseUint(text[i+1:i+3], 16, 8)
	return byte(c), err == nil
}

// normalEscapes gives each byte of a path one spelling, as in RFC 3986, section 6.2.2.
func normalEscapes(path string) string {
	normal := make([]byte, 0, 128)
	for i := 0; i < len(path); i++ {
		c, escaped := escapeAt(path, i)
		if escaped {
			i += 2
		} else {
			c = path[i]
		}
		if unreserved(c) || !escaped && strings.IndexByte("/!$&'()*+,;=:@", c) >= 0 {
			normal = append(normal, c)
		} else {
			normal = appendEscape(normal, c)
		}
	}
	if string(normal) == path {
		return path
	}
	return string(normal)
}

// removeDots resolves "." and "..". It keeps empty segments, which mean something to some servers.
func removeDots(path string) string {
	if path == "" {
		return "/"
	}
	if !strings.Contains(path, "/.") {
		return path
	}
	var kept []string
	segments := strings.Split(path[1:], "/")
	for i, segment := range segments {
		if segment != "." && segment != ".." {
			kept = append(kept, segment)
			continue
		}
		if segment == ".." && len(kept) > 0 {
			kept = kept[:len(kept)-1]
		}
		if i == len(segments)-1 {
			kept = append(kept, "")
		}
	}
	return "/" + strings.Join(kept, "/")
}

// mayClimb reports whether some server could find a ".." in a normal path: by decoding it once
// or more, folding Unicode, taking "\" for "/", or dropping parameters, spaces or control characters.
// An encoded slash alone cannot leave a prefix, and many APIs need one.
func mayClimb(path string) bool {
	for round := 0; strings.Contains(path, "%"); round++ {
		decoded := make([]byte, 0, len(path))
		for i := 0; i < len(path); i++ {
			if c, escaped := escapeAt(path, i); escaped {
				decoded, i = append(decoded, c), i+2
			} else {
				decoded = append(decoded, path[i])
			}
		}
		if len(decoded) == len(path) {
			break
		}
		if round == 4 || !utf8.Valid(decoded) { // an overlong form can spell a dot
			return true
		}
		path = norm.NFKC.String(string(decoded))
	}
	dots, only := 0, true // in this segment so far
	for i := range len(path) {
		switch c := path[i]; {
		case c == '.':
			dots++
		case only && dots > 1 && strings.IndexByte("/\\;?#\x00", c) >= 0:
			return true
		case c == '/' || c == '\\':
			dots, only = 0, true
		case c > ' ':
			only = false
		}
	}
	return only && dots > 1
}

// escapeQuery encodes only what cannot be in a request line, as a signed query must not change.
func escapeQuery(query string) string {
	escaped := make([]byte, 0, len(query))
	for i := range len(query) {
		if c := query[i]; c <= ' ' || c > '~' {
			escaped = appendEscape(escaped, c)
		} else {
			escaped = append(escaped, c)
		}
	}
	return string(escaped)
}
