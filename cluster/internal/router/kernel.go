package router

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// Protocol marks the routes of every cluster's router.
const Protocol = 180

// Each VIP has an unreachable one behind its real one.
const (
	routedMetric      = 20
	unreachableMetric = 4000
)

func routeTo(vip netip.Addr, metric int) *netlink.Route {
	return &netlink.Route{Dst: netlink.NewIPNet(vip.AsSlice()), Protocol: Protocol, Priority: metric}
}

func unreachable(vip netip.Addr) *netlink.Route {
	route := routeTo(vip, unreachableMetric)
	route.Type = unix.RTN_UNREACHABLE
	return route
}

// Routes returns the load balancers that the kernel sends each of the cluster's VIPs to.
func Routes(c *spec.Cluster) (map[netip.Addr][]netip.Addr, error) {
	all, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Protocol: Protocol}, netlink.RT_FILTER_PROTOCOL)
	routes := map[netip.Addr][]netip.Addr{}
	for _, route := range all {
		vip, _ := netip.AddrFromSlice(route.Dst.IP.To4())
		for _, hop := range append(route.MultiPath, &netlink.NexthopInfo{Gw: route.Gw}) {
			if via, ok := netip.AddrFromSlice(hop.Gw.To4()); ok && slices.Contains(c.VIPs(), vip) {
				routes[vip] = append(routes[vip], via)
			}
		}
		slices.SortFunc(routes[vip], netip.Addr.Compare)
	}
	return routes, err
}

func writeRoute(vip netip.Addr, hops []netip.Addr) error {
	route := routeTo(vip, routedMetric)
	if len(hops) == 0 {
		return removeRoute(route)
	}
	for _, hop := range hops {
		route.MultiPath = append(route.MultiPath, &netlink.NexthopInfo{Gw: hop.AsSlice()})
	}
	if err := netlink.RouteReplace(route); err != nil {
		return fmt.Errorf("route %s via %v: %w", vip, hops, err)
	}
	return nil
}

func removeRoute(route *netlink.Route) error {
	if err := netlink.RouteDel(route); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("remove the route to %s: %w; run as root", route.Dst, err)
	}
	return nil
}

func table(s *state.State) string { return "lbcluster-" + s.Volume("router") }

func nft(ctx context.Context, script string) error {
	cmd := exec.CommandContext(ctx, "nft", "-f", "-")
	cmd.Stdin = strings.NewReader(script)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("nft: %w: %s; install nftables, and run as root", err, strings.TrimSpace(string(out)))
	}
	return nil
}

func list[T fmt.Stringer](items []T) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = item.String()
	}
	return strings.Join(words, ", ")
}

func rules(s *state.State) string {
	c := s.Cluster
	var (
		bridges []string
		own     []netip.Prefix
	)
	for _, d := range c.HostRouted() {
		bridges, own = append(bridges, `"`+d.Bridge+`"`), append(own, d.CIDR)
	}
	// A site's domains come in by other links, and are known only by their addresses.
	unlessSite := ""
	if site := slices.DeleteFunc(c.Subnets(), func(p netip.Prefix) bool { return slices.Contains(own, p) }); len(site) > 0 {
		unlessSite = "ip saddr != { " + list(site) + " }"
	}
	return fmt.Sprintf(`table ip %[1]s {
	chain machine_config {
		type filter hook forward priority filter - 10;
		iifname != { %[2]s } %[3]s ip daddr { %[4]s } tcp dport { 22623, 22624 } drop
	}
	chain way_out {
		type nat hook postrouting priority srcnat;
		ip saddr { %[5]s } ip daddr != { %[4]s, 224.0.0.0/3 } oifname != "lo" masquerade
	}
	# A redirect would pin a node to the load balancer in its own domain.
	chain no_redirects {
		type filter hook output priority filter;
		oifname { %[2]s } icmp type redirect drop
	}
}
`, table(s), strings.Join(bridges, ", "), unlessSite, list(c.Subnets())+", "+list(c.VIPs()), list(own))
}

// guard puts in place all that does not depend on the load balancers.
func guard(ctx context.Context, s *state.State) (err error) {
	if nft(ctx, "list chain ip "+table(s)+" machine_config") != nil {
		err = nft(ctx, fmt.Sprintf("table ip %[1]s\ndelete table ip %[1]s\n", table(s))+rules(s))
	}
	// With a site's domains too, the VIPs are still reached through ours or not at all.
	for _, vip := range s.Cluster.VIPs() {
		if failure := netlink.RouteAdd(unreachable(vip)); failure != nil && !errors.Is(failure, unix.EEXIST) {
			err = errors.Join(err, fmt.Errorf("route %s: %w; run as root", vip, failure))
		}
	}
	for _, d := range s.Cluster.HostRouted() {
		// Loose, which outranks a strict "all": an LB that has withdrawn a VIP still answers from it.
		if failure := os.WriteFile("/proc/sys/net/ipv4/conf/"+d.Bridge+"/rp_filter", []byte("2"), 0o644); !errors.Is(failure, os.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// unguard removes all that a router of this cluster has put in the kernel.
func unguard(ctx context.Context, s *state.State) error {
	err := nft(ctx, fmt.Sprintf("table ip %[1]s\ndelete table ip %[1]s\n", table(s)))
	for _, vip := range s.Cluster.VIPs() {
		err = errors.Join(err, writeRoute(vip, nil), removeRoute(unreachable(vip)))
	}
	distrustBridges(ctx, s.Cluster)
	return err
}
