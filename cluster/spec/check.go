package spec

import (
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/internal/yamlin"
)

type checker struct {
	*yamlin.Decoder
	c *Cluster
}

// note points at field or, if the file leaves that to its default, at the first of others that it gives.
func (k checker) note(warning bool, fields []any, format string, args ...any) {
	if !k.Failed(fields[0]) {
		at, _ := k.Place(fields...)
		k.Findings = append(k.Findings, yamlin.Finding{Place: at, Message: fmt.Sprintf(format, args...), Warning: warning})
	}
}

func (k checker) failIf(wrong bool, field any, format string, args ...any) {
	if wrong {
		k.note(false, []any{field, k.c}, format, args...)
	}
}

const label = `[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?`

var (
	dnsLabel   = regexp.MustCompile(`^` + label + `$`)
	dnsName    = regexp.MustCompile(`^` + label + `(\.` + label + `)*$`)
	deviceName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,14}$`)
	sha256Text = regexp.MustCompile(`^([0-9a-fA-F]{64})?$`)
	// reserved are OVN-Kubernetes's own networks.
	reserved = []netip.Prefix{netip.MustParsePrefix("100.64.0.0/16"), netip.MustParsePrefix("100.88.0.0/16"), netip.MustParsePrefix("169.254.0.0/17")}
)

const labelMend = "use lower-case letters, digits and hyphens"

func (k checker) check() {
	c := k.c
	if _, isMapping := k.Place(&c.Name, &c.BaseDomain, &c.Domains); !isMapping && len(k.Findings) > 0 {
		return
	}
	k.failIf(!dnsLabel.MatchString(c.Name) || len(c.Name) > 40, &c.Name, "cluster_name %s is no DNS label of up to 40 characters; %s", yamlin.Quote(c.Name), labelMend)
	k.failIf(!dnsName.MatchString(c.BaseDomain) || len(c.BaseDomain) > 150, &c.BaseDomain,
		"base_domain %s is no DNS name of up to 150 characters; %s, with dots between", yamlin.Quote(c.BaseDomain), labelMend)
	k.failIf(!slices.Contains([]int{1, 3, 5}, c.Master.Count), &c.Master.Count, "master: etcd needs 1, 3 or 5 masters, not %d; choose one of those", c.Master.Count)
	k.failIf(len(c.Domains) == 0, &c.Domains, "failure_domains is empty; list at least one")
	k.failIf(IsURL(c.NodeImage), &c.NodeImage, "node_image must be a file; download it, or leave the key out for the installer's own")
	lb := &c.LoadBalancer
	k.failIf(!sha256Text.MatchString(lb.ImageSHA256), &lb.ImageSHA256, "image_sha256 is not 64 hexadecimal digits; copy the image's SHA-256")
	k.failIf(lb.Package != "" && !strings.HasSuffix(lb.Package, ".rpm") && !strings.HasSuffix(lb.Package, ".deb"), &lb.Package,
		"package is neither an RPM nor a deb; name one that `make packages` wrote")
	k.failIf(lb.ASN == HostRouterAS && len(c.HostRouted()) > 0, &lb.ASN, "asn %d is the KVM host's; choose another", lb.ASN)
	for _, proxy := range []*string{&c.Proxy.HTTP, &c.Proxy.HTTPS} {
		u, err := url.Parse(*proxy)
		k.failIf(*proxy != "" && (err != nil || !IsURL(*proxy) || u.Host == ""), proxy, "proxy: this is not a URL; write one such as http://proxy.example.com:3128")
	}
	k.failIf(strings.HasPrefix(c.Proxy.HTTP, "https://"), &c.Proxy.HTTP, "proxy: OpenShift reaches the http proxy only by http://; write that")
	for i, entry := range c.Proxy.NoProxy {
		k.failIf(entry == "" || strings.ContainsAny(entry, "*, \t\n"), &c.Proxy.NoProxy[i], "proxy: no_proxy takes a list of names and networks, not %s; write .example.com for a whole domain", yamlin.Quote(entry))
	}
	k.failIf(len(c.Proxy.NoProxy) > 0 && c.Proxy.HTTP+c.Proxy.HTTPS == "", &c.Proxy.NoProxy, "proxy: no_proxy needs http or https; add one")
	k.checkUpkeep()
	for i := range c.Domains {
		k.checkDomain(i)
	}
	if k.checkNetworks(); !slices.ContainsFunc(k.Findings, func(f yamlin.Finding) bool { return !f.Warning }) {
		k.checkFit()
	}
}

func (k checker) checkDomain(i int) {
	d := &k.c.Domains[i]
	if _, given := k.Place(&d.Name, &d.CIDR); !given {
		return
	}
	in := "failure domain " + yamlin.Quote(d.Name) + ": "
	k.failIf(!dnsLabel.MatchString(d.Name), &d.Name, "%sthe name is no DNS label; %s", in, labelMend)
	u, err := url.Parse(d.URI)
	_, hasPassword := userOf(u).Password()
	switch {
	case err != nil || !strings.HasPrefix(u.Scheme, "qemu") || hasPassword:
		k.failIf(true, &d.URI, "%slibvirt_uri must be a QEMU URI with no password, such as qemu+ssh://root@host/system", in)
	case u.Host != "" && d.Router == nil:
		k.failIf(true, &d.URI, "%sthis machine cannot route for another host; give the site's bridge and router too", in)
	}
	if d.Router != nil {
		k.failIf(d.Bridge == "", &d.Router, "%swith the site's router, the machines need the site's bridge; add bridge", in)
		k.failIf(d.CIDR.IsValid() && d.Router.IP.IsValid() && !d.CIDR.Contains(d.Router.IP), &d.Router.IP, "%sthe router is not in %s; give its address there", in, d.CIDR)
	}
	k.failIf(d.Bridge != "" && !deviceName.MatchString(d.Bridge), &d.Bridge, "%sthe bridge's name must be up to 15 letters, digits and - _ .", in)
	for j := range i {
		other := &k.c.Domains[j]
		k.failIf(other.Name == d.Name, &d.Name, "%sanother has this name; rename one", in)
		k.failIf(other.Bridge == d.Bridge && d.Bridge != "" && (other.Router == nil || d.Router == nil) && (other.URI == d.URI || other.Router == d.Router),
			&d.Bridge, "%s%q has the bridge %s too; rename one", in, other.Name, d.Bridge)
	}
}

func userOf(u *url.URL) *url.Userinfo {
	if u == nil {
		return nil
	}
	return u.User
}

// checkNetworks gives every address one meaning.
func (k checker) checkNetworks() {
	type network struct {
		what   string
		prefix netip.Prefix
		field  any
	}
	c := k.c
	var known []network
	for _, prefix := range reserved {
		known = append(known, network{"a network that OpenShift reserves", prefix, nil})
	}
	add := func(n network) {
		if !n.prefix.IsValid() {
			return
		}
		k.failIf(!n.prefix.Addr().Is4() || !n.prefix.Addr().IsGlobalUnicast(), n.field, "%s is not routable IPv4, which is all that lbcluster builds; choose other addresses", n.what)
		if at := slices.IndexFunc(known, func(other network) bool { return other.prefix.Overlaps(n.prefix) }); at >= 0 {
			k.note(false, []any{n.field, known[at].field, c}, "%s overlaps %s (%s); move one", n.what, known[at].what, known[at].prefix)
		}
		known = append(known, n)
	}
	add(network{"pod_network", c.PodNetwork, &c.PodNetwork})
	add(network{"service_network", c.ServiceNetwork, &c.ServiceNetwork})
	for i := range c.Domains {
		add(network{"failure domain " + yamlin.Quote(c.Domains[i].Name), c.Domains[i].CIDR, &c.Domains[i].CIDR})
	}
	vip := func(key string, field *netip.Addr) {
		add(network{key, netip.PrefixFrom(*field, field.BitLen()), field})
	}
	vip("api_vip", &c.APIVIP)
	vip("ingress_vip", &c.IngressVIP)
	if c.APIIntVIP != c.APIVIP {
		vip("api_int_vip", &c.APIIntVIP)
	}
}

func (k checker) checkFit() {
	c := k.c
	counts := map[Role]*int{RoleMaster: &c.Master.Count, RoleWorker: &c.Worker.Count, RoleInfra: &c.Infra.Count}
	k.failIf(c.Infra.Count > slotsInARow*len(c.Domains), &c.Infra.Count, "infra: a failure domain holds %d infra nodes at most; lower count, or add a domain", slotsInARow)
	refused, joining := map[string]bool{}, 0
	for _, n := range c.Inventory() {
		d := c.DomainOf(n)
		if n.Joins() {
			joining++
		}
		switch {
		case refused[d.Name]:
		case !d.CIDR.Contains(n.IP.Next()):
			k.note(false, []any{&d.CIDR, counts[n.Role]}, "%s would be %s, which does not fit failure domain %q (%s); widen its cidr, or use fewer nodes", n.Name, n.IP, d.Name, d.CIDR)
			refused[d.Name] = true
		case n.IP == d.Gateway():
			k.failIf(true, &d.Router.IP, "the router has the address that %s needs; give it another", n.Name)
		}
	}
	spare := c.HostPrefix - c.PodNetwork.Bits()
	if spare < 0 || 1<<spare < joining {
		k.note(false, []any{&c.HostPrefix, &c.PodNetwork, c}, "pod_network %s has too few /%d blocks for %d nodes; widen it, or raise host_prefix", c.PodNetwork, c.HostPrefix, joining)
	}
	if c.DomainType == KVM && (c.Master.CPU < 4 || c.Master.Memory < 16) {
		k.note(true, []any{&c.Master}, "master: OpenShift asks for 4 CPUs and 16 GiB at least, and may not install with less; raise cpu and memory")
	}
	if c.Master.Count > 1 && len(c.Domains) == 2 {
		k.note(true, []any{&c.Domains}, "with two failure domains, one holds most of the masters, and etcd stops when it fails; use three")
	}
}
