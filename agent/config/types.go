// Package config reads the LB file: a superset of the variables of the
// routed_lb Ansible role. A file that loads is complete and consistent, with
// its defaults filled in and its ranges expanded.
package config

import (
	"net/netip"
	"time"

	"github.com/routedlb/routedlb/haproxy"
)

// Node is the configuration of one load balancer. It can be written as YAML;
// its addresses lack omitempty because the encoder takes every address for empty.
type Node struct {
	// Name is the node's key under "configs". A single-node file has none.
	Name string `yaml:"-"`
	// Address is the BGP router ID, and how the fleet reaches this node.
	Address    netip.Addr `yaml:"address"`
	ASN        ASN        `yaml:"bgp_asn,omitempty"`
	Neighbors  []Neighbor `yaml:"bgp_neighbors,omitempty" item:"neighbor" most:"64"`
	StrictVIPs bool       `yaml:"strict_vips,omitempty"`
	Stats      bool       `yaml:"haproxy_stats"`
	StatsPort  uint16     `yaml:"haproxy_stats_port,omitempty" min:"1"`
	// StallTimeout is how long HAProxy may be silent before it counts as dead.
	StallTimeout time.Duration `yaml:"haproxy_stall_timeout,omitempty" min:"50ms" max:"1m"`
	// WithdrawGrace is how long routers get to act on a withdrawal before the VIP stops answering.
	WithdrawGrace time.Duration `yaml:"withdraw_grace" min:"0s" max:"1m"`
	Services      []Service     `yaml:"services" item:"service" most:"5000"`
}

// Neighbor is a BGP router.
type Neighbor struct {
	IP netip.Addr `yaml:"ip" need:"192.168.11.1" short:""`
	// Password is the TCP MD5 key. Loading fills it from PasswordFile, if that is given.
	Password     Secret        `yaml:"password,omitempty" secret:""`
	PasswordFile string        `yaml:"password_file,omitempty"`
	RemoteAS     RemoteAS      `yaml:"remote_as,omitempty"`
	HoldTime     time.Duration `yaml:"hold_time,omitempty" min:"3s" max:"1h"`
	// NextHopIPv6 overrides the next hop of IPv6 VIPs.
	NextHopIPv6 netip.Addr `yaml:"next_hop_ipv6"`
}

// Service is one TCP port and its backends.
type Service struct {
	Name        string       `yaml:"name" need:"api"`
	VIPs        []netip.Addr `yaml:"vips,omitempty" most:"4096"`
	MinBackends int          `yaml:"min_backends"`
	// Required withdraws the service's VIPs when it fails, whatever else they serve.
	Required     bool                  `yaml:"required,omitempty"`
	Healthcheck  haproxy.Probe         `yaml:"healthcheck,omitempty"`
	Balance      haproxy.Balance       `yaml:"balance,omitempty"`
	FrontendPort uint16                `yaml:"frontend_port" need:"6443" min:"1"`
	MonitorPort  uint16                `yaml:"haproxy_monitor_port,omitempty" min:"1"`
	BackendOpts  haproxy.ServerOptions `yaml:"backend_opts,omitempty"`
	BackendPort  uint16                `yaml:"backend_port,omitempty" min:"1"`
	Hosts        []Host                `yaml:"backend_hosts" item:"host" most:"10000"`
	AllowFrom    []netip.Prefix        `yaml:"allow_from,omitempty" most:"10000"`
	// VIPsOnly keeps the service off the node's own addresses.
	VIPsOnly bool `yaml:"vips_only,omitempty"`

	// Backends is Hosts with ranges expanded, and names and ports filled in.
	Backends []haproxy.Server `yaml:"-"`
}

// Host is one backend, or a range of them.
type Host struct {
	Name string                `yaml:"name,omitempty"`
	IP   AddressRange          `yaml:"ip" need:"192.168.11.10" short:""`
	Port uint16                `yaml:"port,omitempty" min:"1"`
	Opts haproxy.ServerOptions `yaml:"opts,omitempty"`
}

func setDefaults(pointer any) {
	switch v := pointer.(type) {
	case *Node:
		v.Stats, v.StatsPort, v.StallTimeout, v.WithdrawGrace = true, 8404, time.Second, time.Second
	case *Neighbor:
		v.HoldTime = 9 * time.Second
	case *Service:
		v.MinBackends = 1
	}
}

// Routed reports whether VIPs are announced over BGP. If not, their addresses follow health.
func (n *Node) Routed() bool { return len(n.Neighbors) > 0 }

// VIPs returns each VIP once, in the order of the file.
func (n *Node) VIPs() []netip.Addr {
	var vips []netip.Addr
	seen := map[netip.Addr]bool{}
	for i := range n.Services {
		for _, vip := range n.Services[i].VIPs {
			if !seen[vip] {
				seen[vip], vips = true, append(vips, vip)
			}
		}
	}
	return vips
}
