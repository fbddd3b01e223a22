package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/routedlb/routedlb/cluster/internal/render"
	"github.com/routedlb/routedlb/cluster/internal/router"
	"github.com/routedlb/routedlb/cluster/spec"
)

func (r *run) makeNetworks(ctx context.Context) error {
	own := r.Cluster.HostRouted()
	if len(own) == 0 {
		return nil
	}
	// The router first, so that there is no moment at which 22623 is open.
	if err := r.record(func() { r.Routed = true }); err != nil {
		return err
	}
	if err := router.Ensure(ctx, r.State, r.options.Program); err != nil {
		return err
	}
	if err := r.ensureNetworks(); err != nil {
		return err
	}
	for _, n := range nodesWhere(r.Cluster, r.unplugged) {
		if err := r.plugIn(n); err != nil {
			return err
		}
	}
	if r.Booted || router.TellsResolver() {
		return nil
	}
	if err := checkResolver(ctx, r.Cluster); err != nil {
		r.show.Say("before the nodes boot: " + err.Error())
	}
	return nil
}

// ensureNetworks restarts one for its name servers only while none of its machines runs.
func (r *run) ensureNetworks() error {
	for _, d := range r.Cluster.HostRouted() {
		host, definition := r.hosts[d.URI], render.Network(r.State, &d)
		found := r.surveys[d.URI].Networks[definition.Name]
		used := slices.ContainsFunc(r.Nodes(), func(n spec.Node) bool {
			machine, exists := r.machine(n)
			return n.Domain == d.Name && exists && machine.Active
		})
		if found.AwaitsRestart(definition) && used {
			r.show.Say(d.Name + " takes its new name_servers at the next `lbcluster stop` and `start`")
		} else if found.AwaitsRestart(definition) {
			if err := host.StopNetwork(definition.UUID); err != nil {
				return err
			}
		}
		if err := host.EnsureNetwork(definition); err != nil {
			return err
		}
	}
	return nil
}

// unplugged reports whether n runs off its bridge, as it does after a restart of its network.
func (at *site) unplugged(n spec.Node) bool {
	machine, exists := at.machine(n)
	if d := at.Cluster.DomainOf(n); exists && d.Router == nil {
		tap, err := netlink.LinkByName(machine.Tap)
		return err == nil && tap.Attrs().MasterIndex == 0
	}
	return false
}

func (at *site) plugIn(n spec.Node) error {
	machine, _ := at.machine(n)
	bridge, err := netlink.LinkByName(at.Cluster.DomainOf(n).Bridge)
	if err == nil {
		err = netlink.LinkSetMaster(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: machine.Tap}}, bridge)
	}
	if err != nil {
		return fmt.Errorf("connect %s to its bridge: %w", n.Name, err)
	}
	return nil
}
