package config

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/routedlb/routedlb/haproxy"
	"github.com/routedlb/routedlb/internal/yamlin"
)

// scope words the findings about one part of a node.
type scope struct {
	m       *member
	subject string
	// whole is pointed at when the field in question is not in the file.
	whole any
}

func (s scope) note(field any, warning bool, format string, args ...any) {
	at, _ := s.m.Place(field, s.whole, s.m.node)
	s.m.Findings = append(s.m.Findings, yamlin.Finding{Place: at, Message: s.subject + fmt.Sprintf(format, args...), Warning: warning})
}

func (s scope) fail(field any, format string, args ...any) { s.note(field, false, format, args...) }
func (s scope) warn(field any, format string, args ...any) { s.note(field, true, format, args...) }

func (m *member) top() scope { return scope{m, "", m.node} }

func (m *member) in(s *Service) scope {
	return scope{m, "service " + yamlin.Quote(s.Name) + ": ", s}
}

func (m *member) line(fields ...any) int {
	at, _ := m.Place(fields...)
	return at.Line
}

func (m *member) given(field any) bool {
	_, ok := m.Place(field)
	return ok
}

// blank reports whether a key stands in the file with nothing in it.
func (m *member) blank(field any, empty bool) bool {
	return empty && m.given(field) && !m.Failed(field)
}

// check finds what no single value shows, and expands the backends.
func (m *member) check(fleet *survey, configPath string) {
	n := m.node
	if len(n.Services) == 0 && len(m.Findings) == 0 {
		if !m.given(&n.Services) {
			m.top().fail(n, `services is missing; add them, or write "services: []" for none`)
		} else if n.Services == nil {
			// Most likely a file that was cut short, and it would take every VIP away.
			m.top().fail(&n.Services, `services has no value; list them, or write "services: []" for none`)
		}
	}
	if n.Address.IsValid() && !routable(n.Address) {
		m.top().fail(&n.Address, "address: %s cannot be reached from other machines; give the node's own address", n.Address)
	} else if other := fleet.addresses[n.Address]; n.Address.IsValid() && other != n {
		m.top().fail(&n.Address, "address: node %q has %s too; give each node its own", other.Name, n.Address)
	}
	if m.blank(&n.Neighbors, n.Neighbors == nil) {
		m.top().fail(&n.Neighbors, `bgp_neighbors has no value, so no route would be announced; list the routers, or write "bgp_neighbors: []" to run without BGP`)
	} else if n.ASN != 0 && !m.given(&n.Neighbors) && !m.Failed(&n.Neighbors) {
		m.top().warn(&n.ASN, "bgp_asn is set and there are no bgp_neighbors, so no route is announced; add them, or remove bgp_asn")
	}
	m.checkNeighbors()
	m.checkRouting()
	first := map[string]*Service{}
	for i := range n.Services {
		s := &n.Services[i]
		if err := haproxy.ValidateName(s.Name); err != nil && m.given(&s.Name) && !m.Failed(&s.Name) {
			m.in(s).fail(&s.Name, "the name %v", err)
		} else if other := first[s.Name]; other != nil && err == nil {
			m.in(s).fail(&s.Name, "the service on line %d has this name too; rename one", m.line(other))
		}
		first[s.Name] = s
		m.checkVIPs(s, fleet)
		m.expandBackends(s, fleet)
		m.checkBackendNodes(s, configPath)
		m.checkSlips(s)
	}
	m.checkPorts()
	if vips := len(n.VIPs()); vips > maxVIPs {
		m.top().fail(&n.Services, "the node has %d VIPs, and the limit is %d; use fewer", vips, maxVIPs)
	}
}

// checkSlips finds what is valid YAML and seldom meant.
func (m *member) checkSlips(s *Service) {
	in := m.in(s)
	if m.blank(&s.AllowFrom, len(s.AllowFrom) == 0) {
		in.fail(&s.AllowFrom, "allow_from is empty, which could mean everyone or no one; list the networks, or remove the key")
	}
	if m.blank(&s.VIPs, s.VIPs == nil) {
		in.fail(&s.VIPs, `vips has no value; list them, or write "vips: []" for none`)
	}
	if m.blank(&s.Healthcheck, s.Healthcheck.IsZero()) {
		in.warn(&s.Healthcheck, "healthcheck has no value, so backends are only connected to; fill it in, or remove the key")
	}
	if _, own := s.BackendOpts.Value([...]string{"", "send-proxy-v2", "send-proxy"}[s.ProxyProtocol]); own {
		in.fail(&s.ProxyProtocol, "backend_opts asks for the other version of the PROXY protocol; keep one")
	}
	if inter, ok := s.BackendOpts.Value("inter"); ok && len(inter) <= 2 && strings.Trim(inter, "0123456789") == "" {
		in.warn(&s.BackendOpts, "HAProxy reads \"inter %[1]s\" as milliseconds; write %[1]ss or %[1]sms", inter)
	}
}

func routable(a netip.Addr) bool {
	return a.Zone() == "" && (a.IsGlobalUnicast() || a.Is4() && a.IsLinkLocalUnicast())
}

func (m *member) checkVIPs(s *Service, fleet *survey) {
	in, seen := m.in(s), map[netip.Addr]bool{}
	for i, vip := range s.VIPs {
		at := &s.VIPs[i]
		switch sharers := fleet.unrouted[vip]; {
		case !vip.IsValid():
		case !routable(vip):
			in.fail(at, "vips: %s cannot be routed; choose a unicast address", vip)
		case seen[vip]:
			in.fail(at, "vips: %s is listed twice; remove one", vip)
		case fleet.addresses[vip] != nil || fleet.neighbors[vip]:
			in.fail(at, "vips: %s is the address of a node or a neighbor; choose an address of its own", vip)
		case len(sharers) > 1 && !m.node.Routed():
			in.warn(at, "nodes %q and %q both hold %s and have no bgp_neighbors, so both will answer ARP for it; add neighbors, or give each its own VIP",
				sharers[0].Name, sharers[1].Name, vip)
		}
		seen[vip] = true
	}
	if s.VIPsOnly && len(s.VIPs) == 0 && !m.Failed(&s.VIPs) {
		in.fail(&s.VIPsOnly, "vips_only is set and there are no vips, so nothing could reach the service; add a VIP")
	}
}

// checkPorts gives every address and port one owner.
func (m *member) checkPorts() {
	n := m.node
	whole := map[uint16]string{} // ports that are taken on all addresses
	if n.Stats {
		whole[n.StatsPort] = "the stats page (haproxy_stats_port)"
	}
	taken := func(s *Service, field *uint16, by string) {
		m.in(s).fail(field, "port %d is taken by %s; choose another", *field, by)
	}
	for i := range n.Services {
		if s := &n.Services[i]; s.MonitorPort != 0 {
			if other, ok := whole[s.MonitorPort]; ok {
				taken(s, &s.MonitorPort, other)
			}
			whole[s.MonitorPort] = "the monitor of service " + yamlin.Quote(s.Name)
		}
	}
	users, onVIP := n.portUsers(), map[netip.AddrPort]*Service{}
	for i := range n.Services {
		s := &n.Services[i]
		if other, ok := whole[s.FrontendPort]; ok {
			taken(s, &s.FrontendPort, other)
		}
		if s.FrontendPort == 0 {
			continue
		}
		if users[s.FrontendPort] > 1 && len(s.VIPs) == 0 && !m.Failed(&s.VIPs) {
			m.in(s).fail(&s.FrontendPort, "another service uses port %d too, and this one has no VIP to tell it apart; give it one, or another port", s.FrontendPort)
		}
		for _, vip := range s.VIPs {
			listener := netip.AddrPortFrom(vip, s.FrontendPort)
			if other := onVIP[listener]; other != nil && other != s && vip.IsValid() {
				m.in(s).fail(&s.FrontendPort, "service %q listens on %s too; change the port or the VIP of one", other.Name, listener)
			}
			onVIP[listener] = s
		}
	}
}

func (n *Node) portUsers() map[uint16]int {
	users := map[uint16]int{}
	for i := range n.Services {
		users[n.Services[i].FrontendPort]++
	}
	return users
}
