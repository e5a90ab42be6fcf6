package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/toolhost/toolhost/internal/natsserver"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// connects checks that list, given these variables and flags, gets as far as finding no worker.
func connects(t *testing.T, env []string, flags ...string) {
	t.Helper()
	launch(t, nil, append(append(env, "list"), flags...)...).exits(1, nothing, "no worker is listening")
}

func TestPasswordsTokensAndContexts(t *testing.T) {
	url := natstest.Start(t, &server.Options{Username: "ann", Password: "sesame"}).ClientURL()
	tokenURL := natstest.Start(t, &server.Options{Authorization: "sesame"}).ClientURL()

	connects(t, nil, "--nats", url, "--user", "ann", "--password", "sesame")
	connects(t, nil, "--nats", strings.Replace(url, "//", "//ann:sesame@", 1))
	connects(t, []string{"NATS_URL=" + url, "NATS_USER=ann", "NATS_PASSWORD=wrong"}, "--password", "sesame")
	connects(t, []string{"NATS_TOKEN=sesame"}, "--nats", tokenURL)
	connects(t, nil, "--nats", tokenURL, "--user", "sesame")
	launch(t, nil, "list", "--nats", strings.Replace(url, "//", "//ann:wrong@", 1)).
		exits(1, nothing, `^toolhost: cannot connect to 127\.0\.0\.1:\d+: nats: Authorization Violation; check --creds`)
	launch(t, nil, "list", "--nats", "nats://ann:sesame@127.0.0.1:x").exits(2, nothing, `^toolhost: the NATS URL is malformed[^@]*$`)
	help := launch(t, nil, "NATS_PASSWORD=sesame", "list", "--help")
	if help.exits(0, "NATS_PASSWORD", nothing); strings.Contains(help.stdout.String(), "sesame") {
		t.Error("--help shows the password")
	}

	home := t.TempDir()
	config := []string{"XDG_CONFIG_HOME=" + home}
	file := writeFile(t, home, "nats/context/prod.json", fmt.Sprintf(`{"url":%q,"user":"ann","password":"sesame"}`, url))
	connects(t, config, "--context", "prod")
	connects(t, nil, "--context", file)
	launch(t, nil, config[0], "list", "--context", "stage", "--nats", url).exits(2, nothing, `unknown context "stage"`)
	writeFile(t, home, "nats/context.txt", "prod\n")
	connects(t, config)
	connects(t, config, "--nats", tokenURL, "--token", "sesame")
	launch(t, nil, config[0], "list", "--no-context", "--nats", url).exits(1, nothing, "Authorization Violation")
}

func TestKeys(t *testing.T) {
	dir := t.TempDir()
	operator, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	seed := must(user.Seed())
	seedFile := writeFile(t, dir, "user.nk", string(seed)+"\r\n")
	url := natstest.Start(t, &server.Options{Nkeys: []*server.NkeyUser{{Nkey: must(user.PublicKey())}}}).ClientURL()
	connects(t, nil, "--nats", url, "--nkey", seedFile)

	accounts := &server.MemAccResolver{}
	_ = accounts.Store(must(account.PublicKey()), must(jwt.NewAccountClaims(must(account.PublicKey())).Encode(operator)))
	url = natstest.Start(t, &server.Options{TrustedKeys: []string{must(operator.PublicKey())}, AccountResolver: accounts}).ClientURL()
	token := must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account))
	creds := writeFile(t, dir, "user.creds", string(must(jwt.FormatUserConfig(token, seed))))
	connects(t, nil, "--nats", url, "--jwt", token, "--seed", seedFile)
	launch(t, nil, "list", "--nats", url).exits(1, nothing, "Authorization Violation")
	launch(t, nil, "list", "--nats", url, "--creds", "gone.creds").exits(2, nothing, `gone\.creds`)

	startServe(t, servedProbe(t), "--nats", url, "--creds", creds)
	launch(t, nil, "NATS_CREDS="+creds, "call", "probe", `{"echo":"a"}`, "--nats", url).exits(0, `^"a"\n$`, nothing)
}

func TestMutualTLS(t *testing.T) {
	// One self-signed certificate stands for the authority, the server and the client.
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(certPEM)
	dir := t.TempDir()
	cert, keyFile := writeFile(t, dir, "cert.pem", string(certPEM)), writeFile(t, dir, "key.pem", string(keyPEM))
	start := func(first bool) string {
		return natstest.Start(t, &server.Options{TLSHandshakeFirst: first, TLSVerify: true, TLSTimeout: 30, TLSConfig: &tls.Config{
			Certificates: []tls.Certificate{must(tls.X509KeyPair(certPEM, keyPEM))}, ClientCAs: authorities, ClientAuth: tls.RequireAndVerifyClientCert,
		}}).ClientURL()
	}

	url := start(false)
	connects(t, nil, "--nats", url, "--tlsca", cert, "--tlscert", cert, "--tlskey", keyFile)
	connects(t, []string{"NATS_CA=" + cert, "NATS_CERT=" + cert, "NATS_KEY=" + keyFile}, "--nats", start(true), "--tlsfirst")
	launch(t, nil, "list", "--nats", url, "--tlscert", cert, "--tlskey", keyFile).exits(1, nothing, "check --tlsca")
	launch(t, nil, "list", "--nats", url, "--tlscert", cert).exits(2, nothing, "go together")
}

func TestRefusedSubjectIsNoTimeout(t *testing.T) {
	url := natstest.Start(t, &server.Options{Users: []*server.User{{Username: "ann", Password: "p", Permissions: &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: []string{"tools.call.*.ann"}},
		Subscribe: &server.SubjectPermission{Allow: []string{"_INBOX_ann.>"}},
	}}}}).ClientURL()
	as := func(caller, inbox string) *process {
		return launch(t, nil, "call", "probe", "--nats", url, "--user", "ann", "--password", "p", "--caller", caller, "--inbox-prefix", inbox)
	}
	as("ann", "_INBOX_ann").exits(1, nothing, `no worker is listening on tools\.call\.probe\.ann`)
	as("ann", "_INBOX").exits(1, nothing, `denied: .*check --inbox-prefix`)
	as("bob", "_INBOX_ann").exits(1, nothing, `denied: .*tools\.call\.probe\.bob`)
}

func TestServeExitsWhenItsCredentialsStopWorking(t *testing.T) {
	first := natstest.Start(t, &server.Options{Authorization: "old"})
	port := first.Addr().(*net.TCPAddr).Port
	serve := startServe(t, servedProbe(t), "--nats", first.ClientURL(), "--token", "old")
	natsserver.Stop(first)
	natstest.Start(t, &server.Options{Port: port, Authorization: "new"})
	serve.exits(1, nothing, `(?si)for good.*authorization violation`)
}
