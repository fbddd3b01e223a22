package bgp

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// nextHops are the addresses to which one router should send each family.
type nextHops struct{ ipv4, ipv6 netip.Addr }

func (h nextHops) of(destination netip.Addr) netip.Addr {
	if destination.Is4() {
		return h.ipv4
	}
	return h.ipv6
}

// findNextHops uses the session's own address for its family, and another
// address of the same interface for the other. Left to itself GoBGP would send
// an IPv4-mapped next hop, which no router installs.
func findNextHops(local netip.Addr, n Neighbor) nextHops {
	local = local.WithZone("")
	var hops nextHops
	for _, sibling := range append(siblings(local, n.Address.Zone()), local) {
		switch {
		case sibling.Is4() && (sibling == local || !hops.ipv4.IsValid()):
			hops.ipv4 = sibling
		case sibling.Is6() && (sibling == local || !hops.ipv6.IsValid()):
			hops.ipv6 = sibling
		}
	}
	if !hops.ipv4.IsValid() {
		hops.ipv4 = local // RFC 8950
	}
	if n.NextHopIPv6.IsValid() {
		hops.ipv6 = n.NextHopIPv6
	}
	return hops
}

// siblings returns the lasting, routable addresses of the interface that has local.
func siblings(local netip.Addr, zone string) []netip.Addr {
	var link netlink.Link
	if zone != "" {
		link, _ = netlink.LinkByName(zone)
	}
	all, _ := netlink.AddrList(link, netlink.FAMILY_ALL)
	at := slices.IndexFunc(all, func(a netlink.Addr) bool { return a.IP.Equal(local.AsSlice()) })
	var found []netip.Addr
	for _, a := range all {
		addr, _ := netip.AddrFromSlice(a.IP)
		addr = addr.Unmap()
		// VIPs are left out too: they have host scope, or are deprecated.
		fleeting := a.Flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_DEPRECATED|unix.IFA_F_DADFAILED) != 0
		if at >= 0 && a.LinkIndex == all[at].LinkIndex && a.Scope == unix.RT_SCOPE_UNIVERSE && !fleeting {
			found = append(found, addr)
		}
	}
	return found
}
