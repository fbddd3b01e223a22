package spec

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
)

// Role is what a machine is for.
type Role string

// The roles, in the order of their numbers in a MAC address.
const (
	RoleLoadBalancer Role = "loadbalancer"
	RoleBootstrap    Role = "bootstrap"
	RoleMaster       Role = "master"
	RoleWorker       Role = "worker"
	RoleInfra        Role = "infra"
)

// Node is one machine. Its domain, address and MAC depend only on its role and number, so it keeps them for life.
type Node struct {
	Name   string     `json:"name"`
	Role   Role       `json:"role"`
	Domain string     `json:"failure_domain"`
	IP     netip.Addr `json:"ip"`
	MAC    string     `json:"mac"`
	Size   Size       `json:"-"`
}

// Joins reports whether the machine becomes a Kubernetes Node.
func (n Node) Joins() bool { return n.Role != RoleLoadBalancer && n.Role != RoleBootstrap }

// slotsInARow is how many addresses a role has before the next role's begin.
const slotsInARow = 10

func offset(role Role, slot int) int {
	if role == RoleWorker && slot >= slotsInARow {
		return 50 + slot - slotsInARow
	}
	return map[Role]int{RoleLoadBalancer: 2, RoleBootstrap: 10, RoleMaster: 20, RoleWorker: 30, RoleInfra: 40}[role] + slot
}

func (d *Domain) address(offset int) netip.Addr {
	raw := d.CIDR.Addr().As4()
	binary.BigEndian.PutUint32(raw[:], binary.BigEndian.Uint32(raw[:])+uint32(offset))
	return netip.AddrFrom4(raw)
}

// Inventory returns every machine, by role and number.
func (c *Cluster) Inventory() []Node {
	lb := c.LoadBalancer
	var nodes []Node
	for number, group := range []struct {
		role Role
		Machines
	}{
		{RoleLoadBalancer, Machines{len(c.Domains), lb.CPU, lb.Memory, lb.DiskSize}},
		{RoleBootstrap, Machines{1, c.Bootstrap.CPU, c.Bootstrap.Memory, c.Bootstrap.DiskSize}},
		{RoleMaster, c.Master}, {RoleWorker, c.Worker}, {RoleInfra, c.Infra},
	} {
		for i := range group.Count {
			d := &c.Domains[i%len(c.Domains)]
			n := Node{
				Name: fmt.Sprintf("%s-%02d", group.role, i), Role: group.role, Domain: d.Name, IP: d.address(offset(group.role, i/len(c.Domains))),
				MAC:  net.HardwareAddr(append(c.OUI[:3:3], c.ID, byte(number), byte(i))).String(),
				Size: Size{group.CPU, group.Memory, group.DiskSize},
			}
			if group.role == RoleBootstrap {
				n.Name = string(RoleBootstrap)
			}
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// DomainOf returns the domain of one of the inventory's nodes.
func (c *Cluster) DomainOf(n Node) *Domain {
	for i := range c.Domains {
		if c.Domains[i].Name == n.Domain {
			return &c.Domains[i]
		}
	}
	return nil
}
