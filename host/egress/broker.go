// Package egress is the broker through which every request of every tool leaves.
// It runs outside every sandbox. It checks a request against the tool's grants and
// the operator's policy, adds the secret, sends it, and takes secrets out of the answer.
package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/internal/yamlfile"
)

// What one call may do unless the policy says otherwise.
const (
	defaultRequests = 100
	defaultSent     = 8 << 20
	defaultReceived = 16 << 20
)

// A Network is how a broker reaches servers. The zero value is the machine's own.
type Network struct {
	// Lookup returns a name's addresses. It is asked only about granted hosts.
	Lookup func(ctx context.Context, host string) ([]netip.Addr, error)
	// Dial connects to an address that has been checked.
	Dial func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
	// Roots are trusted in place of the system's. The policy's ca_files add to either.
	Roots *x509.CertPool
}

// A Broker serves the calls of one host. It is safe for concurrent use.
type Broker struct {
	network Network
	log     *slog.Logger
	rules   atomic.Pointer[rules]
}

// rules is one reading of the policy, and the connections that were checked against it.
type rules struct {
	policy.Egress
	secrets map[string]*secret
	byHost  map[string][]*secret
	// tls is made when first needed, as reading the system's roots takes milliseconds.
	tls  func() *tls.Config
	idle pool
}

// New returns a broker with an empty policy. A nil logger is quiet.
func New(network Network, logger *slog.Logger) *Broker {
	if network.Lookup == nil {
		network.Lookup = func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		}
	}
	if network.Dial == nil {
		network.Dial = func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			return new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, address)
		}
	}
	b := &Broker{network: network, log: cmp.Or(logger, slog.New(slog.DiscardHandler))}
	b.SetPolicy(&policy.Policy{})
	return b
}

// SetPolicy applies a policy to every later request, even of calls in progress. A secret or a
// certificate that cannot be read is logged, and fails only the requests that need it.
func (b *Broker) SetPolicy(p *policy.Policy) {
	r := &rules{Egress: p.Egress, secrets: map[string]*secret{}, byHost: map[string][]*secret{}}
	r.Limits.Requests = cmp.Or(r.Limits.Requests, defaultRequests)
	r.Limits.Sent = cmp.Or(r.Limits.Sent, defaultSent)
	r.Limits.Received = cmp.Or(r.Limits.Received, defaultReceived)
	r.tls = b.trust(p.Egress.CAFiles)
	last := b.rules.Load()
	for name, binding := range p.Secrets {
		s := &secret{name: name, Secret: binding}
		if last != nil {
			s.inherit(last.secrets[name])
		}
		if err := s.current().err; err != nil {
			b.log.Warn("a secret cannot be read", "secret", name, "from", cmp.Or(binding.File, "$"+binding.Env), "cause", err)
		}
		r.secrets[name] = s
		for _, host := range binding.Hosts {
			r.byHost[host.Name] = append(r.byHost[host.Name], s)
		}
	}
	if last = b.rules.Swap(r); last != nil {
		last.idle.close()
	}
}

func (b *Broker) trust(files []string) func() *tls.Config {
	var added [][]byte
	for _, file := range files {
		pem, err := yamlfile.ReadFile(os.OpenFile, file, 8<<20)
		if err == nil {
			pem, err = yamlfile.Text(file, pem)
		}
		if err == nil && !x509.NewCertPool().AppendCertsFromPEM(pem) {
			err = errors.New("it holds no PEM certificate")
		}
		if err != nil {
			b.log.Error("a file under egress.ca_files is not trusted", "file", file, "cause", yamlfile.Cause(err))
			continue
		}
		added = append(added, pem)
	}
	return sync.OnceValue(func() *tls.Config {
		roots := b.network.Roots
		if len(added) > 0 {
			if roots != nil {
				roots = roots.Clone()
			} else if roots, _ = x509.SystemCertPool(); roots == nil {
				roots = x509.NewCertPool()
			}
			for _, pem := range added {
				roots.AppendCertsFromPEM(pem)
			}
		}
		return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}}
	})
}

// Close closes the connections that are kept, and each other one as its request ends.
func (b *Broker) Close() { b.rules.Load().idle.close() }
