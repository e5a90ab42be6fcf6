package main

import (
	"log/slog"

	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/internal/httpaccess"
)

// accessFlags say where a command serves HTTP, and to whom.
type accessFlags struct{ address, tokens, cert, key string }

func (f *accessFlags) register(flags *pflag.FlagSet, usage string) {
	flags.StringVar(&f.address, "http", "", usage+"; a bare port is on 127.0.0.1, and any but a loopback address needs --http-tokens")
	flags.StringVar(&f.tokens, "http-tokens", "", "over HTTP, serve only the callers whose bearer tokens are in `FILE`")
	flags.StringVar(&f.cert, "http-cert", "", "serve HTTPS with the certificate in `FILE`")
	flags.StringVar(&f.key, "http-key", "", "the `FILE` with that certificate's key")
}

func (f *accessFlags) listen(logger *slog.Logger) (*httpaccess.Listener, error) {
	l, err := httpaccess.Listen(httpaccess.Config{Address: f.address, Tokens: f.tokens, Cert: f.cert, Key: f.key, Logger: logger})
	return l, usageError(err)
}
