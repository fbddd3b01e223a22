package cluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/routedlb/routedlb/cluster/internal/render"
	"github.com/routedlb/routedlb/cluster/internal/router"
	"github.com/routedlb/routedlb/cluster/internal/virt"
	"github.com/routedlb/routedlb/cluster/spec"
)

// claim is addresses that this machine is to route for the cluster.
type claim struct {
	what   string
	prefix netip.Prefix
}

func claims(c *spec.Cluster) (all []claim) {
	for _, d := range c.HostRouted() {
		all = append(all, claim{fmt.Sprintf("the subnet %s of %s", d.CIDR, d.Name), d.CIDR})
	}
	for _, vip := range c.VIPs() {
		if len(all) > 0 {
			all = append(all, claim{"the VIP " + vip.String(), netip.PrefixFrom(vip, vip.BitLen())})
		}
	}
	return all
}

type clashFinder struct {
	*site
	found []string
	// bridges holds those of libvirt's running networks, which are judged as networks.
	bridges map[string]bool
}

func (f *clashFinder) add(format string, args ...any) {
	f.found = append(f.found, fmt.Sprintf(format, args...))
}

// clashes returns all that others have and the cluster needs, each with its mend.
func (at *site) clashes() ([]string, error) {
	f := &clashFinder{at, []string{}, map[string]bool{}}
	for _, uri := range uris(at.Cluster) {
		f.inNames(uri, at.surveys[uri])
		f.inRenamed(uri)
		f.inMACs(uri, at.surveys[uri])
		f.inNetworks(uri, at.surveys[uri])
	}
	f.inPorts()
	err := f.inKernel()
	slices.Sort(f.found)
	return slices.Compact(f.found), err
}

func (f *clashFinder) inNames(uri string, survey *virt.Survey) {
	taken := func(kind Kind, name, mark string, among map[string]virt.Thing) {
		if other, exists := among[name]; exists && other.UUID != mark {
			f.add("%s has another %s named %s; change cluster_name, or if it is this cluster's, name its folder with --dir", uri, kind, name)
		}
	}
	if pool := render.Pool(f.State); f.usesOwnPool(uri) {
		taken(KindPool, pool.Name, pool.UUID, survey.Pools)
	}
	for _, d := range f.Cluster.Domains {
		if d.URI == uri && d.Router == nil {
			taken(KindNetwork, f.Resource(d.Name), f.NetworkMark(d.Name), survey.Networks)
		}
		if d.URI == uri && d.Router != nil && f.hosts[uri].LacksLink(d.Bridge) {
			f.add("%s has no bridge %s for %s; make it, or correct bridge", uri, d.Bridge, d.Name)
		}
		if d.URI == uri && d.Pool != "" && !survey.Pools[d.Pool].Active {
			f.add("%s has no running pool named %s; start it, or leave pool out", uri, d.Pool)
		}
	}
	for _, n := range f.Cluster.Inventory() {
		if f.Cluster.DomainOf(n).URI == uri {
			taken(KindMachine, f.Resource(n.Name), f.MachineMark(n.Name), survey.Domains)
		}
	}
}

// inRenamed lets a host change its URI, and does not let machines move to another.
func (f *clashFinder) inRenamed(uri string) {
	if !slices.Contains(f.Renamed, uri) {
		return
	}
	for _, n := range nodesWhere(f.Cluster, isBalancer) {
		if _, exists := f.machine(n); f.Cluster.DomainOf(n).URI == uri && !exists {
			f.add("%s does not have %s, so it is not the host that %s was built on; put libvirt_uri back, or run `lbcluster destroy` first", uri, n.Name, n.Domain)
		}
	}
}

// inPorts finds a routing daemon that listens on all addresses.
func (f *clashFinder) inPorts() {
	if len(f.Cluster.HostRouted()) == 0 {
		return
	}
	// An address that nothing else uses, not even another plan.
	spare := net.IPv4(127, 179, byte(rand.Uint()), byte(rand.Uint()))
	bgp, bgpFailure := net.ListenTCP("tcp4", &net.TCPAddr{IP: spare, Port: 179})
	bfd, bfdFailure := net.ListenUDP("udp4", &net.UDPAddr{IP: spare, Port: 3784})
	if bgpFailure == nil {
		bgp.Close()
	}
	if bfdFailure == nil {
		bfd.Close()
	}
	for port, err := range map[string]error{"179/tcp": bgpFailure, "3784/udp": bfdFailure} {
		if errors.Is(err, unix.EADDRINUSE) {
			f.add("another program has port %s on all addresses, and the router needs it on the bridges; stop that (`ss -ltunp` names it), or bind it to its own", port)
		}
	}
}

func (f *clashFinder) inMACs(uri string, survey *virt.Survey) {
	owners := map[string]string{}
	for _, n := range f.Cluster.Inventory() {
		owners[n.MAC] = n.Name
	}
	for _, other := range survey.Domains {
		for _, mac := range other.MACs {
			if name, ours := owners[mac]; ours && other.UUID != f.MachineMark(name) && other.Name != f.Resource(name) {
				f.add("the MAC %s of %s is that of %s on %s; change cluster_id", mac, name, other.Name, uri)
			}
		}
	}
}

func (f *clashFinder) inNetworks(uri string, survey *virt.Survey) {
	own := f.Cluster.HostRouted()
	if !slices.ContainsFunc(own, func(d spec.Domain) bool { return d.URI == uri }) {
		return
	}
	for _, other := range survey.Networks {
		f.bridges[other.Bridge] = f.bridges[other.Bridge] || other.Active
		if slices.ContainsFunc(own, func(d spec.Domain) bool { return other.Name == f.Resource(d.Name) }) {
			continue
		}
		for _, d := range own {
			if other.Bridge == d.Bridge {
				f.add("the bridge %s of %s is that of the network %s; set another bridge or cluster_id", d.Bridge, d.Name, other.Name)
			}
		}
		for _, ours := range claims(f.Cluster) {
			if at := slices.IndexFunc(other.Subnets, ours.prefix.Overlaps); at >= 0 {
				f.add("%s overlaps the network %s (%s); choose other addresses", ours.what, other.Name, other.Subnets[at])
			}
		}
	}
}

func (f *clashFinder) inKernel() error {
	links, err := net.Interfaces()
	if err != nil {
		return err
	}
	names := map[int]string{}
	for _, link := range links {
		names[link.Index] = link.Name
	}
	for _, d := range f.Cluster.HostRouted() {
		// Also one that libvirt is still bringing up, for a run that was killed.
		if f.surveys[d.URI].Networks[f.Resource(d.Name)].UUID == f.NetworkMark(d.Name) {
			f.bridges[d.Bridge] = true
		}
		if !f.bridges[d.Bridge] && slices.ContainsFunc(links, func(link net.Interface) bool { return link.Name == d.Bridge }) {
			f.add("the bridge %s of %s is a link of this machine already; set another bridge", d.Bridge, d.Name)
		}
	}
	routes, err := netlink.RouteList(nil, netlink.FAMILY_V4)
	for _, route := range routes {
		prefix, _ := netip.ParsePrefix(route.Dst.String())
		for _, ours := range claims(f.Cluster) {
			switch {
			case !prefix.Overlaps(ours.prefix):
			case route.Protocol == router.Protocol && !f.Routed:
				f.add("%s is routed for another cluster; choose other addresses", ours.what)
			case route.Protocol == router.Protocol, f.bridges[names[route.LinkIndex]]:
			// A wider route through a gateway, such as the default, only loses what we take.
			case prefix.Bits() >= ours.prefix.Bits() || route.Gw == nil && route.MultiPath == nil && route.Protocol == unix.RTPROT_KERNEL:
				f.add("%s overlaps this machine's route to %s; choose other addresses", ours.what, prefix)
			}
		}
	}
	return err
}
