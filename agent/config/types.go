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
	// ProofTimeout is how long a reload waits for backends that replace those of a healthy service.
	ProofTimeout    time.Duration     `yaml:"proof_timeout,omitempty" min:"1s" max:"4m"`
	MaxOldWorkers   int               `yaml:"max_old_workers,omitempty" min:"1" max:"10000"`
	MaxConnections  int               `yaml:"max_connections,omitempty" min:"1" max:"10000000"`
	FlapDamping     FlapDamping       `yaml:"flap_damping,omitempty"`
	RouteAttributes RouteAttributes   `yaml:"route_attributes,omitempty"`
	VIPAttributes   []RouteAttributes `yaml:"vip_attributes,omitempty" most:"4096"`
	Kubeconfig      string            `yaml:"kubeconfig,omitempty"`
	Services        []Service         `yaml:"services" item:"service" most:"5000"`

	// KubeconfigPath is where Kubeconfig leads from the LB file. It is empty if no service needs it.
	KubeconfigPath string `yaml:"-"`
}

// Neighbor is a BGP router.
type Neighbor struct {
	IP netip.Addr `yaml:"ip" short:""`
	// Interface stands in place of IP for an unnumbered neighbour.
	Interface string     `yaml:"interface,omitempty"`
	Source    netip.Addr `yaml:"source_address"`
	// Password is the TCP MD5 key. Loading fills it from PasswordFile, if that is given.
	Password     Secret        `yaml:"password,omitempty" secret:""`
	PasswordFile string        `yaml:"password_file,omitempty"`
	RemoteAS     RemoteAS      `yaml:"remote_as,omitempty"`
	HoldTime     time.Duration `yaml:"hold_time,omitempty" min:"3s" max:"1h"`
	Keepalive    time.Duration `yaml:"keepalive_interval,omitempty" min:"1s" max:"20m"`
	// GracefulRestart is how long the router keeps our routes over a restart; 0 is off.
	GracefulRestart time.Duration `yaml:"graceful_restart" min:"1s" max:"1h" off:"" true:"5s"`
	BFD             BFD           `yaml:"bfd"`
	// Multihop is how many hops away the router may be; 0 and 1 mean on the link.
	Multihop    uint8 `yaml:"multihop,omitempty" min:"1"`
	TTLSecurity bool  `yaml:"ttl_security,omitempty"`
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
	BackendNodes *BackendNodes         `yaml:"backend_nodes,omitempty"`
	AllowFrom    []netip.Prefix        `yaml:"allow_from,omitempty" most:"10000"`
	// VIPsOnly keeps the service off the node's own addresses.
	VIPsOnly       bool                  `yaml:"vips_only,omitempty"`
	ProxyProtocol  haproxy.ProxyProtocol `yaml:"proxy_protocol,omitempty"`
	MaxConnections int                   `yaml:"max_connections,omitempty" min:"1" max:"10000000"`
	Timeouts       Timeouts              `yaml:"timeouts,omitempty"`

	// Backends is Hosts with ranges expanded, and names and ports filled in.
	Backends []haproxy.Server `yaml:"-"`
}

// Timeouts are a service's. Each has a default when 0.
type Timeouts struct {
	Connect time.Duration `yaml:"connect,omitempty" min:"10ms" max:"10m"`
	Idle    time.Duration `yaml:"idle,omitempty" min:"100ms" max:"576h"`
	Queue   time.Duration `yaml:"queue,omitempty" min:"10ms" max:"1h"`
	Check   time.Duration `yaml:"check,omitempty" min:"10ms" max:"10m"`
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
		v.ProofTimeout, v.MaxOldWorkers = 20*time.Second, 64
	case *Neighbor:
		v.HoldTime, v.GracefulRestart, v.BFD.Enabled = 9*time.Second, 5*time.Second, true
		setDefaults(&v.BFD)
	case *BFD:
		v.Interval, v.Multiplier = 300*time.Millisecond, 3
	case *FlapDamping:
		v.Initial, v.Max, v.Forget = 2*time.Second, 30*time.Second, time.Minute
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
