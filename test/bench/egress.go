package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/host/egress"
	"github.com/toolhost/toolhost/internal/egresstest"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/wasm"
)

const (
	fetchDir    = "test/egress/testdata/fetch"
	egressURL   = "https://helpdesk.example/v1/tickets?status=open"
	egressToken = "hd_4kP9sW2x/Q7mZ+0123456789abcdefghij"
	// manyRequests in one call spread the cost of the call itself.
	manyRequests = 50
)

var page = `[` + strings.Repeat(`{"id":9,"title":"Printer on fire","status":"open"},`, 20) + `{}]`

func startHelpdesk() *egresstest.Server {
	return egresstest.Start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+egressToken {
			w.WriteHeader(http.StatusUnauthorized)
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, page)
	}), "helpdesk.example")
}

// redirect makes a network lead to the helpdesk that [startApart] started.
func redirect(network egress.Network, where string) (egress.Network, error) {
	var address string
	var der []byte
	if _, err := fmt.Sscanf(where, "%s %x", &address, &der); err != nil {
		return network, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return network, err
	}
	network.Roots = x509.NewCertPool()
	network.Roots.AddCert(certificate)
	network.Dial = func(ctx context.Context, _ netip.AddrPort) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	return network, nil
}

// benchEgress reads 1 KiB of JSON over TLS on loopback, where the server's distance hides nothing.
func benchEgress(ctx context.Context, b *bench) error {
	server := startHelpdesk()
	defer server.Close()
	where, stop, err := startApart("helpdesk")
	if err != nil {
		return err
	}
	defer stop()
	apart, err := redirect(server.Network(), where)
	if err != nil {
		return err
	}

	dir, err := os.MkdirTemp("", "toolhost-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	policyFile := filepath.Join(dir, "policy.yaml")
	if err := errors.Join(os.WriteFile(filepath.Join(dir, "token"), []byte(egressToken), 0o600),
		os.WriteFile(policyFile, []byte("secrets: {helpdesk_token: {file: token, prefix: Bearer, tools: [fetch], hosts: [helpdesk.example]}}"), 0o600)); err != nil {
		return err
	}
	tier, err := wasm.New(wasm.Config{})
	if err != nil {
		return err
	}
	defer tier.Close()
	fmt.Println("  the server in this process, where net/http can share its thread:")
	if err := benchRequests(ctx, b, tier, policyFile, server.Network()); err != nil {
		return err
	}
	fmt.Println("  the server in a process of its own:")
	if err := benchRequests(ctx, b, tier, policyFile, apart); err != nil {
		return err
	}
	return benchWithoutEgress(ctx, b, tier, policyFile)
}

func benchRequests(ctx context.Context, b *bench, tier tiers.Tier, policyFile string, network egress.Network) error {
	operator, err := policy.Read(policyFile)
	if err != nil {
		return err
	}
	tool, err := buildTool(ctx, fetchDir)
	if err != nil {
		return err
	}
	// Each contender has its own, as an instance goes on restoring the pages that its largest call wrote.
	var hosts [2]*host.Host
	for i := range hosts {
		if hosts[i], err = host.New(host.Config{Tiers: []tiers.Tier{tier}, TrustManifests: true, Policy: policyFile, Network: network}); err != nil {
			return err
		}
		defer hosts[i].Close()
		if err := hosts[i].Load(ctx, fetchDir); err != nil {
			return err
		}
	}
	broker := egress.New(network, nil)
	defer broker.Close()
	broker.SetPolicy(operator)
	client := &http.Client{Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: network.Roots},
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return network.Dial(ctx, netip.AddrPortFrom(egresstest.Public, 443))
		},
	}}
	defer client.CloseIdleConnections()

	direct := func(count int) func() error {
		return func() (err error) {
			for i := 0; i < count && err == nil; i++ {
				err = getDirectly(ctx, client)
			}
			return err
		}
	}
	fromWasm := func(h *host.Host, count int) func() error {
		input := fmt.Appendf(nil, `{"url":%q,"again":%d,"measure":true}`, egressURL, count-1)
		want := fmt.Sprintf(`"200 OK||%d"`, len(page))
		return func() error {
			result, err := h.Call(ctx, host.Request{Tool: "fetch", Input: input})
			if err == nil && (string(result.Output) != want || len(result.Egress) != count) {
				return fmt.Errorf("wrong answer %s", result.Output)
			}
			return err
		}
	}
	m, err := b.compare(
		contender{name: "net/http, one request", call: direct(1)},
		contender{name: "the broker alone, one request", call: func() error {
			response := broker.Open(egress.Tool{Name: tool.Name, Grants: tool.Grants.Egress}, nil).Do(ctx, tiers.HTTPRequest{URL: egressURL})
			if response.Status != http.StatusOK || string(response.Body) != page {
				return fmt.Errorf("wrong answer %s", response.Body)
			}
			return nil
		}},
		contender{name: "Host.Call of a Go tool that makes one", call: fromWasm(hosts[0], 1)},
		contender{name: fmt.Sprint("net/http, ", manyRequests, " requests"), call: direct(manyRequests)},
		contender{name: fmt.Sprint("Host.Call of a Go tool that makes ", manyRequests), call: fromWasm(hosts[1], manyRequests)},
	)
	if err != nil {
		return err
	}
	b.atMost("a brokered request from Wasm, over net/http", ratio(m[4].median, m[3].median), 2)
	b.atMost("a whole call with one request, over net/http", ratio(m[2].median, m[0].median), 2)
	return nil
}

// benchWithoutEgress shows that a policy's secrets cost other tools nothing.
func benchWithoutEgress(ctx context.Context, b *bench, tier tiers.Tier, policyFile string) error {
	if _, err := buildWordcount(ctx); err != nil {
		return err
	}
	contenders := []contender{{name: "wordcount, with no policy"}, {name: "wordcount, on a host with secrets"}}
	for i, file := range []string{"", policyFile} {
		h, err := host.New(host.Config{Tiers: []tiers.Tier{tier}, TrustManifests: true, Policy: file})
		if err != nil {
			return err
		}
		defer h.Close()
		if err := h.Load(ctx, wordcountDir); err != nil {
			return err
		}
		contenders[i].call = hostCall(ctx, h)
	}
	m, err := b.compare(contenders...)
	if err == nil {
		b.atMost("a tool without egress, with secrets bound over without", ratio(m[1].median, m[0].median), 1.05)
	}
	return err
}

func getDirectly(ctx context.Context, client *http.Client) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, egressURL, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+egressToken)
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || string(body) != page) {
		return fmt.Errorf("wrong answer %s", body)
	}
	return err
}
