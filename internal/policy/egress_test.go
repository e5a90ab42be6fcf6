package policy_test

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/policy"
)

func TestSecretsAndEgressLimits(t *testing.T) {
	dir := t.TempDir()
	p, err := policy.Parse(filepath.Join(dir, "policy.yaml"), []byte(`
egress: {ca_files: ca.pem, limits: {requests: 5, sent: 1KiB, received: 2KiB, timeout: 3s}}
secrets:
  a: {file: keys/a, prefix: Bearer, tools: t, hosts: [API.example., "api.example:8443", "[2001:db8::1]:8", "2001:DB8::2"]}
  b: {env: B_KEY, header: Cookie, prefix: "session=", tools: [t, u], hosts: b.example, allow_http: true}
`))
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]policy.Secret{
		"a": {
			File: filepath.Join(dir, "keys", "a"), Header: "Authorization", Prefix: "Bearer ", Tools: []string{"t"},
			Hosts: []policy.Host{{Name: "api.example"}, {Name: "api.example", Port: 8443}, {Name: "2001:db8::1", Port: 8}, {Name: "2001:db8::2"}},
		},
		"b": {Env: "B_KEY", Header: "Cookie", Prefix: "session=", Tools: []string{"t", "u"}, Hosts: []policy.Host{{Name: "b.example"}}, AllowHTTP: true},
	}
	if !reflect.DeepEqual(p.Secrets, want) {
		t.Errorf("got %+v", p.Secrets)
	}
	if e := p.Egress; e.Limits != (policy.EgressLimits{Requests: 5, Sent: 1 << 10, Received: 2 << 10, Timeout: 3 * time.Second}) || e.CAFiles[0] != filepath.Join(dir, "ca.pem") {
		t.Errorf("got %+v", e)
	}
}

func TestBadSecretsAreRefusedAndNotQuoted(t *testing.T) {
	const scope = "tools: t, hosts: a.example"
	for binding, words := range map[string]string{
		"hunter2":                                        "holds no secret's value",
		"{value: hunter2, " + scope + "}":                "holds no secret's value",
		"{" + scope + "}":                                "one of file and env",
		"{file: a, env: A, " + scope + "}":               "one of file and env",
		"{env: $hunter2, " + scope + "}":                 "a variable's name",
		"{env: A, header: 'A: hunter2', " + scope + "}":  "goes under prefix",
		"{env: A, header: Host, " + scope + "}":          "a header for credentials",
		`{env: A, prefix: "hunter2\r\n", ` + scope + "}": "one line",
		"{env: A, user: 'a:hunter2', " + scope + "}":     "name alone",
		"{env: A, user: a, prefix: b, " + scope + "}":    "remove one",
		"{env: A, tools: t}":                             "list the tools",
		"{env: A, hosts: a.example}":                     "list the tools",
		"{env: A, tools: '*', hosts: a.example}":         "not a name",
		"{env: A, tools: t, hosts: '*.example'}":         "no scheme or wildcard",
		"{env: A, tools: t, hosts: 'https://a.example'}": "no scheme or wildcard",
	} {
		_, err := policy.Parse("policy.yaml", []byte("secrets:\n  a: "+binding))
		if err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", binding, err, words)
		}
	}
}
