package config

import (
	"net/netip"
	"slices"

	"github.com/routedlb/routedlb/haproxy"
	"github.com/routedlb/routedlb/internal/yamlin"
)

// survey is what the checks of one node need to know about the whole fleet.
type survey struct {
	addresses map[netip.Addr]*Node
	neighbors map[netip.Addr]bool
	vips      map[netip.Addr]bool
	// listeners holds the fleet's frontends, on VIPs and on nodes' addresses.
	listeners map[netip.AddrPort]bool
	// ownPorts holds the ports that each node serves on its own addresses.
	ownPorts map[*Node]map[uint16]bool
	// unrouted holds the nodes without neighbours that have each VIP.
	unrouted map[netip.Addr][]*Node
	// unplaced are the nodes whose address is not known, so that no range can skip it.
	unplaced []*Node
}

func surveyFleet(fleet, chosen []*member, machine *Machine) *survey {
	s := &survey{
		addresses: map[netip.Addr]*Node{}, neighbors: map[netip.Addr]bool{}, vips: map[netip.Addr]bool{},
		listeners: map[netip.AddrPort]bool{}, ownPorts: map[*Node]map[uint16]bool{}, unrouted: map[netip.Addr][]*Node{},
	}
	for _, m := range fleet {
		s.addNode(m.node)
	}
	for _, m := range fleet {
		var addresses []netip.Addr
		if m.node.Address.IsValid() {
			addresses = append(addresses, m.node.Address)
		}
		if machine != nil && slices.Contains(chosen, m) {
			for _, p := range machine.Addresses {
				// A VIP may be local because we put it there, as a host address.
				if (!s.vips[p.Addr()] || !p.IsSingleIP()) && !s.neighbors[p.Addr()] {
					addresses = append(addresses, p.Addr())
				}
			}
		} else if addresses == nil {
			s.unplaced = append(s.unplaced, m.node)
		}
		s.place(m.node, addresses)
	}
	return s
}

func (s *survey) addNode(n *Node) {
	for _, nb := range n.Neighbors {
		s.neighbors[nb.IP] = nb.IP.IsValid()
	}
	for _, vip := range n.VIPs() {
		if s.vips[vip] = true; !n.Routed() {
			s.unrouted[vip] = append(s.unrouted[vip], n)
		}
	}
	s.ownPorts[n] = map[uint16]bool{}
	users := n.portUsers()
	for i := range n.Services {
		service := &n.Services[i]
		for _, vip := range service.VIPs {
			s.listeners[netip.AddrPortFrom(vip, service.FrontendPort)] = true
		}
		if service.onNodeAddresses(users) {
			s.ownPorts[n][service.FrontendPort] = true
		}
	}
}

func (s *survey) place(n *Node, addresses []netip.Addr) {
	for _, a := range addresses {
		if s.addresses[a] == nil {
			s.addresses[a] = n
		}
		for port := range s.ownPorts[n] {
			s.listeners[netip.AddrPortFrom(a, port)] = true
		}
	}
}

func (s *Service) onNodeAddresses(portUsers map[uint16]int) bool {
	return !s.VIPsOnly && portUsers[s.FrontendPort] == 1
}

// expansion builds one service's Backends.
type expansion struct {
	scope
	service *Service
	fleet   *survey
	names   map[string]*Host
	// listed holds the hosts that are named singly, which ranges leave to them.
	listed map[netip.AddrPort]*Host
}

func (m *member) expandBackends(s *Service, fleet *survey) {
	e := expansion{m.in(s), s, fleet, map[string]*Host{}, map[netip.AddrPort]*Host{}}
	before := len(m.Findings)
	for i := range s.Hosts {
		if h := &s.Hosts[i]; h.IP.First.IsValid() && h.IP.single() {
			e.checkListed(h)
		}
	}
	for i := range s.Hosts {
		if !e.add(&s.Hosts[i]) {
			return
		}
	}
	switch {
	case m.Failed(s) || slices.ContainsFunc(m.Findings[before:], func(f yamlin.Finding) bool { return !f.Warning }):
	case s.MinBackends == 0:
		e.warn(&s.MinBackends, "min_backends is 0, so the service counts as healthy with every backend dead; use 1 or more")
	case s.BackendNodes != nil:
	case len(s.Backends) == 0:
		e.warn(&s.Hosts, "there are no backend_hosts, so the service stays unhealthy and cannot advertise a VIP; add them when they exist")
	case s.MinBackends > len(s.Backends):
		e.warn(&s.MinBackends, "min_backends is %d and the hosts number %d, so the service can never be healthy; lower it, or add hosts",
			s.MinBackends, len(s.Backends))
	}
}

func (e *expansion) port(h *Host) uint16 {
	if h.Port != 0 {
		return h.Port
	}
	return e.service.BackendPort
}

func (e *expansion) checkListed(h *Host) {
	address := netip.AddrPortFrom(h.IP.First, e.port(h))
	switch other := e.listed[address]; {
	case address.Port() == 0:
	case e.fleet.listeners[address], address.Addr().IsLoopback() && e.fleet.ownPorts[e.m.node][address.Port()]:
		e.fail(&h.IP, "%s is one of the load balancers' own listeners, so HAProxy would proxy to itself and pass its own check; "+
			"list the real backend, or set vips_only if it runs on the node", address)
	case other != nil:
		e.warn(&h.IP, "%s is listed on line %d too, so it counts twice towards min_backends; remove one", address, e.m.line(&other.IP))
	}
	e.listed[address] = h
}

// add reports whether more hosts may follow.
func (e *expansion) add(h *Host) bool {
	s, port := e.service, e.port(h)
	if err := haproxy.ValidateName(h.Name); err != nil && h.Name != "" {
		e.fail(&h.Name, "the host name %s %v", yamlin.Quote(h.Name), err)
		return true
	}
	if port == 0 && !e.m.Failed(&s.BackendPort) && !e.m.Failed(h) {
		e.fail(&s.BackendPort, `backend_port is missing; add it, as in "backend_port: 6443", or give each host a port`)
	}
	if !h.IP.First.IsValid() {
		return true
	}
	e.warnOfUnplaced(h, port)
	for _, ip := range h.IP.addresses() {
		address := netip.AddrPortFrom(ip, port)
		if !h.IP.single() {
			if e.listed[address] != nil || e.fleet.vips[ip] || e.fleet.neighbors[ip] || e.fleet.addresses[ip] != nil {
				continue
			}
			e.listed[address] = h
		}
		name := backendName(h, ip)
		if other := e.names[name]; other != nil || haproxy.ValidateName(name) != nil {
			e.refuseName(h, other, name)
			return true
		}
		e.names[name] = h
		s.Backends = append(s.Backends, haproxy.Server{Name: name, Address: address, Options: h.Opts})
		if len(s.Backends) > maxServiceBackends {
			e.fail(&h.IP, "this passes the limit of %d backends in a service; narrow the ranges", maxServiceBackends)
			return false
		}
	}
	return true
}

func (e *expansion) refuseName(h, other *Host, name string) {
	at := scope{e.m, e.subject, h}
	if other == nil {
		at.fail(&h.Name, "with its address, the host name %s is too long; shorten it", yamlin.Quote(h.Name))
		return
	}
	at.fail(&h.Name, "the host on line %d is called %q too; give each its own name", e.m.line(other), name)
}

func backendName(h *Host, ip netip.Addr) string {
	switch {
	case h.Name == "":
		return ip.String()
	case h.IP.single():
		return h.Name
	}
	return h.Name + "-" + ip.String()
}

// warnOfUnplaced guesses that a node lies within 256 addresses of its router.
func (e *expansion) warnOfUnplaced(h *Host, port uint16) {
	inRange := func(nb Neighbor) bool {
		near := netip.PrefixFrom(nb.IP, nb.IP.BitLen()-8).Masked()
		return near.IsValid() && !lastAddress(near).Less(h.IP.First) && !h.IP.Last.Less(near.Addr())
	}
	for _, n := range e.fleet.unplaced {
		if !h.IP.single() && n.Name != "" && e.fleet.ownPorts[n][port] && slices.ContainsFunc(n.Neighbors, inRange) {
			e.warn(&h.IP, "this range may hold node %q, which would pass for a backend; give that node its address, so that the range skips it", n.Name)
		}
	}
}
