package vip

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A client on our own subnet reaches a VIP through the router. If we answered
// it directly, a stateful router would see half of the connection and drop it.
// So a rule sends what comes from a VIP to a table in which each local subnet
// lies behind its gateway. Other destinations miss there, and go on to the main table.
const (
	returnTable  = 9179
	rulePriority = 9179
	// ourProtocol marks our rules and routes. iproute2 gives the number no name.
	ourProtocol = 179
)

type returnRoute struct {
	subnet  netip.Prefix
	gateway netip.Addr
	link    int
}

func (r returnRoute) netlink() *netlink.Route {
	return &netlink.Route{Table: returnTable, Protocol: ourProtocol, Dst: toIPNet(r.subnet), Gw: r.gateway.AsSlice(), LinkIndex: r.link}
}

func (k *Keeper) setReturnPath(d Desired, local []localAddress) error {
	routes, err := dump(listRoutes)
	if err != nil {
		return fmt.Errorf("list routes: %w", err)
	}
	// A VIP inside a local subnet is reached directly, and must answer so.
	sources := slices.DeleteFunc(slices.Concat(d.Addresses, d.Absent), func(vip netip.Addr) bool {
		return !d.Routed && slices.ContainsFunc(local, func(a localAddress) bool { return a.link != loopbackIndex && a.Contains(vip) })
	})
	return errors.Join(k.setRoutes(wantedRoutes(sources, d.Routers, local, routes), routes), k.setRules(sources))
}

// listRoutes returns ours and the default routes, without holding a full table in memory.
func listRoutes() (routes []netlink.Route, err error) {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		everyTable := &netlink.Route{Table: unix.RT_TABLE_UNSPEC}
		err = errors.Join(err, netlink.RouteListFilteredIter(family, everyTable, netlink.RT_FILTER_TABLE, func(r netlink.Route) bool {
			if isOurs(r) || r.Table == unix.RT_TABLE_MAIN && toPrefix(r.Dst).Bits() <= 0 {
				routes = append(routes, r)
			}
			return true
		}))
	}
	return routes, err
}

func isOurs(r netlink.Route) bool { return r.Table == returnTable && r.Protocol == ourProtocol }

func wantedRoutes(vips, routers []netip.Addr, local []localAddress, routes []netlink.Route) []returnRoute {
	has4, has6 := slices.ContainsFunc(vips, netip.Addr.Is4), slices.ContainsFunc(vips, netip.Addr.Is6)
	var wanted []returnRoute
	for _, a := range local {
		subnet := a.Masked()
		if a.link == loopbackIndex || a.IsSingleIP() || !a.Addr().IsGlobalUnicast() || a.Addr().Is4() && !has4 || a.Addr().Is6() && !has6 ||
			slices.ContainsFunc(wanted, func(r returnRoute) bool { return r.subnet == subnet }) {
			continue
		}
		for _, gateway := range append(defaultGateways(routes, a.link), routers...) {
			if subnet.Contains(gateway) || subnet.Addr().Is6() && gateway.Is6() && gateway.IsLinkLocalUnicast() && gateway.Zone() == "" {
				wanted = append(wanted, returnRoute{subnet, gateway, a.link})
				break
			}
		}
	}
	return wanted
}

func defaultGateways(routes []netlink.Route, link int) []netip.Addr {
	var gateways []netip.Addr
	for _, r := range routes {
		if isOurs(r) {
			continue
		}
		for _, hop := range append(r.MultiPath, &netlink.NexthopInfo{LinkIndex: r.LinkIndex, Gw: r.Gw}) {
			if hop.LinkIndex == link && hop.Gw != nil {
				gateways = append(gateways, toAddr(hop.Gw))
			}
		}
	}
	return gateways
}

func (k *Keeper) setRoutes(wanted []returnRoute, routes []netlink.Route) error {
	var errs []error
	present := map[returnRoute]bool{}
	for _, r := range routes {
		found := returnRoute{toPrefix(r.Dst), toAddr(r.Gw), r.LinkIndex}
		if !isOurs(r) {
			continue
		}
		if present[found] = true; !slices.ContainsFunc(wanted, func(w returnRoute) bool { return w.subnet == found.subnet }) {
			if err := netlink.RouteDel(found.netlink()); err != nil && !errors.Is(err, unix.ESRCH) {
				errs = append(errs, fmt.Errorf("remove route %s: %w", found.subnet, err))
			}
		}
	}
	for _, r := range wanted {
		name := fmt.Sprintf("%s via %s", r.subnet, r.gateway)
		errs = append(errs, k.ensure(Route, name, present[r], func() error { return netlink.RouteReplace(r.netlink()) }))
	}
	return errors.Join(errs...)
}

func ruleFor(vip netip.Addr) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Src, rule.Table, rule.Priority, rule.Protocol = toIPNet(hostPrefix(vip)), returnTable, rulePriority, ourProtocol
	return rule
}

func (k *Keeper) setRules(vips []netip.Addr) error {
	rules, err := dump(func() ([]netlink.Rule, error) { return netlink.RuleList(netlink.FAMILY_ALL) })
	if err != nil {
		return fmt.Errorf("list rules: %w", err)
	}
	present := map[netip.Addr]bool{}
	for _, r := range rules {
		if r.Table == returnTable && r.Protocol == ourProtocol && r.Src != nil {
			present[toAddr(r.Src.IP)] = true
		}
	}
	var errs []error
	for _, vip := range vips {
		errs = append(errs, k.ensure(Rule, "from "+vip.String(), present[vip], func() error { return netlink.RuleAdd(ruleFor(vip)) }))
		delete(present, vip)
	}
	for vip := range present {
		if err := netlink.RuleDel(ruleFor(vip)); err != nil && !errors.Is(err, unix.ENOENT) {
			errs = append(errs, fmt.Errorf("remove rule from %s: %w", vip, err))
		}
	}
	return errors.Join(errs...)
}
