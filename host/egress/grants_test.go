package egress_test

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/host/egress"
	"github.com/toolhost/toolhost/tiers"
)

const items = "{host: api.example, paths: [/v1/items/, /status]}"

// sentAs gives URLs that items allows, and what the server is then asked for.
var sentAs = map[string]string{
	api + "/v1/items/7?a=b%2F&c=/../":           "/v1/items/7?a=b%2F&c=/../",
	"HTTPS://API.Example.:443/v1/items/#/../..": "/v1/items/",
	api + "/status":                          "/status",
	api + "/status/":                         "/status/",
	api + "/%761/%69tems/%7e":                "/v1/items/~",
	api + "/admin/../v1/./items/a/b/..":      "/v1/items/a/",
	api + "/../../v1/items/a/%2E%2e/b":       "/v1/items/b",
	api + "/v1/items//../a":                  "/v1/items/a",
	api + "/v1/items/group%2fname":           "/v1/items/group%2Fname",
	api + "/v1/items/a%2fb c/é?q=x y\r\nz":   "/v1/items/a%2Fb%20c/%C3%A9?q=x%20y%0D%0Az",
	api + "/v1/items/main...next/..a/100%25": "/v1/items/main...next/..a/100%25",
}

// refusedFor gives URLs that items does not allow, and words of the reason.
var refusedFor = map[string]string{
	api:                                         "no grant allows GET https://api.example/;",
	api + "/v1/items":                           "add {host: api.example, methods: [GET], paths: [/v1/items]} under grants.egress",
	api + "/statuses":                           "no grant",
	api + "/V1/items/":                          "no grant",
	api + "//v1/items/":                         "no grant",
	api + "/v1/items%2F7":                       "paths: [/v1/]",
	api + "/admin?/v1/items/":                   "GET https://api.example/admin;",
	api + "/v1/items/../../admin":               "GET https://api.example/admin;",
	api + "/v1/items/%2e%2E/.%2e/admin":         "GET https://api.example/admin;",
	api + "/v1/items/..%2f..%2fadmin":           "could read the path",
	api + "/v1/items/a%2F..":                    "could read the path",
	api + `/v1/items/..\admin`:                  "could read the path",
	api + "/v1/items/..;x=1/admin":              "could read the path",
	api + "/v1/items/%252e%252e/admin":          "could read the path",
	api + "/v1/items/%25252525252e./admin":      "could read the path",
	api + "/v1/items/..%20/admin":               "could read the path",
	api + "/v1/items/.%09./admin":               "could read the path",
	api + "/v1/items/..%00a/admin":              "could read the path",
	api + "/v1/items/%c0%ae%c0%ae/admin":        "could read the path",
	api + "/v1/items/\uff0e\uff0e/admin":        "could read the path",
	api + "/v1/items/%zz":                       "cannot be read",
	api + "/v1/items/ HTTP/1.1\r\nHost: other":  "cannot be read",
	"http://api.example/v1/items/":              "{host: api.example, scheme: http, methods",
	api + ":8443/v1/items/":                     "{host: api.example, port: 8443, methods",
	api + ":65979/v1/items/":                    "port must be",
	"https://sub.api.example/v1/items/":         "{host: sub.api.example,",
	"https://api.example.other.example/status":  "no grant",
	"https://api.example@other.example/status":  "a user or a password",
	"https://other.example#@api.example/status": "GET https://other.example/;",
	`https://other.example\@api.example/status`: "the URL",
	"https://\u0430pi.example/v1/items/":        "xn--",
	"https://[2001:db8::1]/v1/items/":           `{host: "2001:db8::1",`,
	"ftp://api.example/v1/items/":               "must start with https://",
	"/v1/items/":                                "must start with https://",
	"":                                          "must start with https://",
}

func TestGrantsMatchTheNormalURL(t *testing.T) {
	r := newRig(t, items, "", nil)
	for address, want := range sentAs {
		if seen := r.want(get(address), "ok"); seen.RequestURI != want || seen.Host != "api.example" {
			t.Errorf("%q was sent as %s%s, want %s", address, seen.Host, seen.RequestURI, want)
		}
	}
	for address, words := range refusedFor {
		r.wantDenied(get(address), words)
	}
	r.wantDenied(post(api+"/status", "x"), "methods: [POST]")
	r.wantDenied(tiers.HTTPRequest{Method: "TRACE", URL: api + "/status"}, "no grant can allow the method")
	r.wantDenied(tiers.HTTPRequest{Method: "GET /admin", URL: api + "/status"}, "no grant can allow the method")
	r.wantDenied(tiers.HTTPRequest{Fault: "it is misshapen"}, "cannot be read: it is misshapen")
	r.wantDenied(get(api+"/status?"+strings.Repeat("x", tiers.MaxHTTPHead)), "64 KiB")
	if lookedUp, _ := r.Asked(); slices.ContainsFunc(lookedUp, func(name string) bool { return name != "api.example" }) {
		t.Errorf("a name with no grant was looked up, which can carry data out: %q", lookedUp)
	}
	r.tool = egress.Tool{Name: "probe", Unreviewed: true}
	r.wantDenied(get(api+"/status"), "toolhost approve")
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// FuzzMatch holds what is sent against other readings of it, and each denial's advice against the manifest's parser.
func FuzzMatch(f *testing.F) {
	for _, table := range []map[string]string{sentAs, refusedFor} {
		for address := range table {
			f.Add("GET", address)
		}
	}
	f.Add("post", api+"/a,b/*/c")
	for _, host := range []string{".0", "a..b", strings.Repeat("a", 64), "null", "true", "-", "1e3", "0x7f.1"} {
		f.Add("", "https://"+host)
	}
	f.Add("", api+"/"+strings.Repeat("é", 2000))
	broker, tool := egress.New(egress.Network{}, nil), egress.Tool{Name: "probe", Grants: grants(f, items)}
	f.Fuzz(func(t *testing.T, method, address string) {
		var sent *http.Request
		canned := roundTripper(func(r *http.Request) (*http.Response, error) {
			sent = r
			return &http.Response{StatusCode: 200}, nil
		})
		request := tiers.HTTPRequest{Method: method, URL: address}
		response := broker.Open(tool, canned).Do(t.Context(), request)
		if sent == nil {
			if response.Failure != tiers.HTTPDenied {
				t.Fatalf("nothing was sent, and the answer is %s %q", response.Failure, response.Body)
			}
			if _, advice, ok := strings.Cut(string(response.Body), "; add {"); ok && strings.HasPrefix(string(response.Body), "no grant allows") {
				rule, _, _ := strings.Cut(advice, " under grants.egress")
				if response = broker.Open(egress.Tool{Grants: grants(t, "{"+rule)}, canned).Do(t.Context(), request); response.Failure != "" {
					t.Fatalf("{%s does not allow it: %s", rule, response.Body)
				}
			}
			return
		}
		if sent.Method != "GET" || sent.URL.Scheme != "https" || sent.URL.Host != "api.example" || strings.ContainsAny(sent.URL.RequestURI(), " \r\n") {
			t.Fatalf("sent %s %s", sent.Method, sent.URL)
		}
		for reading, err := sent.URL.EscapedPath(), error(nil); err == nil; {
			clean := path.Clean(strings.ReplaceAll(reading, `\`, "/")) + "/"
			if !strings.HasPrefix(clean, "/v1/items/") && !strings.HasPrefix(clean, "/status/") {
				t.Fatalf("%s can be read as %s", sent.URL, clean)
			}
			if !strings.Contains(reading, "%") {
				break
			}
			reading, err = url.PathUnescape(reading)
		}
	})
}

func TestHeaders(t *testing.T) {
	r := newRig(t, anything, "", nil)
	for words, header := range map[string][]string{
		"line break":          {"X-Note", "a\r\nHost: other.example"},
		"control character":   {"X-Note", "a\x00"},
		"a header's name":     {"X-Note: a\r\nX", "b"},
		"has a space":         {"Host ", "other.example"},
		"Host header differs": {"host", "other.example"},
		"URL's host":          {"Host", "api.example", "Host", "api.example:8443"},
		"differs":             {"Host", "api.example/admin"},
		"another method":      {"X-HTTP-Method-Override", "DELETE"},
		"X_Original_URL":      {"X_Original_URL", "/admin"},
		"X-Forwarded-Host":    {"X-Forwarded-Host", "other.example"},
	} {
		r.wantDenied(get(api, header...), words)
	}

	request := get(api, "Host", "API.example:443", "Content-Length", "0", "Transfer-Encoding", "chunked", "Connection", "X-Note", "Upgrade", "websocket",
		"Proxy-Authorization", "x", "Accept-Encoding", "br", "X-Note", "one", "X-Note", "two")
	const smuggled = "0\r\n\r\nGET /admin HTTP/1.1\r\nHost: api.example\r\n\r\n"
	request.Method, request.Body = "POST", strings.NewReader(smuggled)
	want := http.Header{"X-Note": {"one", "two"}, "Accept-Encoding": {"gzip"}, "User-Agent": {"toolhost"}, "Content-Length": {"47"}}
	if seen := r.want(request, "ok"); !reflect.DeepEqual(seen.Header, want) || seen.ContentLength != int64(len(smuggled)) {
		t.Errorf("the server got %v", seen.Header)
	}
}

func TestRedirectIsReturnedAndNotFollowed(t *testing.T) {
	r := newRig(t, withKey, bound, func(w http.ResponseWriter, request *http.Request) {
		http.Redirect(w, request, "https://other.example/", http.StatusFound)
	})
	response, _ := r.do(get(api))
	if response.Status != 302 || !slices.Contains(response.Header, tiers.HTTPField{Name: "Location", Value: "https://other.example/"}) || len(r.arrived()) != 1 {
		t.Errorf("got %+v", response)
	}
	r.wantDenied(get("https://other.example/"), "no grant")
}

func TestDecision(t *testing.T) {
	r := newRig(t, withKey, bound, nil)
	_, got := r.do(post(api+"/a/../b?private=1", "12345"))
	want := egress.Decision{
		Method: "POST", URL: api + "/b", Allowed: true, Secret: "token", Address: "203.0.113.7:443", Status: 200,
		Sent: 45, Received: got.Received, Microseconds: got.Microseconds,
	}
	if got != want || got.Received < 2 || got.Microseconds <= 0 {
		t.Errorf("got %+v", got)
	}
	_, got = r.do(get("https://other.example:8/patients/7"))
	if got.Withhold(); got.URL != "https://other.example:8" || got.Reason != "" || got.Failure != tiers.HTTPDenied {
		t.Errorf("withheld: %+v", got)
	}
}

func TestCannedRepliesNeedGrantsAndNoSecret(t *testing.T) {
	r := newRig(t, withKey, "", nil)
	call := r.broker.Open(r.tool, roundTripper(func(request *http.Request) (*http.Response, error) {
		if request.Method != "POST" {
			return nil, errors.New("no reply is canned for it")
		}
		return &http.Response{StatusCode: 201, Body: io.NopCloser(request.Body)}, nil
	}))
	for want, request := range map[string]tiers.HTTPRequest{"sent": post(api, "sent"), "no reply is canned": get(api), "no grant": get("https://other.example")} {
		if response := call.Do(t.Context(), request); !strings.HasPrefix(string(response.Body), want) {
			t.Errorf("got %q, want %q", response.Body, want)
		}
	}
	if lookedUp, dialled := r.Asked(); len(lookedUp)+len(dialled) > 0 {
		t.Errorf("the network was asked for %q and %q", lookedUp, dialled)
	}
}
