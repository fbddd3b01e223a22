package importer

import (
	"maps"
	"net/netip"
	"slices"

	"gopkg.in/yaml.v3"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/yamlin"
)

type installConfig struct {
	BaseDomain string `yaml:"baseDomain"`
	Networking struct {
		MachineNetwork []struct {
			CIDR netip.Prefix `yaml:"cidr"`
		} `yaml:"machineNetwork"`
	} `yaml:"networking"`
	Platform map[string]struct {
		APIVIP      netip.Addr   `yaml:"apiVIP"`
		APIVIPs     []netip.Addr `yaml:"apiVIPs"`
		IngressVIP  netip.Addr   `yaml:"ingressVIP"`
		IngressVIPs []netip.Addr `yaml:"ingressVIPs"`
	} `yaml:"platform"`
}

func (d *draft) readInstallConfig(text []byte) error {
	root, findings := yamlin.Parse(text, nil)
	if root == nil {
		return d.failAt(findings)
	}
	var source installConfig
	if err := root.Decode(&source); root.Kind != yaml.MappingNode || err == nil && source.BaseDomain == "" {
		return d.fail("this is neither a haproxy.cfg nor an install-config.yaml with a baseDomain; name one of those")
	} else if err != nil {
		return d.fail("%v; correct the networks and VIPs", err)
	}
	api, ingress := d.options.APIVIPs, d.options.IngressVIPs
	for _, name := range slices.Sorted(maps.Keys(source.Platform)) {
		p := source.Platform[name]
		api, ingress = firstVIPs(api, p.APIVIPs, p.APIVIP), firstVIPs(ingress, p.IngressVIPs, p.IngressVIP)
	}
	if api == nil || ingress == nil {
		return d.fail("it does not name both VIPs, as only some platforms do; give them with --api-vip and --ingress-vip")
	}
	var networks []netip.Prefix
	for _, n := range source.Networking.MachineNetwork {
		if n.CIDR.IsValid() {
			networks = append(networks, n.CIDR.Masked())
		}
	}
	d.addOpenShift(api, ingress, d.backendsIn(networks, slices.Concat(api, ingress)), networks)
	d.note(0, "only the VIPs and the machine networks are carried over; the rest, secrets included, is not for a load balancer")
	return nil
}

func firstVIPs(chosen, several []netip.Addr, one netip.Addr) []netip.Addr {
	switch {
	case len(chosen) > 0:
		return chosen
	case len(several) > 0:
		return several
	case one.IsValid():
		return []netip.Addr{one}
	}
	return nil
}

// backendsIn lists every address of the machine networks, since an install-config names no node's.
func (d *draft) backendsIn(networks []netip.Prefix, vips []netip.Addr) []config.Host {
	hosts := []config.Host{}
	for _, r := range d.options.Backends {
		hosts = append(hosts, config.Host{IP: r})
	}
	if len(hosts) > 0 {
		return hosts
	}
	// A network that is there for routed VIPs has no nodes, unless it is the only kind.
	if others := slices.DeleteFunc(slices.Clone(networks), func(p netip.Prefix) bool { return slices.ContainsFunc(vips, p.Contains) }); len(others) > 0 {
		networks = others
	}
	const mostHostBits = 10
	for _, network := range networks {
		var r config.AddressRange
		if network.Addr().BitLen()-network.Bits() > mostHostBits || r.UnmarshalText([]byte(network.String())) != nil {
			d.note(0, "the machine network %s is too large to check every address of; name the nodes with --backends", network)
			continue
		}
		hosts = append(hosts, config.Host{IP: r})
		d.note(0, "every address of %s is a backend; narrow that to the nodes, and add those of other racks, with --backends", network)
	}
	if len(networks) == 0 {
		d.note(0, "it has no machineNetwork, so the services have no backends; name the nodes with --backends")
	}
	return hosts
}

func (d *draft) addOpenShift(api, ingress []netip.Addr, hosts []config.Host, networks []netip.Prefix) {
	const (
		overTLS      = "check check-ssl verify none inter 1s fall 2 rise 2"
		ingressProbe = "check port 1936 inter 1s fall 2 rise 2"
		ingressNote  = "Ingress. Add check-ssl and verify none if your routers answer port 1936 over TLS."
	)
	for _, s := range []struct {
		name, path, options, balance, comment string
		port                                  uint16
		vips                                  []netip.Addr
	}{
		{"api", "/readyz", overTLS, "roundrobin", "The API. It is required, or mcs alone would keep the VIP advertised.", 6443, api},
		{"mcs", "/healthz", overTLS, "roundrobin", "This hands out node credentials: allow_from must list the nodes' networks, and no more.", 22623, api},
		{"ingress_http", "/healthz/ready", ingressProbe, "source", ingressNote, 80, ingress},
		{"ingress_https", "/healthz/ready", ingressProbe, "source", ingressNote, 443, ingress},
	} {
		// Without vips_only, a range that holds the load balancers would take them for backends.
		service := config.Service{
			Name: s.name, VIPs: s.vips, VIPsOnly: true, MinBackends: 1, Required: s.name == "api", FrontendPort: s.port, BackendPort: s.port, Hosts: hosts,
		}
		if s.name == "mcs" {
			service.AllowFrom = networks
		}
		// These are our own texts, and the loader checks the result.
		_ = service.Healthcheck.UnmarshalText([]byte("httpchk GET " + s.path + " HTTP/1.0"))
		_ = service.BackendOpts.UnmarshalText([]byte(s.options))
		_ = service.Balance.UnmarshalText([]byte(s.balance))
		d.services, d.comments = append(d.services, service), append(d.comments, s.comment)
	}
}
