package egress_test

import (
	"context"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/toolhost/toolhost/tiers"
)

// The addresses here are only labels: the rig's dialer notes them, and connects to its own server.

func closing(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Connection", "close")
	fmt.Fprint(w, "ok")
}

func (r *rig) lastDialled() string {
	_, dialled := r.Asked()
	return dialled[len(dialled)-1]
}

func TestPrivateAddressesNeedThePolicy(t *testing.T) {
	r := newRig(t, anything, "", closing)
	for _, address := range strings.Fields(`127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.1.2.3 172.16.5.5 192.168.7.7 169.254.7.7 100.64.7.7 192.0.0.77 198.18.7.7
		224.0.7.7 240.0.0.7 255.255.255.255 ::1 :: fe80::7 fe80::7%zone fd77::7 fec0::7 ff02::7 ::ffff:10.1.2.3 ::10.1.2.3 64:ff9b::10.1.2.3 64:ff9b:1::7 2002:a01:203:: 2001::7`) {
		r.Move("api.example", address)
		r.setPolicy("")
		r.wantDenied(get(api), "egress.allow_private")

		// The advice is the mend.
		response, _ := r.do(get(api))
		_, list, _ := strings.Cut(strings.TrimSuffix(string(response.Body), " in the policy"), "egress.allow_private: ")
		r.setPolicy("egress: {allow_private: " + list + "}")
		r.want(get(api), "ok")
	}
	r.setPolicy("egress: {allow_private: [10.1.0.0/16]}")
	r.Move("api.example", "10.2.0.1")
	r.wantDenied(get(api), "10.2.0.1/32")
	for _, address := range []string{"198.51.100.7", "2001:db8::7", "64:ff9b::198.51.100.7"} {
		r.Move("api.example", address)
		r.want(get(api), "ok")
	}
}

func TestAnAddressInAGrantIsCheckedToo(t *testing.T) {
	r := newRig(t, "{host: 10.1.2.3}, {host: '::ffff:a01:203'}, {host: 203.0.113.7}", "", nil)
	r.wantDenied(get("https://10.1.2.3/"), "not a public address")
	r.wantDenied(get("https://[::ffff:10.1.2.3]/"), "not a public address")
	r.want(get("https://203.0.113.7/"), "ok")
}

func TestANameWhoseAddressChanges(t *testing.T) {
	r := newRig(t, anything, "", closing)
	network := r.Network()
	lookup := network.Lookup
	network.Lookup = func(ctx context.Context, name string) ([]netip.Addr, error) {
		defer r.Move(name, "10.1.2.3") // as soon as it has been checked
		return lookup(ctx, name)
	}
	r.start(network, "")
	r.want(get(api), "ok")
	if lookedUp, dialled := r.Asked(); len(lookedUp) != 1 || !slices.Equal(dialled, []string{"203.0.113.7:443"}) {
		t.Errorf("looked up %q and dialled %q", lookedUp, dialled)
	}
	r.wantDenied(get(api), "10.1.2.3")

	r.Move("api.example", "10.1.2.3", "198.51.100.7")
	if r.want(get(api), "ok"); r.lastDialled() != "198.51.100.7:443" {
		t.Errorf("dialled %s", r.lastDialled())
	}
	r.Move("api.example")
	r.wantFailure(get(api), tiers.HTTPFailed, "has no address")
}

func TestResolveIsAHostsFileAndNoPermission(t *testing.T) {
	r := newRig(t, anything, "egress: {resolve: {api.example: 10.1.2.3}, allow_private: [10.1.2.3/32]}", nil)
	r.want(get(api), "ok")
	if lookedUp, _ := r.Asked(); len(lookedUp) > 0 || r.lastDialled() != "10.1.2.3:443" {
		t.Errorf("looked up %q and dialled %s", lookedUp, r.lastDialled())
	}
	r.setPolicy("egress: {resolve: {api.example: 10.1.2.3}}")
	r.wantDenied(get(api), "allow_private") // though a connection was kept
}

func TestTheNextAddressIsTried(t *testing.T) {
	r := newRig(t, anything, "", closing)
	network := r.Network()
	dial := network.Dial
	network.Dial = func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
		if address.Addr().Is6() {
			return nil, syscall.ECONNREFUSED
		}
		return dial(ctx, address)
	}
	r.start(network, "")
	r.Move("api.example", "2001:db8::7", "198.51.100.7")
	r.want(get(api), "ok")
	r.Move("api.example", "2001:db8::7")
	r.wantFailure(get(api), tiers.HTTPFailed, "at [2001:db8::7]:443: connection refused")
}

func TestCertificatesAreChecked(t *testing.T) {
	r := newRig(t, withKey+", {host: third.example}", bound, nil)
	r.wantFailure(get("https://third.example"), tiers.HTTPFailed, "for another name")

	network := r.Network()
	network.Roots = nil
	r.start(network, bound+"egress: {ca_files: [token]}")
	if decision := r.wantFailure(get(api), tiers.HTTPFailed, "egress.ca_files"); decision.Secret != "" || len(r.arrived()) > 0 {
		t.Errorf("the request left: %+v", decision)
	}
	if !strings.Contains(r.log.String(), "holds no PEM certificate") {
		t.Errorf("the log is %q", r.log.String())
	}
	text := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.Certificate.Raw}))
	r.write("ca.pem", "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))
	r.setPolicy(bound + "egress: {ca_files: [ca.pem]}")
	r.want(get(api), "ok")
}
