package bgp

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/net/ipv6"
)

var (
	allNodes   = net.ParseIP("ff02::1")
	allRouters = net.ParseIP("ff02::2")
)

// discover returns the link-local address of the router on an unnumbered link.
// It also shows the router ours, which FRR learns only from an advertisement.
func discover(ctx context.Context, name string) (netip.Addr, error) {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("there is no interface %q; see `ip link`", name)
	}
	raw, err := net.ListenPacket("ip6:ipv6-icmp", "::")
	if errors.Is(err, os.ErrPermission) {
		return netip.Addr{}, errors.New("an unnumbered neighbor needs CAP_NET_RAW; run as root, or grant that capability")
	} else if err != nil {
		return netip.Addr{}, err
	}
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { raw.Close() })()
	conn := ipv6.NewPacketConn(raw)
	err = errors.Join(conn.SetMulticastLoopback(false), conn.SetControlMessage(ipv6.FlagInterface, true),
		conn.SetReadDeadline(time.Now().Add(dialTimeout)))
	for _, m := range []struct {
		kind   ipv6.ICMPType
		length int
		to     net.IP
	}{
		// All zero, so with a lifetime of 0: nobody takes us for a gateway.
		{ipv6.ICMPTypeRouterAdvertisement, 16, allNodes},
		{ipv6.ICMPTypeRouterSolicitation, 8, allRouters},
		// For routers that send no advertisements.
		{ipv6.ICMPTypeEchoRequest, 8, allRouters},
	} {
		message := make([]byte, m.length)
		if message[0] = byte(m.kind); m.kind == ipv6.ICMPTypeEchoRequest {
			binary.BigEndian.PutUint16(message[4:], port)
		}
		if err == nil {
			_, err = conn.WriteTo(message, &ipv6.ControlMessage{HopLimit: 255, IfIndex: link.Index}, &net.IPAddr{IP: m.to, Zone: name})
		}
	}
	if err != nil {
		return netip.Addr{}, fmt.Errorf("cannot look for a router on %s: %w; check that it is up, with IPv6", name, err)
	}
	for message := make([]byte, 1500); ; {
		n, control, from, err := conn.ReadFrom(message)
		if err != nil {
			return netip.Addr{}, fmt.Errorf("no router answers on %s; check the link, and that the router has IPv6 on it", name)
		}
		sender, _ := netip.AddrFromSlice(from.(*net.IPAddr).IP)
		if control != nil && control.IfIndex == link.Index && sender.IsLinkLocalUnicast() && isFromRouter(message[:n]) {
			return sender.WithZone(name), nil
		}
	}
}

// isFromRouter passes over advertisements like our own, from other load balancers on the link.
func isFromRouter(message []byte) bool {
	switch {
	case len(message) < 8:
		return false
	case ipv6.ICMPType(message[0]) == ipv6.ICMPTypeEchoReply:
		return binary.BigEndian.Uint16(message[4:]) == port
	}
	return ipv6.ICMPType(message[0]) == ipv6.ICMPTypeRouterAdvertisement && binary.BigEndian.Uint16(message[6:]) != 0
}
