package agent

import (
	"hash/fnv"
	"net/netip"
	"reflect"
	"slices"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/bgp"
	"github.com/routedlb/routedlb/haproxy"
)

// plan is one node's configuration, in the forms that the loop needs. Nobody changes it.
type plan struct {
	file  *config.File
	node  *config.Node
	proxy *haproxy.Config
	// bgp lacks only the routes.
	bgp  bgp.Config
	vips []netip.Addr
	// served holds, for each of vips, the indexes of its services.
	served  [][]int
	index   map[netip.Addr]int
	routers []netip.Addr
}

func newPlan(file *config.File, machine *config.Machine) *plan {
	n := file.Nodes[0]
	p := &plan{file: file, node: n, proxy: n.HAProxy(), vips: n.VIPs(), index: map[netip.Addr]int{}}
	p.served = make([][]int, len(p.vips))
	for i, vip := range p.vips {
		p.index[vip] = i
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
		p.routers = append(p.routers, nb.IP)
		p.bgp.Neighbors = append(p.bgp.Neighbors, bgp.Neighbor{
			Address: nb.IP, Password: string(nb.Password), RemoteAS: uint32(remote),
			HoldTime: nb.HoldTime, NextHopIPv6: nb.NextHopIPv6,
		})
	}
	p.bgp.ASN, p.bgp.RouterID = uint32(n.ASN), p.routerID(machine)
	return p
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

func (p *plan) sameAs(other *plan) bool { return reflect.DeepEqual(p.node, other.node) }
