package egress_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/tiers"
)

func TestSecretGoesOnlyWhereItIsBound(t *testing.T) {
	r := newRig(t, `{host: api.example, paths: [/v1/], secret: token}, {host: api.example, paths: [/v1/a, /open]},
  {host: other.example, secret: token}, {host: api.example, scheme: http, secret: token}, {host: api.example, port: 8443, secret: token}`, bound, nil)
	seen := r.want(get(api+"/v1/a", "authorization", "Bearer placeholder", "Range", "bytes=0-3"), "ok")
	if !slices.Equal(seen.Header["Authorization"], []string{"Bearer " + token}) || seen.Header.Get("Range") != "" {
		t.Errorf("the server got %v", seen.Header)
	}
	if seen := r.want(get(api+"/open"), "ok"); seen.Header.Get("Authorization") != "" {
		t.Error("a grant with no secret got one")
	}
	r.wantDenied(get("https://other.example"), "secrets.token.hosts")
	r.wantDenied(get("http://api.example"), "only over TLS")
	r.want(get(api+":8443"), "ok")

	r.setPolicy("secrets: {token: {file: token, header: X-Api-Key, tools: [probe], hosts: ['api.example:80'], allow_http: true}}")
	if seen := r.want(get("http://api.example", "X_Api_Key", "mine"), "ok"); seen.Header.Get("X-Api-Key") != token || seen.Header.Get("X_Api_Key") != "" {
		t.Errorf("the server got %v", seen.Header)
	}
	r.wantDenied(get(api+":8443"), "may not go to api.example:8443")
	r.tool.Name = "stranger"
	r.wantDenied(get("http://api.example"), "secrets.token.tools")
	r.setPolicy("")
	r.wantDenied(get(api+"/v1/a"), "secrets: {token: {file: PATH")
}

func TestSecretSources(t *testing.T) {
	r := newRig(t, withKey, bound, nil)
	for _, saved := range []string{token, "\ufeff" + token + "\r\n", "\xff\xfe" + strings.Join(strings.Split(token+"\r\n", ""), "\x00") + "\x00"} {
		r.write("token", saved)
		r.setPolicy(bound)
		if got := r.want(get(api), "ok").Header.Get("Authorization"); got != "Bearer "+token {
			t.Errorf("saved as %q, sent as %q", saved, got)
		}
	}
	for saved, words := range map[string]string{"\r\n": "is empty", token + "\r\nX-More: 1": "more than one line", strings.Repeat(token, 1000): "16 KiB"} {
		r.write("token", saved)
		r.setPolicy(bound)
		r.wantDenied(get(api), words)
	}

	const fromVariable = "secrets: {token: {env: EGRESS_TEST_TOKEN, user: robot, tools: [probe], hosts: [api.example]}}"
	r.setPolicy(fromVariable)
	r.wantDenied(get(api), "is not set")
	t.Setenv("EGRESS_TEST_TOKEN", token)
	r.setPolicy(fromVariable)
	if user, password, _ := r.want(get(api), "ok").BasicAuth(); user != "robot" || password != token {
		t.Errorf("got %q and %q", user, password)
	}
}

func TestSecretIsRotatedByReplacingItsFile(t *testing.T) {
	t.Parallel()
	r := newRig(t, withKey, bound, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "once ", token) })
	r.want(get(api), "once [redacted]")
	r.write("next", "a-newer-value")
	if err := os.Rename(filepath.Join(r.dir, "next"), filepath.Join(r.dir, "token")); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the new value is sent", func() bool {
		return r.want(get(api), "once [redacted]").Header.Get("Authorization") == "Bearer a-newer-value"
	})
	r.setPolicy(bound)
	r.want(get(api), "once [redacted]")
	os.Remove(filepath.Join(r.dir, "token"))
	eventually(t, "it is withdrawn", func() bool {
		response, _ := r.do(get(api))
		return response.Failure == tiers.HTTPDenied
	})
}

func compressed[W io.WriteCloser](open func(io.Writer) W, text string) string {
	var out bytes.Buffer
	w := open(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func TestAServerThatEchoesTheSecret(t *testing.T) {
	var reply func(w http.ResponseWriter, echo string)
	r := newRig(t, withKey+", {host: api.example, port: 8443}", bound, func(w http.ResponseWriter, _ *http.Request) { reply(w, token) })
	quoted := func(text string) string {
		data, _ := json.Marshal(text)
		return string(data[1 : len(data)-1])
	}
	for _, form := range []string{
		token, quoted(token), quoted(quoted(token)), strings.ReplaceAll(token, "/", `\/`), url.QueryEscape(token), url.PathEscape(token), url.QueryEscape(url.QueryEscape(token)),
		strings.NewReplacer("/", "%2f", "+", `\u002B`, "=", "&#x3D;").Replace(token), html.EscapeString(token), hex.EncodeToString([]byte(token)), strings.Join(strings.Split(token, ""), "\x00"),
	} {
		reply = func(w http.ResponseWriter, _ string) { fmt.Fprint(w, "<", form, "|", form, ">") }
		r.want(get(api), "<[redacted]|[redacted]>")
	}
	for _, before := range []string{"", "a", "ab"} {
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
			reply = func(w http.ResponseWriter, echo string) {
				fmt.Fprint(w, encoding.EncodeToString([]byte(before+echo+"z")))
			}
			if response, decision := r.do(get(api)); decision.Redacted != 1 || len(response.Body) > len("[redacted]")+8 {
				t.Errorf("in base64 after %q: got %q", before, response.Body)
			}
		}
	}

	for encoding, body := range map[string]string{"gzip": compressed(gzip.NewWriter, token), "deflate": compressed(zlib.NewWriter, token)} {
		reply = func(w http.ResponseWriter, _ string) {
			w.Header().Set("Content-Encoding", encoding)
			fmt.Fprint(w, body)
		}
		r.want(get(api), "[redacted]")
	}
	reply = func(w http.ResponseWriter, echo string) {
		w.Header().Set("Trailer", "X-Late")
		w.Header().Set("X-Echo", "Bearer "+echo)
		w.Header().Set("Location", "/login?token="+url.QueryEscape(echo))
		for _, c := range echo {
			fmt.Fprintf(w, "%c", c)
			_ = http.NewResponseController(w).Flush()
		}
		w.Header().Set("X-Late", echo)
	}
	response, decision := r.do(get(api))
	for _, field := range []tiers.HTTPField{{Name: "X-Echo", Value: "Bearer [redacted]"}, {Name: "Location", Value: "/login?token=[redacted]"}, {Name: "Content-Length", Value: "10"}} {
		if !slices.Contains(response.Header, field) || decision.Redacted != 3 {
			t.Errorf("%+v lacks %v, or its record is wrong: %+v", response.Header, field, decision)
		}
	}
	r.tool.Name = "stranger"
	r.want(get(api+":8443"), "[redacted]") // what the server kept from another tool's request
}

// Each rig checks every answer, record and log for the secret. This adds the process's own log.
func TestAServerThatEchoesTheSecretOutsideHTTP(t *testing.T) {
	r := newRig(t, withKey, bound, func(w http.ResponseWriter, request *http.Request) {
		raw(w, request.URL.Query().Get("a")+token+request.URL.Query().Get("z"))
	})
	log.SetOutput(r)
	defer log.SetOutput(os.Stderr)
	around := func(before, after string) tiers.HTTPRequest {
		return get(api + "?" + url.Values{"a": {before}, "z": {after}}.Encode())
	}
	const ok, end = "HTTP/1.1 200 OK\r\n", "\r\nContent-Length: 0\r\n\r\n"
	r.wantFailure(around("", end), tiers.HTTPFailed, "could not be read")
	r.wantFailure(around(ok, end), tiers.HTTPFailed, "could not be read")
	r.wantFailure(around(ok+"Content-Length: ", "\r\n\r\n"), tiers.HTTPFailed, "could not be read")
	r.wantFailure(around(ok+"Content-Length: 1\r\nContent-Encoding: ", "\r\n\r\nx"), tiers.HTTPFailed, "Content-Encoding")
	r.want(around("HTTP/1.1 200 ", end), "")
	for range 2 { // what follows a response is not the next one
		r.want(around(ok+"Content-Length: 2\r\n\r\nok", ""), "ok")
	}

	plain := newRig(t, withKey, bound, func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("X-"+strings.TrimPrefix(request.Header.Get("Authorization"), "Bearer "), "1")
	})
	plain.write("token", "tk_9fQ2xL7pZr")
	plain.setPolicy(bound)
	if _, decision := plain.do(get(api)); decision.Redacted != 1 {
		t.Errorf("in a header's name: %+v", decision)
	}
}
