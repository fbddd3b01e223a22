package spec

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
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

	Size       Size       `json:"-"`
	Generation int        `json:"-"`
	UpdateMode UpdateMode `json:"-"`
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

var roles = []Role{RoleLoadBalancer, RoleBootstrap, RoleMaster, RoleWorker, RoleInfra}

func (c *Cluster) machines(role Role) Machines {
	switch lb := c.LoadBalancer; role {
	case RoleLoadBalancer:
		return Machines{len(c.Domains), lb.CPU, lb.Memory, lb.DiskSize, lb.Generation, lb.UpdateMode}
	case RoleBootstrap:
		return Machines{1, c.Bootstrap.CPU, c.Bootstrap.Memory, c.Bootstrap.DiskSize, 0, UpdateNone}
	case RoleMaster:
		return c.Master
	case RoleWorker:
		return c.Worker
	default:
		return c.Infra
	}
}

func (c *Cluster) node(role Role, i int) Node {
	d, group := &c.Domains[i%len(c.Domains)], c.machines(role)
	n := Node{
		Name: fmt.Sprintf("%s-%02d", role, i), Role: role, Domain: d.Name, IP: d.address(offset(role, i/len(c.Domains))),
		MAC:  net.HardwareAddr(append(c.OUI[:3:3], c.ID, byte(slices.Index(roles, role)), byte(i))).String(),
		Size: Size{group.CPU, group.Memory, group.DiskSize}, Generation: group.Generation, UpdateMode: group.UpdateMode,
	}
	if role == RoleBootstrap {
		n.Name = string(RoleBootstrap)
	}
	return n
}

// Inventory returns every machine, by role and number.
func (c *Cluster) Inventory() (nodes []Node) {
	for _, role := range roles {
		for i := range c.machines(role).Count {
			nodes = append(nodes, c.node(role, i))
		}
	}
	return nodes
}

// Surplus returns the worker or infra node of that name, if a higher count would put one in the inventory.
func (c *Cluster) Surplus(name string) (_ Node, found bool) {
	word, digits, _ := strings.Cut(name, "-")
	number, err := strconv.ParseUint(digits, 10, 8)
	if role := Role(word); err == nil && (role == RoleWorker || role == RoleInfra) && int(number) >= c.machines(role).Count {
		n := c.node(role, int(number))
		return n, n.Name == name
	}
	return Node{}, false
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
