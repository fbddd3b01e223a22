package vip

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// loopbackIndex is the same in every network namespace.
const loopbackIndex = 1

var loopback = &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex, Name: "lo"}}

// localAddress is an address of this machine, with its subnet's length.
type localAddress struct {
	netip.Prefix
	link int
}

func localAddresses() ([]localAddress, error) {
	list, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	all := make([]localAddress, len(list))
	for i, a := range list {
		all[i] = localAddress{toPrefix(a.IPNet), a.LinkIndex}
	}
	return all, nil
}

// dump asks again when a change interrupted the kernel's answer.
func dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 10 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

func toPrefix(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.Prefix{}
	}
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(toAddr(n.IP), bits)
}

func toIPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

func hostPrefix(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, a.BitLen()) }

// asVIP describes an address that the node never picks as the source of its own
// connections, whose replies could reach another load balancer.
func asVIP(a netip.Addr) *netlink.Addr {
	if a.Is4() {
		return &netlink.Addr{IPNet: toIPNet(hostPrefix(a)), Scope: unix.RT_SCOPE_HOST}
	}
	return &netlink.Addr{IPNet: toIPNet(hostPrefix(a)), Flags: unix.IFA_F_NODAD, PreferedLft: 0, ValidLft: math.MaxUint32}
}

func (k *Keeper) setAddresses(d Desired, local []localAddress) (map[netip.Addr]bool, error) {
	onLoopback := map[netip.Addr]bool{}
	for _, a := range local {
		if a.link == loopbackIndex {
			onLoopback[a.Addr()] = true
		}
	}
	wanted := make(map[netip.Addr]bool, len(d.Addresses))
	before := len(k.ledger.Addresses)
	for _, a := range d.Addresses {
		wanted[a] = true
	}
	for _, a := range slices.Concat(d.Addresses, d.Absent) {
		if wanted[a] && !onLoopback[a] || !d.Routed && onLoopback[a] {
			k.ledger.Addresses[a] = true
		}
	}
	var errs []error
	if len(k.ledger.Addresses) != before {
		// A full disk does not keep a VIP from serving. It only makes a crash leave it behind.
		errs = append(errs, k.ledger.save())
	}
	before = len(k.ledger.Addresses)
	for a := range k.ledger.Addresses {
		if wanted[a] {
			continue
		}
		if err := netlink.AddrDel(loopback, asVIP(a)); err != nil && onLoopback[a] && !errors.Is(err, unix.EADDRNOTAVAIL) {
			errs = append(errs, fmt.Errorf("remove address %s: %w", a, err))
			continue
		}
		delete(k.ledger.Addresses, a)
	}
	if len(k.ledger.Addresses) != before {
		errs = append(errs, k.ledger.save())
	}
	held := make(map[netip.Addr]bool, len(d.Addresses))
	for _, a := range d.Addresses {
		err := k.ensure(Address, a.String(), onLoopback[a], func() error { return netlink.AddrReplace(loopback, asVIP(a)) })
		held[a], errs = err == nil, append(errs, err)
	}
	return held, errors.Join(errs...)
}
