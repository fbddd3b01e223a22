// Package render writes the files and definitions that follow from a cluster's state. It touches nothing.
package render

import (
	"fmt"
	"net"
	"net/netip"

	"libvirt.org/go/libvirtxml"

	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// record is an address and its names. The first is the PTR's.
type record struct {
	ip    netip.Addr
	names []string
}

func records(c *spec.Cluster, nodes []spec.Node) []record {
	all := []record{{c.APIVIP, []string{"api." + c.DNSName()}}}
	if internal := "api-int." + c.DNSName(); c.APIIntVIP == c.APIVIP {
		all[0].names = append(all[0].names, internal)
	} else {
		all = append(all, record{c.APIIntVIP, []string{internal}})
	}
	for _, n := range nodes {
		all = append(all, record{n.IP, []string{n.Name + "." + c.DNSName()}})
	}
	return all
}

// Network is a failure domain's. Its mode is open, since libvirt's others block what is routed to a VIP.
func Network(s *state.State, d *spec.Domain) *libvirtxml.Network {
	c, name := s.Cluster, s.Resource(d.Name)
	dhcp, dns := &libvirtxml.NetworkDHCP{}, &libvirtxml.NetworkDNS{}
	for _, server := range c.NameServers {
		dns.Forwarders = append(dns.Forwarders, libvirtxml.NetworkDNSForwarder{Addr: server.String()})
	}
	for _, n := range s.Nodes() {
		if n.Domain == d.Name {
			dhcp.Hosts = append(dhcp.Hosts, libvirtxml.NetworkDHCPHost{MAC: n.MAC, Name: n.Name, IP: n.IP.String()})
		}
	}
	// Every name on every network, as DHCP's are known only on their own.
	for _, r := range records(c, s.Nodes()) {
		host := libvirtxml.NetworkDNSHost{IP: r.ip.String()}
		for _, name := range r.names {
			host.Hostnames = append(host.Hostnames, libvirtxml.NetworkDNSHostHostname{Hostname: name})
		}
		dns.Host = append(dns.Host, host)
	}
	return &libvirtxml.Network{
		Name: name, UUID: s.NetworkMark(d.Name), Forward: &libvirtxml.NetworkForward{Mode: "open"},
		Bridge: &libvirtxml.NetworkBridge{Name: d.Bridge, STP: "off"},
		// Unknown names fail at once, and never loop through a host that asks us for them.
		Domain: &libvirtxml.NetworkDomain{Name: c.DNSName(), LocalOnly: "yes"}, DNS: dns,
		IPs: []libvirtxml.NetworkIP{{Address: d.Gateway().String(), Prefix: uint(d.CIDR.Bits()), DHCP: dhcp}},
		DnsmasqOptions: &libvirtxml.NetworkDnsmasqOptions{Option: []libvirtxml.NetworkDnsmasqOption{
			{Value: fmt.Sprintf("address=/apps.%s/%s", c.DNSName(), c.IngressVIP)},
			// Without this a question for AAAA is told that the name does not exist.
			{Value: fmt.Sprintf("local=/apps.%s/", c.DNSName())},
		}},
	}
}

// PoolName is the domain's storage pool: the one that it names, or the cluster's own.
func PoolName(s *state.State, d *spec.Domain) string {
	if d.Pool != "" {
		return d.Pool
	}
	return s.Resource("lbcluster")
}

// Pool is the cluster's own.
func Pool(s *state.State) *libvirtxml.StoragePool {
	name := s.Resource("lbcluster")
	return &libvirtxml.StoragePool{
		Type: "dir", Name: name, UUID: s.PoolMark(), Target: &libvirtxml.StoragePoolTarget{Path: "/var/lib/libvirt/images/" + s.Volume("pool")},
	}
}

// Domain is a node's machine. disk and boot are the paths of its disk, and of its Ignition file or cloud-init seed.
func Domain(s *state.State, n spec.Node, disk, boot string) *libvirtxml.Domain {
	c, name, d := s.Cluster, s.Resource(n.Name), s.Cluster.DomainOf(n)
	attach := func(path, format, device string) libvirtxml.DomainDisk {
		return libvirtxml.DomainDisk{
			Device: "disk", Driver: &libvirtxml.DomainDiskDriver{Name: "qemu", Type: format},
			Source: &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: path}},
			Target: &libvirtxml.DomainDiskTarget{Dev: device, Bus: "virtio"},
		}
	}
	link := &libvirtxml.DomainInterfaceSource{Network: &libvirtxml.DomainInterfaceSourceNetwork{Network: s.Resource(d.Name)}}
	if d.Router != nil {
		link = &libvirtxml.DomainInterfaceSource{Bridge: &libvirtxml.DomainInterfaceSourceBridge{Bridge: d.Bridge}}
	}
	machine := &libvirtxml.Domain{
		Type: string(c.DomainType), Name: name, UUID: s.MachineMark(n.Name),
		Description: fmt.Sprintf("Made by lbcluster for %s, in failure domain %s.", c.DNSName(), d.Name),
		Memory:      &libvirtxml.DomainMemory{Value: uint(n.Size.Memory), Unit: "GiB"}, VCPU: &libvirtxml.DomainVCPU{Value: uint(n.Size.CPU)},
		OS:       &libvirtxml.DomainOS{Type: &libvirtxml.DomainOSType{Type: "hvm", Arch: "x86_64", Machine: "q35"}},
		Features: &libvirtxml.DomainFeatureList{ACPI: &libvirtxml.DomainFeature{}, APIC: &libvirtxml.DomainFeatureAPIC{}},
		CPU:      &libvirtxml.DomainCPU{Mode: map[spec.DomainType]string{spec.KVM: "host-passthrough", spec.Emulated: "maximum"}[c.DomainType]},
		Devices: &libvirtxml.DomainDeviceList{
			Disks: []libvirtxml.DomainDisk{attach(disk, "qcow2", "vda")},
			Interfaces: []libvirtxml.DomainInterface{{
				MAC: &libvirtxml.DomainInterfaceMAC{Address: n.MAC}, Source: link, Model: &libvirtxml.DomainInterfaceModel{Type: "virtio"},
			}},
			Serials: []libvirtxml.DomainSerial{{Source: &libvirtxml.DomainChardevSource{Pty: &libvirtxml.DomainChardevSourcePty{}}}},
			RNGs: []libvirtxml.DomainRNG{{
				Model: "virtio", Backend: &libvirtxml.DomainRNGBackend{Random: &libvirtxml.DomainRNGBackendRandom{Device: "/dev/urandom"}},
			}},
		},
	}
	if n.Role == spec.RoleLoadBalancer {
		machine.Devices.Disks = append(machine.Devices.Disks, attach(boot, "raw", "vdb"))
	} else {
		machine.SysInfo = []libvirtxml.DomainSysInfo{{FWCfg: &libvirtxml.DomainSysInfoFWCfg{
			Entry: []libvirtxml.DomainSysInfoEntry{{Name: "opt/com.coreos/config", File: boot}},
		}}}
	}
	return machine
}

// SiteRecords are the DHCP reservations and DNS records that a site must serve, as dnsmasq's configuration.
func SiteRecords(c *spec.Cluster) string {
	text := fmt.Sprintf("# DHCP and DNS for %s, for dnsmasq. Each host-record is an A record for each name, and a PTR for the first.\n"+
		"local=/%[1]s/\nlocal=/apps.%[1]s/\naddress=/apps.%[1]s/%s\n", c.DNSName(), c.IngressVIP)
	for _, server := range c.NameServers {
		text += fmt.Sprintf("server=%s\n", server)
	}
	for _, r := range records(c, c.Inventory()) {
		text += "host-record="
		for _, name := range r.names {
			text += name + ","
		}
		text += r.ip.String() + "\n"
	}
	for _, d := range c.Domains {
		if d.Router != nil {
			text += fmt.Sprintf("dhcp-range=set:%[1]s,%[2]s,static,%[3]s\ndhcp-option=tag:%[1]s,option:router,%[4]s\n",
				d.Name, d.CIDR.Addr(), net.IP(net.CIDRMask(d.CIDR.Bits(), 32)), d.Gateway())
		}
	}
	for _, n := range c.Inventory() {
		if c.DomainOf(n).Router != nil {
			text += fmt.Sprintf("dhcp-host=%s,%s,%s\n", n.MAC, n.IP, n.Name)
		}
	}
	return text
}

// Resolver says how to make this machine resolve the cluster's names.
func Resolver(c *spec.Cluster) string {
	own := c.HostRouted()
	if len(own) == 0 {
		return "Have the site's DNS serve site-records.conf, which `lbcluster render` writes.\n"
	}
	return fmt.Sprintf(`Where /etc/resolv.conf names systemd-resolved (127.0.0.53), the router sets that up by itself.
With NetworkManager alone, run:
  printf '[main]\ndns=dnsmasq\n' > /etc/NetworkManager/conf.d/dnsmasq.conf
  echo server=/%[1]s/%[2]s > /etc/NetworkManager/dnsmasq.d/%[3]s.conf
  systemctl reload NetworkManager
`, c.DNSName(), own[0].Gateway(), c.Name)
}
