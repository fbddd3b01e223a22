package cluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/routedlb/routedlb/cluster/internal/render"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// place is a volume's.
type place struct{ uri, pool, name string }

func (p place) String() string { return p.uri + " " + p.pool + " " + p.name }

func (at *site) placeOf(n spec.Node, volume string) place {
	d := at.Cluster.DomainOf(n)
	return place{d.URI, render.PoolName(at.State, d), at.Volume(volume)}
}

// whole returns the path of a volume that was made to the end, or "".
func (r *run) whole(p place) (string, error) {
	r.saving.Lock()
	finished := r.Whole[p.String()]
	r.saving.Unlock()
	if !finished {
		return "", nil
	}
	return r.hosts[p.uri].Volume(p.pool, p.name)
}

// provide makes a volume unless it is whole.
func (r *run) provide(p place, create func() (string, error)) (string, error) {
	path, err := r.whole(p)
	if path != "" || err != nil {
		return path, err
	}
	if err = r.record(func() { delete(r.Whole, p.String()) }); err == nil {
		path, err = create()
	}
	if err == nil {
		err = r.record(func() { r.Whole[p.String()] = true })
	}
	return path, err
}

func (r *run) ensurePools() error {
	for uri, host := range r.hosts {
		if r.usesOwnPool(uri) {
			if err := host.EnsurePool(render.Pool(r.State)); err != nil {
				return err
			}
		}
	}
	return nil
}

// blank reports whether n has neither a machine nor a disk, and so would start from nothing.
func (r *run) blank(n spec.Node) (bool, error) {
	if r.exists(n) {
		return false, nil
	}
	disk, err := r.whole(r.placeOf(n, render.DiskVolume(n)))
	return disk == "" && err == nil, err
}

// provideImages puts an image in each pool where a disk is still to be made.
func (r *run) provideImages(ctx context.Context) error {
	if err := inTurn(ctx, r.ensurePools, r.discardOutdatedBalancers, r.discardUnused); err != nil {
		return err
	}
	for _, n := range nodesWhere(r.Cluster, func(n spec.Node) bool { return !retired(r.State, n) && !r.held(n) }) {
		blank, err := r.blank(n)
		if blank {
			_, _, err = r.provideBase(ctx, n)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// discardUnused removes what holds nothing to lose: a machine of another size that has not got to run, and one whose removal had begun.
func (r *run) discardUnused() error {
	for _, n := range nodesWhere(r.Cluster, func(n spec.Node) bool { return !r.held(n) && !retired(r.State, n) }) {
		unused := !r.Booted || r.arrives(n) && r.step(n) == state.Joining && !r.runs(n)
		if made, known := r.Machines[n.Name]; known && unused && made.Size != n.Size || r.step(n) == state.Removing {
			if err := r.removeMachine(n); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkMasterDisks keeps an empty master from booting, since etcd would not take it in.
func (r *run) checkMasterDisks() error {
	for _, n := range nodesWhere(r.Cluster, func(n spec.Node) bool {
		return isMaster(n) && r.Bootstrapped && !r.held(n) && r.step(n) != state.Joining
	}) {
		if blank, err := r.blank(n); blank || err != nil {
			return cmp.Or(err, fmt.Errorf("%s has lost its disk; put back the volume %s, or have `lbcluster roll %[1]s` make it anew; without a quorum, that takes `lbcluster restore`",
				n.Name, r.Volume(render.DiskVolume(n))))
		}
	}
	return nil
}

// discardOutdatedBalancers lets a wrong image or package be corrected, until the nodes depend on them.
func (r *run) discardOutdatedBalancers() error {
	if r.Booted {
		return nil
	}
	path, _ := agentPackage(r.Cluster) // it has been found before
	inputs := fingerprint(r.Cluster.LoadBalancer.Image) + fingerprint(path)
	for _, n := range nodesWhere(r.Cluster, isBalancer) {
		if r.BalancersOf != "" && r.BalancersOf != inputs {
			r.show.Say("making " + n.Name + " anew, as its image or package has changed")
			if err := r.removeMachine(n); err != nil {
				return err
			}
		}
	}
	return r.record(func() { r.BalancersOf = inputs })
}

// define keeps a disk that exists, so that a machine which somebody undefined comes back as it was.
func (r *run) define(ctx context.Context, n spec.Node) error {
	_, exists := r.machine(n)
	if exists && (r.Booted || isBalancer(n)) {
		return nil
	}
	r.show.Update("defining " + n.Name)
	content, err := r.firstBoot(n)
	blank, failure := r.blank(n)
	if err = errors.Join(err, failure); err == nil && blank {
		err = r.record(func() { r.Machines[n.Name] = r.newMachine(n) })
	}
	if err != nil {
		return err
	}
	n.Size = cmp.Or(r.Machines[n.Name].Size, n.Size)
	// Also for a node that exists and has never run, as its certificates may have been renewed.
	host, boot, disk := r.hostOf(n), r.placeOf(n, render.BootVolume(n)), r.placeOf(n, render.DiskVolume(n))
	bootPath, err := host.Upload(boot.pool, boot.name, bytes.NewReader(content), int64(len(content)))
	if err != nil || exists {
		return err
	}
	diskPath, err := r.provide(disk, func() (string, error) {
		base, least, err := r.provideBase(ctx, n)
		if err != nil {
			return "", err
		}
		return host.Overlay(disk.pool, disk.name, base, max(least, uint64(n.Size.DiskSize)<<30))
	})
	if err != nil {
		return err
	}
	return host.Define(render.Domain(r.State, n, diskPath, bootPath))
}

// adoptMachines notes those with our mark that a state from a backup does not know. They are taken to be as the file says.
func (at *site) adoptMachines() {
	for _, n := range nodesWhere(at.Cluster, at.exists) {
		if _, known := at.Machines[n.Name]; !known {
			at.Machines[n.Name] = state.Machine{Size: n.Size, Generation: n.Generation}
		}
	}
}

func (r *run) newMachine(n spec.Node) state.Machine {
	made := state.Machine{Size: n.Size, Generation: n.Generation, Image: imageOf(r.State, n)}
	if r.Installed {
		made.Step = state.Joining
	}
	return made
}

func (r *run) firstBoot(n spec.Node) ([]byte, error) {
	login, err := r.LoginKey()
	hostKey, failure := r.HostKey(n.Name)
	if err = errors.Join(err, failure); err != nil {
		return nil, err
	}
	if isBalancer(n) {
		return render.Seed(r.State, n, login, hostKey)
	}
	role := n.Role
	if role == spec.RoleInfra {
		role = spec.RoleWorker
	}
	base, err := os.ReadFile(r.Dir.Path(installFolder, string(role)+".ign"))
	if err != nil {
		return nil, err
	}
	return render.Ignition(base, n, hostKey)
}

func (r *run) defineAll(ctx context.Context, nodes []spec.Node) error {
	for _, n := range nodes {
		if err := cmp.Or(ctx.Err(), r.define(ctx, n)); err != nil {
			return err
		}
	}
	return nil
}

// startAll starts them side by side, and reports whether any runs.
func (r *run) startAll(nodes []spec.Node) (anyRuns bool, err error) {
	var started atomic.Bool
	err = each(nodes, func(n spec.Node) error {
		err := r.hostOf(n).Start(r.MachineMark(n.Name))
		started.CompareAndSwap(false, err == nil)
		return err
	})
	return started.Load(), err
}

func (at *site) removeMachine(n spec.Node) error {
	host, boot, disk := at.hostOf(n), at.placeOf(n, render.BootVolume(n)), at.placeOf(n, render.DiskVolume(n))
	// The machine last, since a plan sees only that.
	if err := host.PowerOff(at.MachineMark(n.Name)); err != nil {
		return err
	}
	if err := errors.Join(host.RemoveVolume(boot.pool, boot.name), host.RemoveVolume(disk.pool, disk.name)); err != nil {
		return err
	}
	if at.exists(n) {
		delete(at.surveys[host.URI].Domains, at.Resource(n.Name))
	}
	return host.RemoveDomain(at.MachineMark(n.Name))
}
