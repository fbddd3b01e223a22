package config

import (
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/routedlb/routedlb/haproxy"
	"github.com/routedlb/routedlb/internal/yamlin"
)

// BackendNodes makes backends of a cluster's Nodes.
type BackendNodes struct {
	Selector Selector `yaml:"selector" need:"node-role.kubernetes.io/worker" short:""`
	// Networks, unless empty, holds the only addresses that are taken.
	Networks []netip.Prefix `yaml:"networks,omitempty" most:"256"`
}

// Selector chooses Nodes by their labels, as `kubectl get nodes -l` does.
type Selector string

// UnmarshalText checks the selector, and puts it in its usual form.
func (s *Selector) UnmarshalText(text []byte) error {
	parsed, err := labels.Parse(string(text))
	if err != nil || parsed.Empty() {
		return fmt.Errorf("%s is not a label selector; write it as for `kubectl get nodes -l`, such as \"node-role.kubernetes.io/worker,zone=a\"",
			yamlin.Quote(string(text)))
	}
	*s = Selector(parsed.String())
	return nil
}

// KubernetesNode is what matters here of a cluster's Node.
type KubernetesNode struct {
	Name   string            `json:"name"`
	Labels map[string]string `json:"labels"`
	// Addresses are those of type InternalIP, in the Node's order.
	Addresses []netip.Addr `json:"addresses"`
}

// Equal reports whether the two would make the same backends.
func (k KubernetesNode) Equal(other KubernetesNode) bool {
	return k.Name == other.Name && maps.Equal(k.Labels, other.Labels) && slices.Equal(k.Addresses, other.Addresses)
}

// UsesKubernetes reports whether any service has backend_nodes.
func (n *Node) UsesKubernetes() bool {
	return slices.ContainsFunc(n.Services, func(s Service) bool { return s.BackendNodes != nil })
}

func (m *member) checkBackendNodes(s *Service, configPath string) {
	in, n := m.in(s), m.node
	switch {
	case m.blank(&s.BackendNodes, s.BackendNodes == nil):
		in.fail(&s.BackendNodes, "backend_nodes has no value, which could mean every Node or none; give a label selector, or remove the key")
	case s.BackendNodes == nil, m.Failed(&s.BackendNodes):
	case n.Kubeconfig == "" && !m.Failed(&n.Kubeconfig):
		in.fail(&s.BackendNodes, `backend_nodes needs a way to the cluster; add "kubeconfig: /etc/routedlb/kubeconfig" beside services`)
	case s.BackendPort == 0 && !m.Failed(&s.BackendPort):
		in.fail(&s.BackendNodes, `backend_nodes needs backend_port; add it, as in "backend_port: 443"`)
	case filepath.IsAbs(n.Kubeconfig):
		n.KubeconfigPath = n.Kubeconfig
	default:
		n.KubeconfigPath = filepath.Join(filepath.Dir(configPath), n.Kubeconfig)
	}
}

// WithNodes returns a copy of n, one of f's nodes, in which each service's Backends
// are followed by the Nodes that it selects. It also returns the Nodes that are used.
func (f *File) WithNodes(n *Node, cluster []KubernetesNode) (joined *Node, used []KubernetesNode) {
	joined = new(*n)
	joined.Services = slices.Clone(n.Services)
	taken := make([]bool, len(cluster))
	for i := range joined.Services {
		if s := &joined.Services[i]; s.BackendNodes != nil {
			f.addNodes(s, cluster, taken)
		}
	}
	for i, k := range cluster {
		if taken[i] {
			used = append(used, k)
		}
	}
	return joined, used
}

func (f *File) addNodes(s *Service, cluster []KubernetesNode, taken []bool) {
	selector, err := labels.Parse(string(s.BackendNodes.Selector))
	if err != nil {
		return // loading has refused it
	}
	s.Backends = slices.Clone(s.Backends)
	names, addresses := map[string]bool{}, map[netip.AddrPort]bool{}
	for _, b := range s.Backends {
		names[b.Name], addresses[b.Address] = true, true
	}
	// A Node says its own address, so it must not turn HAProxy on this machine or on itself.
	suits := func(ip netip.Addr) bool {
		networks := s.BackendNodes.Networks
		return ip.IsGlobalUnicast() && ip.Zone() == "" && !f.vips[ip] && !f.listeners[netip.AddrPortFrom(ip, s.BackendPort)] &&
			(len(networks) == 0 || slices.ContainsFunc(networks, func(p netip.Prefix) bool { return p.Contains(ip) }))
	}
	for i, k := range cluster {
		at := slices.IndexFunc(k.Addresses, suits)
		if at < 0 || !selector.Matches(labels.Set(k.Labels)) || len(s.Backends) >= maxServiceBackends {
			continue
		}
		taken[i] = true
		ip := k.Addresses[at]
		address := netip.AddrPortFrom(ip, s.BackendPort)
		for _, name := range []string{k.Name, k.Name + "-" + ip.String(), "node-" + ip.String()} {
			if !addresses[address] && !names[name] && haproxy.ValidateName(name) == nil {
				names[name], addresses[address] = true, true
				s.Backends = append(s.Backends, haproxy.Server{Name: name, Address: address})
			}
		}
	}
}
