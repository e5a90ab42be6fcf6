// Package httpaccess is the one rule for who may use toolhost over HTTP. With no
// tokens, only programs on this machine may, and no web page of another site.
// With tokens, every request needs one, and the token names the caller.
package httpaccess

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// shutdownGrace is how long requests in progress get once serving ends.
const shutdownGrace = 5 * time.Second

// Config sets up a [Listener]. Only Address is required.
type Config struct {
	// Address is HOST:PORT, :PORT or PORT. With no host it is 127.0.0.1.
	Address string
	// Tokens names the file of callers' tokens. It is read again when it changes.
	Tokens string
	// Cert and Key name the PEM files for HTTPS.
	Cert, Key string
	// Logger gets warnings. Nil discards them.
	Logger *slog.Logger
}

// A Listener is an open port and the rule for its requests.
type Listener struct {
	socket net.Listener
	scheme string
	tokens *tokenFile // nil for none
	logger *slog.Logger
}

// Listen opens the port. It refuses one that other machines can reach, unless there are tokens.
func Listen(config Config) (*Listener, error) {
	l := &Listener{scheme: "http", logger: cmp.Or(config.Logger, slog.New(slog.DiscardHandler))}
	address, err := resolve(config.Address)
	if err != nil {
		return nil, err
	}
	if config.Tokens != "" {
		if l.tokens, err = openTokens(config.Tokens, l.logger); err != nil {
			return nil, err
		}
	} else if !address.IP.IsLoopback() {
		return nil, fmt.Errorf("other machines can reach %s, so callers need tokens; name a file of them with --http-tokens, or listen on 127.0.0.1", config.Address)
	}
	secure, err := config.tls()
	if err != nil {
		return nil, err
	}
	if l.socket, err = net.Listen("tcp", address.String()); err != nil {
		return nil, fmt.Errorf("%w; choose another address with --http", err)
	}
	if secure != nil {
		l.socket, l.scheme = tls.NewListener(l.socket, secure), "https"
	} else if !address.IP.IsLoopback() {
		l.logger.Warn("tokens cross the network in the clear; set --http-cert and --http-key, or put a TLS proxy in front", "http", config.Address)
	}
	return l, nil
}

func resolve(address string) (*net.TCPAddr, error) {
	whole := strings.TrimSuffix(strings.TrimPrefix(address, "http://"), "/")
	if !strings.Contains(whole, ":") {
		whole = ":" + whole
	}
	host, port, err := net.SplitHostPort(whole)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return nil, fmt.Errorf("the address %.64q is not HOST:PORT; write it like 127.0.0.1:8080", address)
	}
	return net.ResolveTCPAddr("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
}

func (c Config) tls() (*tls.Config, error) {
	if c.Cert == "" && c.Key == "" {
		return nil, nil
	}
	if c.Cert == "" || c.Key == "" {
		return nil, errors.New("--http-cert and --http-key go together")
	}
	pair, err := tls.LoadX509KeyPair(c.Cert, c.Key)
	if err != nil {
		return nil, fmt.Errorf("cannot use %s and %s for HTTPS: %w", c.Cert, c.Key, err)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}, nil
}

// URL is where the listener answers, with no slash at its end.
func (l *Listener) URL() string { return l.scheme + "://" + l.socket.Addr().String() }

// Close frees the port of a listener that is not serving.
func (l *Listener) Close() error { return l.socket.Close() }

// Serve answers requests until ctx ends. It does not apply the rule: wrap in [Listener.Guard] all that is not public.
func (l *Listener) Serve(ctx context.Context, handler http.Handler) error {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(l.logger.Handler(), slog.LevelDebug),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(l.socket) }()
	select {
	case err := <-failed:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		return server.Close()
	}
	return nil
}
