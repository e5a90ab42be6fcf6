package httpaccess

import (
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var sayCaller = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, Caller(r.Context())) })

func listen(t *testing.T, config Config) *Listener {
	t.Helper()
	config.Address = "0"
	l, err := Listen(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// ask hands the guard a request, which crosses no network.
func ask(l *Listener, host, header, value string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest("GET", "/", nil), httptest.NewRecorder()
	if r.Host = host; header != "" {
		r.Header.Set(header, value)
	}
	l.Guard(sayCaller).ServeHTTP(w, r)
	return w
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestGuard(t *testing.T) {
	open, locked := listen(t, Config{}), listen(t, Config{Tokens: "testdata/format1.yaml"})
	if !strings.HasPrefix(open.URL(), "http://127.0.0.1:") {
		t.Errorf("a bare port listens on %s", open.URL())
	}
	for _, c := range []struct {
		l                   *Listener
		host, header, value string
		status              int
		caller              string
	}{
		{open, "127.0.0.1:80", "", "", 200, ""},
		{open, "[::1]:80", "", "", 200, ""},
		{open, "localhost:80", "Origin", "http://localhost:80", 200, ""},
		{open, "localhost:80", "Authorization", "Bearer sample-token-of-alice", 200, ""},
		{open, "localhost:80", "Origin", "http://localhost:81", 403, ""},
		{open, "localhost:80", "Origin", "null", 403, ""},
		{open, "site.example:80", "Origin", "http://site.example:80", 403, ""},
		{open, "localhost.example", "", "", 403, ""},
		{locked, "tools.example", "Authorization", "bearer sample-token-of-alice", 200, "alice"},
		{locked, "tools.example", "Authorization", "Bearer hashed-token-of-bob", 200, "bob"},
		{locked, "tools.example", "Authorization", "Basic YWxpY2U6c2FtcGxlLXRva2VuLW9mLWJvYg==", 200, "bob"}, // its user is alice
		{locked, "tools.example", "Authorization", "Bearer sample-token-of-carol", 401, ""},
		{locked, "tools.example", "Origin", "https://site.example", 403, ""},
		{locked, "localhost", "", "", 401, ""},
	} {
		if got := ask(c.l, c.host, c.header, c.value); got.Code != c.status || c.status == 200 && got.Body.String() != c.caller {
			t.Errorf("%s with %s %q: got %d %q, want %d %q", c.host, c.header, c.value, got.Code, got.Body, c.status, c.caller)
		}
	}
}

func TestTokensFollowTheirFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tokens.yaml")
	const good = "\ufeffcallers:\r\n  alice: sample-token-of-alice\r\n"
	l := listen(t, Config{Tokens: write(t, path, good)})
	for _, step := range []struct {
		text   string
		status int
	}{{good, 200}, {"callers: {bob: sample-token-of-bob}", 401}, {good, 200}, {good + "[", 401}} {
		write(t, path, step.text)
		if got := ask(l, "localhost", "Authorization", "Bearer sample-token-of-alice"); got.Code != step.status {
			t.Errorf("with %q: got %d, want %d", step.text, got.Code, step.status)
		}
	}
}

func TestBadSettings(t *testing.T) {
	tokens := func(text string) Config {
		return Config{Address: "0", Tokens: write(t, filepath.Join(t.TempDir(), "tokens.yaml"), text)}
	}
	for want, config := range map[string]Config{
		"callers need tokens": {Address: "0.0.0.0:0"},
		"not HOST:PORT":       {Address: "localhost"},
		"go together":         {Address: "0", Cert: "cert.pem"},
		"cannot read":         {Address: "0", Tokens: "absent.yaml"},
		"callers: missing":    tokens(""),
		"at least 16":         tokens("callers: {a: hunter2}"),
		"64 hex digits":       tokens(`callers: {a: "sha256:hunter2"}`),
		"the same token":      tokens("callers: {a: hunter2-hunter2-hunter2, b: hunter2-hunter2-hunter2}"),
		"a caller's name":     tokens("callers: {a.b: hunter2-hunter2-hunter2}"),
	} {
		if _, err := Listen(config); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q and no token", err, want)
		}
	}
}

func TestHTTPS(t *testing.T) {
	donor := httptest.NewTLSServer(nil) // for its certificate, and a client that trusts it
	defer donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	file := func(kind string, der []byte) string {
		return write(t, filepath.Join(t.TempDir(), "pem"), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	l := listen(t, Config{Cert: file("CERTIFICATE", donor.Certificate().Raw), Key: file("PRIVATE KEY", key)})
	go func() { _ = l.Serve(t.Context(), l.Guard(sayCaller)) }()
	reply, err := donor.Client().Get(l.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	if reply.StatusCode != 200 || reply.TLS == nil {
		t.Errorf("got %s, with TLS %v", reply.Status, reply.TLS != nil)
	}
}
