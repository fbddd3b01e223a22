package agent

import (
	"hash/fnv"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/bgp"
	"github.com/routedlb/routedlb/bgp/bfd"
	"github.com/routedlb/routedlb/haproxy"
	"github.com/routedlb/routedlb/health"
)

// plan is one node's configuration, in the forms that the loop needs. Nobody changes it.
type plan struct {
	file *config.File
	// listed is as the file has it. node adds the backends from Kubernetes.
	listed, node *config.Node
	proxy        *haproxy.Config
	// bgp lacks only the routes.
	bgp  bgp.Config
	vips []netip.Addr
	// served holds, for each of vips, the indexes of its services.
	served [][]int
	// attributes and bandwidth, in bits a second for each backend, are for each of vips.
	attributes []*bgp.Attributes
	bandwidth  []float64
	damping    health.Damping
	index      map[netip.Addr]int
	routers    []netip.Addr
}

func newPlan(file *config.File, machine *config.Machine) *plan {
	n := file.Nodes[0]
	p := &plan{file: file, listed: n, node: n, proxy: n.HAProxy(), vips: n.VIPs(), index: map[netip.Addr]int{}}
	p.served = make([][]int, len(p.vips))
	for i, vip := range p.vips {
		p.index[vip] = i
		a := n.Attributes(vip)
		p.attributes, p.bandwidth = append(p.attributes, routeAttributes(a)), append(p.bandwidth, 1e6*float64(valueOf(a.LinkBandwidth)))
	}
	if d := n.FlapDamping; d.Enabled {
		p.damping = health.Damping{Initial: d.Initial, Max: d.Max, Forget: d.Forget}
	}
	for i := range n.Services {
		for _, vip := range n.Services[i].VIPs {
			p.served[p.index[vip]] = append(p.served[p.index[vip]], i)
		}
	}
	for _, nb := range n.Neighbors {
		remote := nb.RemoteAS.Number
		if nb.RemoteAS.Internal {
			remote = n.ASN
		}
		neighbor := bgp.Neighbor{
			Address: nb.IP, Interface: nb.Interface, Source: nb.Source, Password: string(nb.Password), RemoteAS: uint32(remote),
			HoldTime: nb.HoldTime, Keepalive: nb.Keepalive, GracefulRestart: nb.GracefulRestart,
			Hops: nb.Multihop, TTLSecurity: nb.TTLSecurity, NextHopIPv6: nb.NextHopIPv6,
		}
		if nb.BFD.Enabled {
			neighbor.BFD = bfd.Timers{Interval: nb.BFD.Interval, Multiplier: nb.BFD.Multiplier}
		}
		p.routers, p.bgp.Neighbors = append(p.routers, nb.IP), append(p.bgp.Neighbors, neighbor)
	}
	p.bgp.ASN, p.bgp.RouterID = uint32(n.ASN), p.routerID(machine)
	return p
}

func valueOf[T any](optional *T) (value T) {
	if optional != nil {
		value = *optional
	}
	return value
}

func routeAttributes(a config.RouteAttributes) *bgp.Attributes {
	attributes := &bgp.Attributes{MED: a.MED, LocalPreference: a.LocalPreference, Prepend: valueOf(a.Prepend)}
	for _, c := range a.Communities {
		attributes.Communities = append(attributes.Communities, uint32(c))
	}
	for _, c := range a.LargeCommunities {
		attributes.LargeCommunities = append(attributes.LargeCommunities, c)
	}
	return attributes
}

// routerID is the node's address, else its IPv4 address nearest a router, else
// made from its name and addresses. None of these changes over a restart.
func (p *plan) routerID(machine *config.Machine) netip.Addr {
	if p.node.Address.Is4() {
		return p.node.Address
	}
	var id netip.Addr
	digest := fnv.New32a()
	digest.Write([]byte(machine.Hostname + " " + p.node.Name))
	for _, a := range machine.Addresses {
		switch near := slices.ContainsFunc(p.routers, a.Contains); {
		case p.has(a.Addr()):
		case near && a.Addr().Is4():
			return a.Addr()
		case near && !id.IsValid():
			digest.Write(a.Masked().Addr().AsSlice())
		case a.Addr().Is4() && !a.IsSingleIP() && !id.IsValid():
			id = a.Addr()
		}
	}
	if sum := digest.Sum(nil); !id.IsValid() {
		id = netip.AddrFrom4([4]byte{10, sum[1], sum[2], sum[3]})
	}
	return id
}

func (p *plan) has(vip netip.Addr) bool {
	_, ok := p.index[vip]
	return ok
}

func (p *plan) hasService(name string) bool {
	return slices.ContainsFunc(p.node.Services, func(s config.Service) bool { return s.Name == name })
}

// withPorts returns ports and the plan's frontend ports, in a new map.
func (p *plan) withPorts(ports map[uint16]bool) map[uint16]bool {
	all := maps.Collect(maps.All(ports))
	for i := range p.node.Services {
		all[p.node.Services[i].FrontendPort] = true
	}
	return all
}

func (p *plan) sameAs(other *plan) bool { return reflect.DeepEqual(p.listed, other.listed) }
