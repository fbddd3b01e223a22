package config

import (
	"cmp"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/routedlb/routedlb/haproxy"
	"github.com/routedlb/routedlb/internal/yamlin"
)

// What OpenShift asks of its load balancer.
const (
	apiPort           = 6443
	machineConfigPort = 22623
	// An API server stops serving this long after it fails /readyz.
	slowestDetection = 30 * time.Second
	// The API server lets a watch run, and so be silent, for up to this long.
	longestWatch = time.Hour
)

// lint returns advice for a node that is valid. Services are known by their ports.
func (m *member) lint(fleet []*member) []yamlin.Finding {
	m.Findings = nil
	for i := range m.node.Services {
		switch s := &m.node.Services[i]; s.FrontendPort {
		case apiPort:
			m.lintAPI(s)
		case machineConfigPort:
			if len(s.AllowFrom) == 0 || slices.ContainsFunc(s.AllowFrom, func(p netip.Prefix) bool { return p.Bits() == 0 }) {
				m.in(s).warn(firstGiven(m, &s.AllowFrom, &s.FrontendPort),
					"port 22623 hands out node credentials, and is open to everyone; list the nodes' networks under allow_from")
			}
		}
	}
	// A node that has mistakes of its own is no yardstick.
	if first := fleet[0]; first != m && !first.Failed(first.node) {
		m.lintAgainst(first.node)
	}
	return m.Findings
}

func firstGiven(m *member, field, otherwise any) any {
	if m.given(field) {
		return field
	}
	return otherwise
}

func (m *member) lintAPI(s *Service) {
	in := m.in(s)
	if s.Healthcheck.Path() != "/readyz" {
		in.warn(&s.Healthcheck, `only /readyz tells that an API server is shutting down; write "healthcheck: httpchk GET /readyz HTTP/1.0"`)
	}
	var (
		slowest time.Duration
		plain   bool
	)
	backends := s.Backends
	if s.BackendNodes != nil {
		backends = append(slices.Clip(backends), haproxy.Server{Address: netip.AddrPortFrom(netip.Addr{}, s.BackendPort)})
	}
	for _, b := range backends {
		options := s.BackendOpts.With(b.Options)
		_, checkTLS := options.Value("check-ssl")
		_, otherPort := options.Value("port")
		slowest, plain = max(slowest, options.DetectionTime()), plain || !checkTLS && !otherPort && b.Address.Port() == apiPort
	}
	if plain && s.Healthcheck.Path() != "" {
		in.warn(&s.BackendOpts, `the API speaks only TLS, so a plain probe never passes; add "check-ssl verify none" to backend_opts`)
	}
	if slowest > slowestDetection {
		in.warn(&s.BackendOpts, "a failing API server is noticed after up to %s, and OpenShift allows %s; lower inter or fall", slowest, slowestDetection)
	}
	if s.Balance.Sticky() {
		in.warn(&s.Balance, "balance %s keeps each client on one API server, which overloads it; use roundrobin or leastconn", s.Balance)
	}
	if idle := s.Timeouts.Idle; idle != 0 && idle < longestWatch {
		in.warn(&s.Timeouts.Idle, "an idle timeout of %s cuts watches, `oc logs -f` and `oc exec`; use 1h or more", idle)
	}
	if s.BackendNodes != nil && len(s.Hosts) == 0 {
		in.warn(&s.BackendNodes, "the API's backends come only from the API, so a new load balancer may never find them; list the masters under backend_hosts too")
	}
	if s.Required || m.node.StrictVIPs {
		return
	}
	for i := range m.node.Services {
		other := &m.node.Services[i]
		if at := slices.IndexFunc(s.VIPs, func(v netip.Addr) bool { return slices.Contains(other.VIPs, v) }); other != s && at >= 0 {
			in.warn(&s.Required, "service %q would keep %s advertised while the API is dead; add \"required: true\"", other.Name, s.VIPs[at])
			return
		}
	}
}

// lintAgainst finds where two nodes would treat one connection differently. A
// router may send it to either.
func (m *member) lintAgainst(first *Node) {
	theirVIPs, theirs := map[netip.Addr]bool{}, map[netip.AddrPort]*Service{}
	for i := range first.Services {
		for _, vip := range first.Services[i].VIPs {
			theirVIPs[vip], theirs[netip.AddrPortFrom(vip, first.Services[i].FrontendPort)] = true, &first.Services[i]
		}
	}
	for i := range m.node.Services {
		s := &m.node.Services[i]
		for _, vip := range s.VIPs {
			listener := netip.AddrPortFrom(vip, s.FrontendPort)
			other := theirs[listener]
			if delete(theirs, listener); other == nil && theirVIPs[vip] {
				m.in(s).warn(&s.FrontendPort, "node %q also holds %s, and does not serve port %d there; add the service to both", first.Name, vip, s.FrontendPort)
			} else if other != nil {
				if key, field := s.firstDifference(other); key != "" {
					m.in(s).warn(field, "%s differs between nodes %q and %q; share the service with an anchor", key, first.Name, m.node.Name)
				}
			}
		}
	}
	ours := m.node.VIPs()
	for _, listener := range slices.SortedFunc(maps.Keys(theirs), netip.AddrPort.Compare) {
		if slices.Contains(ours, listener.Addr()) {
			m.top().warn(&m.node.Services, "node %q serves %s, and node %q holds that VIP without it; add the service to both", first.Name, listener, m.node.Name)
		}
	}
	if first.StrictVIPs != m.node.StrictVIPs && slices.ContainsFunc(ours, func(v netip.Addr) bool { return theirVIPs[v] }) {
		m.top().warn(&m.node.StrictVIPs, "strict_vips differs between nodes %q and %q; set it on both", first.Name, m.node.Name)
	}
}

func (s *Service) firstDifference(other *Service) (key string, field any) {
	for _, c := range []struct {
		key   string
		field any
		same  bool
	}{
		{"backend_hosts", &s.Hosts, maps.Equal(s.targets(), other.targets())},
		{"backend_nodes", &s.BackendNodes, reflect.DeepEqual(s.BackendNodes, other.BackendNodes)},
		{"healthcheck", &s.Healthcheck, s.Healthcheck.String() == other.Healthcheck.String()},
		{"backend_opts", &s.BackendOpts, s.BackendOpts.String() == other.BackendOpts.String()},
		{"min_backends", &s.MinBackends, s.MinBackends == other.MinBackends},
		{"required", &s.Required, s.Required == other.Required},
		{"balance", &s.Balance, s.Balance.String() == other.Balance.String()},
		{"allow_from", &s.AllowFrom, slices.Equal(s.AllowFrom, other.AllowFrom)},
		{"proxy_protocol", &s.ProxyProtocol, s.ProxyProtocol == other.ProxyProtocol},
		{"timeouts", &s.Timeouts, s.Timeouts == other.Timeouts},
	} {
		if !c.same {
			return c.key, c.field
		}
	}
	return "", nil
}

type target struct {
	addresses AddressRange
	port      uint16
}

// targets leaves out names and order, which do not matter to a connection.
func (s *Service) targets() map[target]bool {
	set := map[target]bool{}
	for _, h := range s.Hosts {
		set[target{h.IP, cmp.Or(h.Port, s.BackendPort)}] = true
	}
	return set
}
