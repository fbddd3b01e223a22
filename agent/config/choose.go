package config

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/internal/suggest"
)

// Machine is what a node is recognised by.
type Machine struct {
	Hostname string
	// Addresses are the machine's own, each with the length of its subnet.
	Addresses []netip.Prefix
}

var nodeName = regexp.MustCompile(`^[\pL\pN_.:-]{1,253}$`)

// choose picks the node by name, else the only one, else by host name, else by address.
func choose(fleet []*member, options Options) ([]*member, error) {
	matching := func(fits func(*Node) bool) []*member {
		return slices.DeleteFunc(slices.Clone(fleet), func(m *member) bool { return !fits(m.node) })
	}
	machine := options.Machine
	switch {
	case len(fleet) == 0, len(fleet) == 1 && fleet[0].node.Name == "":
		return fleet, nil
	case options.Node != "":
		if found := matching(func(n *Node) bool { return n.Name == options.Node }); len(found) > 0 {
			return found, nil
		}
		return nil, fmt.Errorf("there is no node %q; %s", options.Node,
			suggest.Mend(options.Node, names(fleet), "choose one.")+" The nodes are "+strings.Join(names(fleet), ", "))
	case machine == nil || len(fleet) == 1:
		return fleet, nil
	}
	short, _, _ := strings.Cut(machine.Hostname, ".")
	for _, fits := range []func(*Node) bool{
		func(n *Node) bool { return strings.EqualFold(n.Name, machine.Hostname) },
		func(n *Node) bool { return strings.EqualFold(n.Name, short) },
		func(n *Node) bool { return machine.has(n.Address) },
		func(n *Node) bool {
			return machine.near(n.Address) || slices.ContainsFunc(n.Neighbors, func(nb Neighbor) bool { return machine.near(nb.IP) })
		},
	} {
		if found := matching(fits); len(found) == 1 {
			return found, nil
		} else if len(found) > 1 {
			return nil, fmt.Errorf("the nodes %s all fit this machine; choose one with --node, or give each its address",
				strings.Join(names(found), ", "))
		}
	}
	return nil, fmt.Errorf("none of the nodes %s has this machine's name (%q) or lies on its subnets; choose one with --node",
		strings.Join(names(fleet), ", "), machine.Hostname)
}

func names(members []*member) []string {
	all := make([]string, len(members))
	for i, m := range members {
		all[i] = m.node.Name
	}
	return all
}

func (m *Machine) has(addr netip.Addr) bool {
	return slices.ContainsFunc(m.Addresses, func(p netip.Prefix) bool { return p.Addr() == addr })
}

func (m *Machine) near(addr netip.Addr) bool {
	return slices.ContainsFunc(m.Addresses, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// ThisMachine returns what it can find out; an empty answer only makes --node necessary.
func ThisMachine() *Machine {
	machine := &Machine{}
	machine.Hostname, _ = os.Hostname()
	addresses, _ := net.InterfaceAddrs()
	for _, a := range addresses {
		if p, err := netip.ParsePrefix(a.String()); err == nil && p.Addr().IsGlobalUnicast() {
			machine.Addresses = append(machine.Addresses, p)
		}
	}
	return machine
}
