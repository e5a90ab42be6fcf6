package policy

import (
	"net"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/yamlfile"
)

// Egress says how granted requests may leave.
type Egress struct {
	AllowPrivate []netip.Prefix
	Resolve      map[string][]netip.Addr
	// CAFiles are the absolute paths of certificates to trust beside the system's.
	CAFiles []string
	Limits  EgressLimits
}

// EgressLimits bound one call's requests together, but for Timeout, which bounds each. A zero field keeps the default.
type EgressLimits struct {
	Requests, Sent, Received int64
	Timeout                  time.Duration
}

// A Secret says where a secret's value is, and who may send it where. It does not hold the value.
type Secret struct {
	// One of File, an absolute path, and Env is set.
	File, Env string
	// The value goes in Header, after Prefix, or as the password of User.
	Header, Prefix, User string
	Tools                []string
	Hosts                []Host
	AllowHTTP            bool
}

// A Host is a name or an address. A zero Port means any.
type Host struct {
	Name string
	Port int
}

var (
	hostPattern     = regexp.MustCompile(`^[a-z0-9_.-]{1,253}$`)
	variablePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)
	headerPattern   = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,128}$`)
	prefixPattern   = regexp.MustCompile(`^[ -~]{0,256}$`)
	schemePattern   = regexp.MustCompile(`^[A-Za-z0-9-]+$`)
	// framing holds the headers that say where a request goes or ends.
	framing = []string{"host", "connection", "content-length", "transfer-encoding", "accept-encoding", "expect", "te", "upgrade", "range"}
)

func parseEgress(v yamlfile.Value, base string) Egress {
	f := fields(v, "allow_private", "resolve", "ca_files", "limits")
	e := Egress{Resolve: map[string][]netip.Addr{}, Limits: parseEgressLimits(f["limits"])}
	for _, item := range items(f["allow_private"]) {
		prefix, err := netip.ParsePrefix(item.String())
		if err != nil {
			item.Failf("%.60q is not a CIDR; write one such as 10.1.0.0/16, or 10.1.2.3/32 for one address", item.String())
		}
		if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
		}
		e.AllowPrivate = append(e.AllowPrivate, prefix.Masked())
	}
	for _, entry := range entries(f["resolve"]) {
		host := strings.TrimSuffix(strings.ToLower(entry.Key), ".")
		if !hostPattern.MatchString(host) || e.Resolve[host] != nil || len(entry.List()) == 0 {
			entry.Failf("give each host's name once, with its address, as in {api.example.com: 10.1.2.3}")
		}
		for _, item := range items(entry.Value) {
			address, err := netip.ParseAddr(item.String())
			if err != nil {
				item.Failf("%.60q is not an IP address; write one such as 10.1.2.3, with no port", item.String())
			}
			e.Resolve[host] = append(e.Resolve[host], address)
		}
	}
	for _, item := range items(f["ca_files"]) {
		e.CAFiles = append(e.CAFiles, filePath(item, base))
	}
	return e
}

func parseEgressLimits(v yamlfile.Value) EgressLimits {
	f := fields(v, "requests", "sent", "received", "timeout")
	limits := EgressLimits{Requests: f["requests"].Count(0), Sent: f["sent"].Size(0), Received: f["received"].Size(0), Timeout: f["timeout"].Duration(0)}
	if limits.Requests > 100_000 {
		f["requests"].Failf("must be at most 100000, as each is in its call's record")
	}
	for _, key := range []string{"sent", "received"} {
		if f[key].Size(0) > 1<<30 {
			f[key].Failf("must be at most 1 GiB, as bodies are held in memory")
		}
	}
	return limits
}

func filePath(v yamlfile.Value, base string) string {
	file := v.String()
	if file == "" || file[0] == '~' {
		v.Failf("give a file's path, absolute or from the policy's own folder")
	}
	if !filepath.IsAbs(file) {
		file = filepath.Join(base, file)
	}
	file, err := filepath.Abs(file)
	if err != nil {
		v.Failf("%v", err)
	}
	return file
}

// parseSecrets quotes nothing that could be a value put in the wrong place.
func parseSecrets(v yamlfile.Value, base string) (secrets map[string]Secret) {
	for _, entry := range entries(v) {
		if secrets == nil {
			secrets = map[string]Secret{}
		}
		secrets[name(entry.Value, entry.Key)] = parseSecret(entry.Value, base)
	}
	return secrets
}

func parseSecret(v yamlfile.Value, base string) Secret {
	if !v.IsMapping() || v.Get("value").IsSet() {
		v.Failf("the policy holds no secret's value; say where it is, as in {file: token.txt, prefix: Bearer, tools: [NAME], hosts: [api.example.com]}")
	}
	f := fields(v, "file", "env", "header", "prefix", "user", "tools", "hosts", "allow_http")
	s := Secret{Env: f["env"].String(), Header: "Authorization", Prefix: f["prefix"].String(), User: f["user"].String(), AllowHTTP: f["allow_http"].Bool()}
	switch {
	case f["file"].IsSet() == f["env"].IsSet():
		v.Failf("give one of file and env")
	case f["file"].IsSet():
		s.File = filePath(f["file"], base)
	case !variablePattern.MatchString(s.Env):
		f["env"].Failf("give a variable's name, such as ITEMS_TOKEN, with no $")
	}
	if f["header"].IsSet() {
		if s.Header = f["header"].String(); !headerPattern.MatchString(s.Header) || slices.Contains(framing, strings.ToLower(s.Header)) {
			f["header"].Failf("give the name of a header for credentials, such as Authorization or X-Api-Key; a word such as Bearer goes under prefix")
		}
	}
	switch {
	case !prefixPattern.MatchString(s.Prefix):
		f["prefix"].Failf("must be one line of at most 256 ASCII characters")
	case s.User != "" && s.Prefix != "":
		f["prefix"].Failf("user means Basic authentication, which has its own prefix; remove one of them")
	case strings.Contains(s.User, ":"):
		f["user"].Failf("give the user's name alone; the secret is the password")
	case schemePattern.MatchString(s.Prefix):
		s.Prefix += " "
	}
	for _, item := range items(f["tools"]) {
		s.Tools = append(s.Tools, name(item, item.String()))
	}
	for _, item := range items(f["hosts"]) {
		s.Hosts = append(s.Hosts, parseHost(item))
	}
	if len(s.Tools) == 0 || len(s.Hosts) == 0 {
		v.Failf("list the tools that may use it, and the hosts that it may go to")
	}
	return s
}

func parseHost(v yamlfile.Value) Host {
	h := Host{Name: v.String()}
	if name, port, err := net.SplitHostPort(h.Name); err == nil {
		if number, err := strconv.ParseUint(port, 10, 16); err == nil && number > 0 {
			h = Host{name, int(number)}
		}
	}
	if address, err := netip.ParseAddr(h.Name); err == nil {
		h.Name = address.String()
	} else if h.Name = strings.TrimSuffix(strings.ToLower(h.Name), "."); !hostPattern.MatchString(h.Name) {
		v.Failf("%.80q is not one host; write one such as api.example.com or api.example.com:8443, with no scheme or wildcard", v.String())
	}
	return h
}
