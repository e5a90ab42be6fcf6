package sandbox

import (
	"context"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/proxy"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

const (
	// authorityLife is how long a sandbox with a proxy may wait for its call, after which it is replaced.
	authorityLife = time.Hour
	// Past freeStreams in one call, new ones are paced, so that handshakes cannot take the host's CPU.
	freeStreams = 256
	streamEvery = 2 * time.Millisecond
)

// wantsProxy is true of a command with egress. A module asks through its import.
func wantsProxy(m *manifests.Manifest) bool { return len(m.Grants.Egress) > 0 && m.Run.Wasm == "" }

// allowForEgress gives a sandbox room for the proxy's certificate, and the agent room for responses.
func allowForEgress(spec *Spec, m *manifests.Manifest) {
	switch {
	case wantsProxy(m):
		spec.In += 4 * pageSize
		spec.Memory += 16 << 20
	case len(m.Grants.Egress) > 0:
		spec.Memory += 2 * m.Limits.Memory // two copies of the largest response that the module could hold
	}
}

// proxyEnvironment points the usual HTTP clients at the proxy and its certificate, whatever the image says.
func proxyEnvironment(env []string) []string {
	address, certificate := "http://"+wire.ProxyAddress, path.Join(wire.InDir, wire.CAFile)
	added := []string{"NODE_USE_ENV_PROXY=1"}
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"} {
		added = append(added, name+"="+address)
	}
	for _, name := range []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE"} {
		added = append(added, name+"="+certificate)
	}
	env = slices.DeleteFunc(slices.Clone(env), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.EqualFold(name, "NO_PROXY") || strings.EqualFold(name, "ALL_PROXY") ||
			slices.ContainsFunc(added, func(ours string) bool { return strings.HasPrefix(ours, name+"=") })
	})
	return append(env, added...)
}

// A sandboxProxy is the authority that one sandbox trusts.
type sandboxProxy struct {
	authority *proxy.Authority
	// staleAt is by the wall clock, as a certificate's dates are: the other stops while a machine sleeps.
	staleAt time.Time
	expiry  *time.Timer // has the pool look at the sandbox again
}

// offerProxy makes the sandbox's own authority, if its tool gets a proxy.
func (s *session) offerProxy(setup *wire.Setup) error {
	if !setup.Proxy {
		return nil
	}
	authority, err := proxy.NewAuthority(authorityLife + setup.Manifest.Limits.Timeout)
	if err != nil {
		return err
	}
	s.proxy = &sandboxProxy{authority, time.Now().Add(authorityLife).Round(0), time.AfterFunc(authorityLife+time.Second, s.onDead)}
	setup.CA, setup.Env = authority.PEM(), proxyEnvironment(setup.Env)
	return nil
}

// stale reports that the sandbox's certificate might not outlast a call.
func (p *sandboxProxy) stale() bool { return p != nil && time.Now().After(p.staleAt) }

// serveEgress takes the tool's requests. Once stop has returned, none is in progress and the agent cannot be spoken to.
func (s *session) serveEgress(ctx context.Context, call tiers.Call) (stop func()) {
	isModule := s.manifest.Run.Wasm != ""
	if call.Egress == nil || !isModule && s.proxy == nil {
		return func() {}
	}
	// The deadline ends the tool, and that its requests. The other way round, it could report their failure as its own.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var streams sync.WaitGroup
	slots := make(chan struct{}, wire.MaxEgressStreams)
	streams.Go(func() {
		for count := 0; ctx.Err() == nil; count++ {
			if slots <- struct{}{}; count > freeStreams && !isModule {
				time.Sleep(streamEvery)
			}
			stream, err := s.conn.AcceptEgress()
			if err != nil {
				return
			}
			streams.Go(func() {
				defer func() {
					if cause := recover(); cause != nil { // the host contains only those on a call's own goroutine
						s.log.Error("panic while serving a request", "cause", cause)
					}
					_ = stream.Close()
					<-slots
				}()
				if isModule {
					_ = wire.Answer(ctx, stream, call.Egress) // the agent sees a broken stream for itself
				} else {
					proxy.Serve(ctx, stream, s.proxy.authority, call.Egress)
				}
			})
		}
	})
	return func() {
		cancel()
		s.conn.EndEgress()
		streams.Wait()
	}
}
