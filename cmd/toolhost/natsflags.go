package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"
	"github.com/synadia-io/orbit.go/natscontext"
)

const connectTimeout = 10 * time.Second

// natsFlags reach a server as the nats CLI does: a flag wins over its
// environment variable, and both over the context.
type natsFlags struct {
	url, context, user, password, token, creds, nkey, jwt, seed, cert, key, ca, inboxPrefix string

	tlsFirst, noContext bool
}

type natsSetting struct {
	value           *string
	flag, env, help string
}

func (f *natsFlags) settings() []natsSetting {
	return []natsSetting{
		{&f.url, "nats", "NATS_URL", "the server's `URL`, or several with commas; by default the context's, or " + nats.DefaultURL},
		{&f.context, "context", "NATS_CONTEXT", "the `NAME` or file of a nats CLI context; by default the selected one"},
		{&f.user, "user", "NATS_USER", "the user's `NAME`, or a token if there is no password"},
		{&f.password, "password", "NATS_PASSWORD", "the user's `PASSWORD`"},
		{&f.token, "token", "NATS_TOKEN", "the `TOKEN` to connect with"},
		{&f.creds, "creds", "NATS_CREDS", "the user's credentials `FILE`"},
		{&f.nkey, "nkey", "NATS_NKEY", "the `FILE` with the user's nkey seed"},
		{&f.jwt, "jwt", "NATS_JWT", "the user's `JWT`, or a file of it"},
		{&f.seed, "seed", "NATS_SEED", "the `SEED` that goes with --jwt, or a file of it"},
		{&f.cert, "tlscert", "NATS_CERT", "the client's TLS certificate `FILE`"},
		{&f.key, "tlskey", "NATS_KEY", "the client's TLS key `FILE`"},
		{&f.ca, "tlsca", "NATS_CA", "the `FILE` of TLS certificate authorities to trust"},
	}
}

func (f *natsFlags) register(flags *pflag.FlagSet) {
	// The variables are read later: as defaults, --help would print their secrets.
	for _, s := range f.settings() {
		flags.StringVar(s.value, s.flag, "", s.help+" ($"+s.env+")")
	}
	flags.BoolVar(&f.tlsFirst, "tlsfirst", false, "start TLS before the server's greeting")
	flags.StringVar(&f.inboxPrefix, "inbox-prefix", "", "take replies on subjects under `PREFIX`")
	flags.BoolVar(&f.noContext, "no-context", false, "use no nats CLI context")
}

func registerPrefix(flags *pflag.FlagSet, prefix *string) {
	*prefix = "tools"
	flags.Var((*prefixFlag)(prefix), "prefix", "start every subject with `PREFIX`")
}

func (f *natsFlags) connect(extra ...nats.Option) (*nats.Conn, error) {
	for _, s := range f.settings() {
		*s.value = cmp.Or(*s.value, os.Getenv(s.env))
	}
	options, err := f.options()
	if err != nil {
		return nil, usageError(err)
	}
	// This option runs last, so it sees the servers that won, and only if all settings were sound.
	var servers []string
	options = append(append(options, extra...), func(o *nats.Options) error {
		if servers = o.Servers; len(servers) == 0 {
			servers = []string{nats.DefaultURL}
		}
		return nil
	})
	var conn *nats.Conn
	if f.noContext || f.context == "" && !mayHaveContexts() {
		conn, err = nats.Connect("", options...)
	} else {
		conn, _, err = natscontext.Connect(contextName(f.context), options...)
	}
	if malformed, ok := errors.AsType[*url.Error](err); ok { // its text would repeat a password
		return nil, usageError(fmt.Errorf("the NATS URL is malformed (%s); write it like nats://host:4222", malformed.Op))
	}
	switch {
	case err == nil:
		return conn, nil
	case servers == nil:
		return nil, usageError(fmt.Errorf("the NATS settings: %w", err))
	default:
		return nil, fmt.Errorf("cannot connect to %s: %w; %s", withoutSecrets(servers), err, connectHint(err))
	}
}

// mayHaveContexts is false for a user with no account, as in many containers, where looking for a context would fail.
func mayHaveContexts() bool {
	if os.Getenv("XDG_CONFIG_HOME") != "" {
		return true
	}
	account, err := user.Current()
	return err == nil && account.HomeDir != ""
}

func contextName(name string) string {
	if isFile(name) && strings.HasSuffix(name, ".json") {
		name, _ = filepath.Abs(name)
	}
	return name
}

func (f *natsFlags) options() ([]nats.Option, error) {
	options, err := f.credentials()
	if err != nil {
		return nil, err
	}
	if len(options) > 0 {
		options = append([]nats.Option{forgetCredentials}, options...)
	}
	options = append(options, nats.Name("toolhost"), nats.Timeout(connectTimeout))
	if f.url != "" {
		options = append(options, func(o *nats.Options) error {
			o.Url, o.Servers = "", strings.FieldsFunc(f.url, func(r rune) bool { return r == ',' || r == ' ' })
			return nil
		})
	}
	if (f.cert == "") != (f.key == "") {
		return nil, errors.New("--tlscert and --tlskey go together")
	} else if f.cert != "" {
		options = append(options, nats.ClientCert(f.cert, f.key))
	}
	if f.ca != "" {
		options = append(options, nats.RootCAs(f.ca))
	}
	if f.tlsFirst {
		options = append(options, nats.TLSHandshakeFirst())
	}
	if f.inboxPrefix != "" {
		options = append(options, nats.CustomInboxPrefix(f.inboxPrefix))
	}
	return options, nil
}

func (f *natsFlags) credentials() (options []nats.Option, _ error) {
	switch {
	case f.user != "" && f.password != "":
		options = append(options, nats.UserInfo(f.user, f.password))
	case f.password != "":
		return nil, errors.New("--password needs --user")
	case f.user != "" || f.token != "":
		options = append(options, nats.Token(cmp.Or(f.token, f.user)))
	}
	switch {
	case f.creds != "":
		if _, err := os.Stat(f.creds); err != nil {
			return nil, fmt.Errorf("--creds: %w", err)
		}
		options = append(options, nats.UserCredentials(f.creds))
	case (f.jwt == "") != (f.seed == ""):
		return nil, errors.New("--jwt and --seed go together")
	case f.jwt != "":
		options = append(options, nats.UserJWTAndSeed(textOrFile(f.jwt), textOrFile(f.seed)))
	case f.nkey != "":
		option, err := nats.NkeyOptionFromSeed(f.nkey)
		if err != nil {
			return nil, fmt.Errorf("--nkey: %w", err)
		}
		options = append(options, option)
	}
	return options, nil
}

// forgetCredentials drops the context's, which the flags replace.
func forgetCredentials(o *nats.Options) error {
	o.User, o.Password, o.Token, o.Nkey, o.UserJWT, o.SignatureCB = "", "", "", "", nil, nil
	return nil
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

func textOrFile(value string) string {
	if data, err := os.ReadFile(value); err == nil {
		return strings.TrimSpace(string(data))
	}
	return value
}

func withoutSecrets(servers []string) string {
	hosts := make([]string, len(servers))
	for i, server := range servers {
		hosts[i] = server[strings.LastIndex(server, "@")+1:]
	}
	return strings.Join(hosts, ", ")
}

func connectHint(err error) string {
	switch text := strings.ToLower(err.Error()); {
	case strings.Contains(text, "authorization") || strings.Contains(text, "authentication"):
		return "check --creds, --user and --password, --token, --nkey or --context"
	case strings.Contains(text, "tls") || strings.Contains(text, "certificate") || strings.Contains(text, "secure"):
		return "check --tlsca, --tlscert and --tlskey"
	default:
		return "check --nats, or start a server with toolhost dev"
	}
}
