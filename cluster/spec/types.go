// Package spec reads the cluster file, and derives its inventory. A file that
// loads is complete and consistent, with its defaults filled in and its paths absolute.
package spec

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/agent/config"
)

// Cluster is one OpenShift cluster and its load balancers. Fields tagged "free" may change while it exists.
type Cluster struct {
	Name           string     `yaml:"cluster_name" need:"ocp"`
	BaseDomain     string     `yaml:"base_domain" need:"example.test"`
	Installer      string     `yaml:"openshift_installer" free:""`
	PullSecretFile string     `yaml:"pull_secret_file" free:""`
	APIVIP         netip.Addr `yaml:"api_vip" need:"192.168.100.240"`
	APIIntVIP      netip.Addr `yaml:"api_int_vip"`
	IngressVIP     netip.Addr `yaml:"ingress_vip" need:"192.168.100.250"`
	Domains        []Domain   `yaml:"failure_domains" need:"[{name: rack1, cidr: 192.168.11.0/24}]" item:"failure domain" most:"64"`

	Master       Machines     `yaml:"master"`
	Worker       Machines     `yaml:"worker" free:""`
	Infra        Machines     `yaml:"infra" free:""`
	Bootstrap    Size         `yaml:"bootstrap" free:""`
	LoadBalancer LoadBalancer `yaml:"loadbalancer"`
	// NodeImage is a qcow2 file. Without it the installer names one to download.
	NodeImage  string     `yaml:"node_image,omitempty" free:""`
	DomainType DomainType `yaml:"domain_type"`

	PodNetwork      netip.Prefix `yaml:"pod_network"`
	HostPrefix      int          `yaml:"host_prefix" min:"8" max:"28"`
	ServiceNetwork  netip.Prefix `yaml:"service_network"`
	Proxy           Proxy        `yaml:"proxy,omitempty"`
	TrustBundleFile string       `yaml:"trust_bundle_file,omitempty" free:""`
	Mirrors         []Mirror     `yaml:"mirrors,omitempty" item:"mirror" most:"256"`

	SSHKeys     []string     `yaml:"ssh_keys,omitempty" free:"" most:"64"`
	NameServers []netip.Addr `yaml:"name_servers,omitempty" free:"" most:"8"`
	Bastion     *Bastion     `yaml:"bastion,omitempty" free:""`
	Addons      []string     `yaml:"addons,omitempty" free:"" most:"256"`
	Backup      Backup       `yaml:"backup" free:""`
	DNS         DNS          `yaml:"dns" free:""`

	ID  uint8 `yaml:"cluster_id"`
	OUI OUI   `yaml:"mac_oui"`
}

// Domain is a failure domain: one subnet on one libvirt host.
type Domain struct {
	Name   string       `yaml:"name" need:"rack1"`
	CIDR   netip.Prefix `yaml:"cidr" need:"192.168.11.0/24"`
	URI    string       `yaml:"libvirt_uri" free:""`
	Pool   string       `yaml:"pool,omitempty"`
	Bridge string       `yaml:"bridge"`
	// Router, unless nil, is the site's. The bridge, DHCP and DNS are then the site's too.
	Router *Router `yaml:"router,omitempty"`
}

// Router is a site's BGP router.
type Router struct {
	IP           netip.Addr `yaml:"ip" need:"192.168.11.1" short:""`
	ASN          config.ASN `yaml:"asn,omitempty"`
	PasswordFile string     `yaml:"password_file,omitempty" free:""`
}

// Size is a machine's processors, and its memory and disk in GiB.
type Size struct {
	CPU      int `yaml:"cpu" json:"cpu" min:"1" max:"512"`
	Memory   int `yaml:"memory" json:"memory" min:"1" max:"8192"`
	DiskSize int `yaml:"disk_size" json:"disk_size" min:"1" max:"65536"`
}

// Machines are the nodes of one role.
type Machines struct {
	Count    int `yaml:"count" max:"256" short:""`
	CPU      int `yaml:"cpu" min:"1" max:"512" free:""`
	Memory   int `yaml:"memory" min:"1" max:"8192" free:""`
	DiskSize int `yaml:"disk_size" min:"1" max:"65536" free:""`
	// Generation is changed to have them replaced.
	Generation int        `yaml:"generation,omitempty" max:"1000000000" free:""`
	UpdateMode UpdateMode `yaml:"update_mode" free:""`
}

// LoadBalancer describes the one in each failure domain.
type LoadBalancer struct {
	// Image is a path or a URL.
	Image       string     `yaml:"image,omitempty" free:""`
	ImageSHA256 string     `yaml:"image_sha256,omitempty" free:""`
	Package     string     `yaml:"package,omitempty" free:""`
	ASN         config.ASN `yaml:"asn"`
	CPU         int        `yaml:"cpu" min:"1" max:"512" free:""`
	Memory      int        `yaml:"memory" min:"1" max:"8192" free:""`
	DiskSize    int        `yaml:"disk_size" min:"1" max:"65536" free:""`
	Generation  int        `yaml:"generation,omitempty" max:"1000000000" free:""`
	UpdateMode  UpdateMode `yaml:"update_mode" free:""`
}

// Proxy is the cluster's way out.
type Proxy struct {
	HTTP    string   `yaml:"http,omitempty" secret:""`
	HTTPS   string   `yaml:"https,omitempty" secret:""`
	NoProxy []string `yaml:"no_proxy,omitempty" most:"1024"`
}

// Mirror names other places to pull a repository from.
type Mirror struct {
	Source  string   `yaml:"source" need:"registry.example.com/ocp"`
	Mirrors []string `yaml:"mirrors" need:"[mirror.example.com/ocp]" most:"64"`
}

// DomainType is how libvirt runs the machines.
type DomainType string

// Emulated is many times slower, and for hosts without KVM.
const (
	KVM      DomainType = "kvm"
	Emulated DomainType = "qemu"
)

// UnmarshalText reads kvm or qemu.
func (t *DomainType) UnmarshalText(text []byte) error {
	if *t = DomainType(strings.ToLower(string(text))); *t != KVM && *t != Emulated {
		return fmt.Errorf("%.20q is no domain type; write kvm, or qemu for emulation", text)
	}
	return nil
}

// OUI is the first half of a MAC address.
type OUI [3]byte

// UnmarshalText reads 52:54:00.
func (o *OUI) UnmarshalText(text []byte) error {
	plain := strings.ReplaceAll(string(text), "-", ":")
	if n, _ := fmt.Sscanf(plain, "%2x:%2x:%2x", &o[0], &o[1], &o[2]); n != 3 || len(plain) != 8 || o[0]&1 != 0 {
		return fmt.Errorf("%.20q is not the start of a unicast MAC address; write three bytes, as in 52:54:00", text)
	}
	return nil
}

// MarshalText returns the form that UnmarshalText reads.
func (o OUI) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%02x:%02x:%02x", o[0], o[1], o[2]), nil
}

// LocalURI is the libvirt of this machine.
const LocalURI = "qemu:///system"

// HostRouterAS is the AS of the KVM host, where that is the router.
const HostRouterAS = 64999

func setDefaults(pointer any) {
	switch v := pointer.(type) {
	case *Cluster:
		machines := func(count, cpu, memory int) Machines {
			return Machines{Count: count, CPU: cpu, Memory: memory, DiskSize: 120, UpdateMode: UpdateRoll}
		}
		*v = Cluster{
			Backup: Backup{Keep: 14}, DNS: DNS{TTL: 300},
			Installer: "openshift-install", PullSecretFile: "pull-secret.json", DomainType: KVM, OUI: OUI{0x52, 0x54, 0},
			Master: machines(3, 4, 16), Worker: machines(2, 2, 8), Infra: machines(0, 2, 8), Bootstrap: Size{4, 16, 120},
			LoadBalancer: LoadBalancer{ASN: 64998, CPU: 2, Memory: 2, DiskSize: 20, UpdateMode: UpdateRoll},
			PodNetwork:   netip.MustParsePrefix("10.128.0.0/14"), HostPrefix: 23, ServiceNetwork: netip.MustParsePrefix("172.30.0.0/16"),
		}
	case *Domain:
		v.URI = LocalURI
	case *Bastion:
		v.Port = 22
	case *RFC2136:
		v.Port = 53
	}
}

// DNSName is the domain of the cluster's names.
func (c *Cluster) DNSName() string { return c.Name + "." + c.BaseDomain }

// Compact reports whether the masters are to run pods and ingress. A single one does even beside workers, since the installer puts the ingress router there.
func (c *Cluster) Compact() bool { return c.Master.Count == 1 || c.Worker.Count+c.Infra.Count == 0 }

// VIPs returns each once.
func (c *Cluster) VIPs() []netip.Addr {
	vips := []netip.Addr{c.APIVIP, c.APIIntVIP, c.IngressVIP}
	slices.SortFunc(vips, netip.Addr.Compare)
	return slices.Compact(vips)
}

// Subnets returns the failure domains'.
func (c *Cluster) Subnets() (subnets []netip.Prefix) {
	for _, d := range c.Domains {
		subnets = append(subnets, d.CIDR)
	}
	return subnets
}

// HostRouted returns the domains whose network we make, and whose router is this machine.
func (c *Cluster) HostRouted() []Domain {
	return slices.DeleteFunc(slices.Clone(c.Domains), func(d Domain) bool { return d.Router != nil })
}

// Gateway is the domain's router.
func (d *Domain) Gateway() netip.Addr {
	if d.Router != nil {
		return d.Router.IP
	}
	return d.address(1)
}
