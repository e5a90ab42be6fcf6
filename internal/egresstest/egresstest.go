// Package egresstest gives a broker a network on which every name and address
// is one server on loopback, so that no packet of a test goes anywhere else.
package egresstest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/toolhost/toolhost/host/egress"
)

// Public is the address of every name that a test has not moved. It is kept for documentation, and is never dialled.
var Public = netip.MustParseAddr("203.0.113.7")

// A Server answers plain HTTP for port 80, and TLS for any other.
type Server struct {
	Plain, TLS *httptest.Server
	// Certificate is its own authority.
	Certificate *x509.Certificate

	mu       sync.Mutex
	moved    map[string][]netip.Addr
	lookedUp []string
	dialled  []string
}

// Start returns a server with a certificate for the names.
func Start(handler http.Handler, names ...string) *Server {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		DNSNames: names, IPAddresses: []net.IP{Public.AsSlice()}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	template.Subject.CommonName = "egresstest"
	der := must(x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key))
	s := &Server{
		Plain: httptest.NewServer(handler), TLS: httptest.NewUnstartedServer(handler),
		Certificate: must(x509.ParseCertificate(der)), moved: map[string][]netip.Addr{},
	}
	s.TLS.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
	s.TLS.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.TLS.StartTLS()
	return s
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Close ends the server and its connections.
func (s *Server) Close() {
	for _, server := range []*httptest.Server{s.Plain, s.TLS} {
		server.CloseClientConnections()
		server.Close()
	}
}

// Network leads to the server alone.
func (s *Server) Network() egress.Network {
	roots := x509.NewCertPool()
	roots.AddCert(s.Certificate)
	return egress.Network{Roots: roots, Lookup: s.lookup, Dial: s.dial}
}

// Move changes what a name resolves to.
func (s *Server) Move(name string, addresses ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.moved[name] = []netip.Addr{}
	for _, address := range addresses {
		s.moved[name] = append(s.moved[name], netip.MustParseAddr(address))
	}
}

func (s *Server) lookup(_ context.Context, name string) ([]netip.Addr, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lookedUp = append(s.lookedUp, name)
	if addresses, ok := s.moved[name]; ok {
		return addresses, nil
	}
	return []netip.Addr{Public}, nil
}

func (s *Server) dial(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	s.mu.Lock()
	s.dialled = append(s.dialled, address.String())
	s.mu.Unlock()
	server := s.TLS
	if address.Port() == 80 {
		server = s.Plain
	}
	return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
}

// Asked returns the names that were looked up, and the addresses that the broker asked to have dialled.
func (s *Server) Asked() (lookedUp, dialled []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.lookedUp), slices.Clone(s.dialled)
}
