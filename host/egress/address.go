package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/toolhost/toolhost/tiers"
)

var (
	// notPublic is what [netip.Addr.IsGlobalUnicast] and IsPrivate would let through.
	notPublic = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),
		netip.MustParsePrefix("100.64.0.0/10"),    // carriers' NAT, VPNs and clouds' own services
		netip.MustParsePrefix("168.63.129.16/32"), // Azure's host
		netip.MustParsePrefix("192.0.0.0/24"),
		netip.MustParsePrefix("198.18.0.0/15"),
		netip.MustParsePrefix("240.0.0.0/4"),
		netip.MustParsePrefix("2001::/32"), // Teredo and 6to4 carry IPv4 addresses
		netip.MustParsePrefix("2002::/16"),
	}
	publicV6 = netip.MustParsePrefix("2000::/3")
	nat64    = netip.MustParsePrefix("64:ff9b::/96")
)

func covers(prefixes []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(address) })
}

func isPublic(address netip.Addr) bool {
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	return address.IsGlobalUnicast() && !address.IsPrivate() && !covers(notPublic, address) && (address.Is4() || publicV6.Contains(address))
}

// addresses returns those of a host that may be dialled. Nothing looks the name up again.
func (b *Broker) addresses(ctx context.Context, r *rules, host string) (allowed []netip.Addr, err error) {
	found := r.Resolve[host]
	if literal, err := netip.ParseAddr(host); err == nil {
		found = []netip.Addr{literal}
	}
	if found == nil {
		found, err = b.network.Lookup(ctx, host)
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound || err == nil && len(found) == 0 {
		return nil, fail(tiers.HTTPFailed, "the name %s has no address", host)
	} else if err != nil {
		return nil, fail(tiers.HTTPFailed, "the name %s could not be looked up", host)
	}
	for _, address := range found {
		if address = address.Unmap(); isPublic(address) || covers(r.AllowPrivate, address.WithZone("")) {
			allowed = append(allowed, address)
		}
	}
	if len(allowed) == 0 {
		first := found[0].Unmap().WithZone("")
		return nil, deny("%s is at %s, which is not a public address; the operator can allow it with egress.allow_private: [%s] in the policy",
			host, first, yamlText(netip.PrefixFrom(first, first.BitLen()).String()))
	}
	return allowed, nil
}
