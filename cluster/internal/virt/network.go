package virt

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"
)

// names is what may change of a network. The leases and hosts are XML, and sorted.
type names struct{ leases, hosts, forwarders []string }

func namesOf(network *libvirtxml.Network) (n names) {
	for _, ip := range network.IPs {
		for i := 0; ip.DHCP != nil && i < len(ip.DHCP.Hosts); i++ {
			text, _ := ip.DHCP.Hosts[i].Marshal() // fails only for types that it does not hold
			n.leases = append(n.leases, text)
		}
	}
	if network.DNS != nil {
		for _, host := range network.DNS.Host {
			text, _ := host.Marshal()
			n.hosts = append(n.hosts, text)
		}
		for _, forwarder := range network.DNS.Forwarders {
			n.forwarders = append(n.forwarders, forwarder.Addr)
		}
	}
	slices.Sort(n.leases)
	slices.Sort(n.hosts)
	return n
}

func (n names) sameHosts(other names) bool {
	return slices.Equal(n.leases, other.leases) && slices.Equal(n.hosts, other.hosts)
}

// Outdated reports whether EnsureNetwork would change a network that runs.
func (t Thing) Outdated(definition *libvirtxml.Network) bool {
	want := namesOf(definition)
	return !t.running.sameHosts(want) || !t.stored.sameHosts(want) || !slices.Equal(t.stored.forwarders, want.forwarders)
}

// AwaitsRestart reports whether a network runs with other forwarders, which libvirt cannot change meanwhile.
func (t Thing) AwaitsRestart(definition *libvirtxml.Network) bool {
	return t.Active && !slices.Equal(t.running.forwarders, namesOf(definition).forwarders)
}

func (h *Host) describeNetwork(n libvirt.Network) (Thing, error) {
	var definition libvirtxml.Network
	text, err := h.api.NetworkGetXMLDesc(n, 0)
	active, failure := h.api.NetworkIsActive(n)
	t := Thing{Name: n.Name, UUID: uuid.UUID(n.UUID).String(), Active: active == 1}
	if definition.Unmarshal(text) == nil && definition.Bridge != nil {
		t.Bridge = definition.Bridge.Name
	}
	var stored libvirtxml.Network
	if text, _ := h.api.NetworkGetXMLDesc(n, uint32(libvirt.NetworkXMLInactive)); stored.Unmarshal(text) == nil {
		t.running, t.stored = namesOf(&definition), namesOf(&stored)
	}
	for _, ip := range definition.IPs {
		address, _ := netip.ParseAddr(ip.Address)
		length := int(ip.Prefix)
		if mask, err := netip.ParseAddr(ip.Netmask); err == nil {
			length, _ = net.IPMask(mask.AsSlice()).Size()
		}
		t.Subnets = append(t.Subnets, netip.PrefixFrom(address, length).Masked())
	}
	return t, errors.Join(err, failure)
}

// EnsureNetwork has the network as defined, running, and started at boot. One that runs is not interrupted.
func (h *Host) EnsureNetwork(definition *libvirtxml.Network) error {
	var now Thing
	network, err := h.api.NetworkLookupByUUID(id(definition.UUID))
	if err == nil {
		now, err = h.describeNetwork(network)
	}
	if gone(err) || err == nil && now.Outdated(definition) {
		text, _ := definition.Marshal() // fails only for types that it does not hold
		network, err = h.api.NetworkDefineXML(text)
	}
	switch want := namesOf(definition); {
	case err != nil:
	case now.Active:
		err = errors.Join(h.updateNetwork(network, libvirt.NetworkSectionIPDhcpHost, now.running.leases, want.leases),
			h.updateNetwork(network, libvirt.NetworkSectionDNSHost, now.running.hosts, want.hosts))
	default:
		err = errors.Join(h.api.NetworkSetAutostart(network, 1), h.api.NetworkCreate(network))
	}
	return h.explain("make the network "+definition.Name, err)
}

func (h *Host) updateNetwork(network libvirt.Network, section libvirt.NetworkUpdateSection, have, want []string) (err error) {
	update := func(command libvirt.NetworkUpdateCommand, entries, except []string) {
		for _, entry := range entries {
			if err == nil && !slices.Contains(except, entry) {
				err = h.api.NetworkUpdateCompat(network, command, section, -1, entry, libvirt.NetworkUpdateAffectLive)
			}
		}
	}
	update(libvirt.NetworkUpdateCommandDelete, have, want)
	update(libvirt.NetworkUpdateCommandAddLast, want, have)
	return err
}

// StopNetwork leaves its machines unplugged.
func (h *Host) StopNetwork(mark string) error {
	network, err := h.api.NetworkLookupByUUID(id(mark))
	if err == nil {
		if active, _ := h.api.NetworkIsActive(network); active == 1 {
			err = h.api.NetworkDestroy(network)
		}
	}
	return h.explain("stop the network "+network.Name, unlessGone(err))
}

// RemoveNetwork removes the one with that UUID, if any.
func (h *Host) RemoveNetwork(mark string) error {
	if err := h.StopNetwork(mark); err != nil {
		return err
	}
	network, err := h.api.NetworkLookupByUUID(id(mark))
	if err == nil {
		err = h.api.NetworkUndefine(network)
	}
	return h.explain("remove the network "+network.Name, unlessGone(err))
}
