package render

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// Timers says how patient load balancers are with their router and their backends.
type Timers struct {
	BFD                  config.BFD
	Hold, Stall, Restart time.Duration
	Backend              config.Timeouts
	// Checks holds the server options that pace them.
	Checks string
}

// TimersFor gives emulated machines longer: they stand still for seconds at a time, and frequent TLS checks would use them up.
func TimersFor(c *spec.Cluster) Timers {
	if c.DomainType == spec.Emulated {
		return Timers{
			BFD: config.BFD{Enabled: true, Interval: time.Second, Multiplier: 5}, Hold: time.Minute, Stall: 30 * time.Second, Restart: 30 * time.Second,
			Backend: config.Timeouts{Connect: 7 * time.Second, Check: 7 * time.Second}, Checks: "inter 7s fall 2 rise 1",
		}
	}
	return Timers{
		BFD: config.BFD{Enabled: true, Interval: 300 * time.Millisecond, Multiplier: 3}, Hold: 9 * time.Second, Stall: time.Second, Restart: 5 * time.Second,
		Backend: config.Timeouts{Connect: 2 * time.Second, Check: 3 * time.Second}, Checks: "inter 2s fall 2 rise 2",
	}
}

// LBFile is the one file of all load balancers. The bootstrap node is in it until the state says that it is done.
func LBFile(s *state.State) ([]byte, error) {
	c, timers := s.Cluster, TimersFor(s.Cluster)
	services, err := openShiftServices(s)
	fleet := map[string]*config.Node{}
	for _, n := range c.Inventory() {
		if n.Role != spec.RoleLoadBalancer {
			continue
		}
		d := c.DomainOf(n)
		neighbor := config.Neighbor{
			IP: d.Gateway(), Password: config.Secret(s.Passwords[d.Name]), RemoteAS: config.RemoteAS{Number: spec.HostRouterAS},
			HoldTime: timers.Hold, GracefulRestart: timers.Restart, BFD: timers.BFD,
		}
		if d.Router != nil {
			neighbor.RemoteAS.Number = d.Router.ASN
		}
		if d.Router != nil && d.Router.PasswordFile != "" && neighbor.Password != "" {
			text, failure := os.ReadFile(d.Router.PasswordFile)
			neighbor.Password, err = config.Secret(strings.TrimRight(string(text), "\r\n")), cmp.Or(err, failure)
		}
		fleet[n.Name] = &config.Node{
			Address: n.IP, ASN: c.LoadBalancer.ASN, Neighbors: []config.Neighbor{neighbor},
			Stats: true, StallTimeout: timers.Stall, WithdrawGrace: time.Second, Services: services,
		}
	}
	text, failure := marshal(map[string]map[string]*config.Node{"configs": fleet})
	return slices.Concat([]byte("# Written by lbcluster, which undoes any change.\n"), text), errors.Join(err, failure)
}

// backends leaves out those on their way out, unless that is all: a service needs one.
func backends(s *state.State, serves func(spec.Node) bool) []config.Host {
	var all, staying []config.Host
	for _, n := range s.Nodes() {
		if !serves(n) {
			continue
		}
		host := config.Host{Name: n.Name, IP: config.AddressRange{First: n.IP, Last: n.IP}}
		if all = append(all, host); s.Machines[n.Name].Step != state.Unlisting && s.Machines[n.Name].Step != state.Removing {
			staying = append(staying, host)
		}
	}
	if staying == nil {
		return all
	}
	return staying
}

func openShiftServices(s *state.State) (services []config.Service, err error) {
	c := s.Cluster
	control := backends(s, func(n spec.Node) bool {
		return n.Role == spec.RoleMaster || n.Role == spec.RoleBootstrap && !s.Bootstrapped
	})
	ingress := backends(s, func(n spec.Node) bool { return n.Joins() && (n.Role != spec.RoleMaster || s.Compact) })
	add := func(name string, port uint16, vips []netip.Addr, hosts []config.Host, path, options, balance string) {
		service := config.Service{
			Name: name, VIPs: vips, MinBackends: 1, FrontendPort: port, BackendPort: port, Hosts: hosts, VIPsOnly: true,
			Timeouts: TimersFor(c).Backend,
		}
		err = errors.Join(err, service.Healthcheck.UnmarshalText(fmt.Appendf(nil, "httpchk GET %s HTTP/1.0", path)),
			service.BackendOpts.UnmarshalText([]byte("check "+options+" "+TimersFor(c).Checks)), service.Balance.UnmarshalText([]byte(balance)))
		services = append(services, service)
	}
	add("api", 6443, slices.Compact([]netip.Addr{c.APIVIP, c.APIIntVIP}), control, "/readyz", "check-ssl verify none", "roundrobin")
	add("machine-config", 22623, []netip.Addr{c.APIIntVIP}, control, "/healthz", "check-ssl verify none", "roundrobin")
	add("ingress-http", 80, []netip.Addr{c.IngressVIP}, ingress, "/healthz/ready", "port 1936", "source")
	add("ingress-https", 443, []netip.Addr{c.IngressVIP}, ingress, "/healthz/ready", "port 1936", "source")
	services[0].Required, services[1].AllowFrom = true, c.Subnets()
	return services, err
}

// marshal leaves out the empty addresses that the encoder cannot.
func marshal[T any](value T) ([]byte, error) {
	var root yaml.Node
	if err := root.Encode(value); err != nil {
		return nil, err
	}
	dropEmpty(&root)
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := encoder.Encode(&root)
	return []byte(out.String()), err
}

func dropEmpty(n *yaml.Node) {
	for i := len(n.Content) - 1; i >= 0; i-- {
		if value := n.Content[i]; n.Kind == yaml.MappingNode && i%2 == 1 && value.Kind == yaml.ScalarNode && value.Value == "" {
			n.Content, i = slices.Delete(n.Content, i-1, i+1), i-1
		} else {
			dropEmpty(value)
		}
	}
}
