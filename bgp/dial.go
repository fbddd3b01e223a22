package bgp

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	port   = 179
	maxTTL = 255
	// Long enough for one lost SYN, and short enough to find a link that is back.
	dialTimeout = 1500 * time.Millisecond
	// networkControl is DSCP CS6, which routers queue ahead of traffic.
	networkControl = 0xc0
)

func (s settings) ttl() int {
	if s.internal() || s.TTLSecurity {
		return maxTTL
	}
	return max(int(s.Hops), 1)
}

func dial(ctx context.Context, s settings) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: dialTimeout, Control: func(_, _ string, raw syscall.RawConn) error {
		var failure error
		err := raw.Control(func(fd uintptr) { failure = prepareSocket(int(fd), s) })
		return errors.Join(err, failure)
	}}
	if s.Source.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(s.Source, 0))
	}
	// Multipath TCP cannot be signed.
	dialer.SetMultipathTCP(false)
	conn, err := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(s.Address, port).String())
	if err != nil {
		return nil, explainDial(err, s)
	}
	return conn.(*net.TCPConn), nil
}

func prepareSocket(fd int, s settings) error {
	level, ttlOption, leastTTLOption, classOption := unix.SOL_IP, unix.IP_TTL, unix.IP_MINTTL, unix.IP_TOS
	if s.Address.Is6() {
		level, ttlOption, leastTTLOption, classOption = unix.SOL_IPV6, unix.IPV6_UNICAST_HOPS, unix.IPV6_MINHOPCOUNT, unix.IPV6_TCLASS
	}
	err := errors.Join(unix.SetsockoptInt(fd, level, ttlOption, s.ttl()), unix.SetsockoptInt(fd, level, classOption, networkControl))
	if s.TTLSecurity {
		err = errors.Join(err, unix.SetsockoptInt(fd, level, leastTTLOption, maxTTL+1-max(int(s.Hops), 1)))
	}
	if err != nil || s.Password == "" {
		return err
	}
	signature := unix.TCPMD5Sig{Keylen: uint16(len(s.Password))}
	copy(signature.Key[:], s.Password)
	// The address stands where a sockaddr_in or sockaddr_in6 has it.
	raw := (*[unsafe.Sizeof(signature.Addr)]byte)(unsafe.Pointer(&signature.Addr))
	family, offset := uint16(unix.AF_INET), 4
	if s.Address.Is6() {
		family, offset = unix.AF_INET6, 8
	}
	binary.NativeEndian.PutUint16(raw[:], family)
	copy(raw[offset:], s.Address.AsSlice())
	if err := unix.SetsockoptTCPMD5Sig(fd, unix.IPPROTO_TCP, unix.TCP_MD5SIG, &signature); err != nil {
		return fmt.Errorf("the kernel refuses TCP MD5 (%w), as in FIPS mode; remove the password, here and on the router", err)
	}
	return nil
}

// Both drop our packets in silence, so only the router can tell.
const tellMD5FromFirewall = "; `nstat -az | grep MD5` on a Linux router counts up if it is the password"

func explainDial(err error, s settings) error {
	timedOut := errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return errors.New("connection refused: the router does not listen on port 179, or a firewall rejects it; check that BGP runs there")
	case errors.Is(err, unix.ENETUNREACH):
		return errors.New("no route to the neighbor; check its ip, and this node's addresses and links")
	case errors.Is(err, unix.EADDRNOTAVAIL) && s.Source.IsValid():
		return fmt.Errorf("this node does not have the source_address %s; add it, or correct the key", s.Source)
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		return errors.New("this node's firewall or routes forbid the connection; allow TCP port 179 outwards")
	case !timedOut && !errors.Is(err, unix.EHOSTUNREACH):
		return err
	}
	switch onLink, resolved := locate(s.Address); {
	case onLink && !resolved:
		return errors.New("no route to the neighbor: nothing on the link answers ARP or NDP for it; check its ip, and the link")
	case !onLink && s.ttl() == 1:
		return errors.New("no direct route to the neighbor: it is not on a local subnet; check its ip, or set multihop")
	case !timedOut:
		return errors.New("the neighbor is reported unreachable, usually by a firewall; allow TCP port 179")
	case s.TTLSecurity:
		return errors.New("no answer on port 179: likely TTL security is off at the router, an MD5 password mismatch, or a firewall that drops the port")
	case s.Password != "":
		return errors.New("no answer on port 179: likely an MD5 password mismatch, or a firewall that drops the port" + tellMD5FromFirewall)
	}
	return errors.New("no answer on port 179: likely the router expects an MD5 password, or a firewall drops the port" + tellMD5FromFirewall)
}

// locate reports whether addr is on a local link, and if so whether its MAC address is known.
func locate(addr netip.Addr) (onLink, resolved bool) {
	if routes, err := netlink.RouteGet(addr.AsSlice()); addr.Zone() == "" && (err != nil || len(routes) == 0 || routes[0].Gw != nil) {
		return false, false
	}
	neighbors, _ := netlink.NeighList(0, netlink.FAMILY_ALL)
	for _, n := range neighbors {
		if n.IP.Equal(addr.AsSlice()) && n.State&(netlink.NUD_INCOMPLETE|netlink.NUD_FAILED) == 0 {
			return true, true
		}
	}
	return true, false
}
