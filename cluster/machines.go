package cluster

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/routedlb/routedlb/cluster/internal/images"
	"github.com/routedlb/routedlb/cluster/internal/render"
	"github.com/routedlb/routedlb/cluster/spec"
)

// baseImage is what disks are laid over.
type baseImage struct {
	file, volume string
	size         uint64
}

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

// provideImages puts an image in each pool where a disk is still to be made.
func (r *run) provideImages(ctx context.Context) error {
	for uri, host := range r.hosts {
		if r.usesOwnPool(uri) {
			if err := host.EnsurePool(render.Pool(r.State)); err != nil {
				return err
			}
		}
	}
	if err := r.discardOutdatedBalancers(); err != nil {
		return err
	}
	for _, n := range r.Cluster.Inventory() {
		if _, exists := r.machine(n); exists || retired(r.State, n) {
			continue
		}
		disk, err := r.whole(r.placeOf(n, render.DiskVolume(n)))
		if disk == "" && err == nil {
			if n.Role == spec.RoleMaster && r.Bootstrapped {
				return fmt.Errorf("%s has lost its disk, and an empty one would not rejoin etcd; put back the volume %s", n.Name, r.Volume(render.DiskVolume(n)))
			}
			_, _, err = r.provideBase(ctx, n)
		}
		if err != nil {
			return err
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
			delete(r.surveys[r.Cluster.DomainOf(n).URI].Domains, r.Resource(n.Name))
		}
	}
	return r.record(func() { r.BalancersOf = inputs })
}

// fingerprint changes with a URL, or with a file's path or content.
func fingerprint(source string) string {
	if info, err := os.Stat(source); err == nil {
		source = fmt.Sprint(source, info.Size(), info.ModTime().UnixNano())
	}
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(source)))
}

func (r *run) provideBase(ctx context.Context, n spec.Node) (path string, size uint64, err error) {
	base, known := r.bases[isBalancer(n)]
	if !known {
		if base, err = r.findImage(ctx, isBalancer(n)); err != nil {
			return "", 0, err
		}
		r.bases[isBalancer(n)] = base
	}
	p := r.placeOf(n, base.volume)
	path, err = r.provide(p, func() (string, error) {
		file, err := os.Open(base.file)
		if err != nil {
			return "", err
		}
		defer file.Close()
		defer context.AfterFunc(ctx, func() { file.Close() })()
		info, err := file.Stat()
		if err != nil {
			return "", err
		}
		return r.hosts[p.uri].Upload(p.pool, p.name, images.Counted(file, func(done int64) {
			r.show.Update(fmt.Sprintf("uploading to %s: %s", p.pool, images.Share(done, info.Size())))
		}), info.Size())
	})
	return path, base.size, err
}

func (r *run) findImage(ctx context.Context, forBalancers bool) (base baseImage, err error) {
	lb := r.Cluster.LoadBalancer
	var source images.Source
	switch {
	case forBalancers && spec.IsURL(lb.Image):
		source = images.Source{URL: lb.Image, SHA256: lb.ImageSHA256}
	case forBalancers:
		if base.file, err = lb.Image, checkBalancerImage(r.Cluster); err == nil {
			err = images.Verify(lb.Image, lb.ImageSHA256)
		}
	case r.Cluster.NodeImage != "":
		base.file = r.Cluster.NodeImage
	default:
		source, err = installerOf(r.State).Image(ctx)
	}
	if err == nil && base.file == "" {
		var cache string
		if cache, err = os.UserCacheDir(); err == nil {
			base.file, err = images.Cache{Dir: filepath.Join(cache, "lbcluster"), Progress: r.show.Update}.Fetch(ctx, source)
		}
	}
	if err != nil {
		return base, err
	}
	// A file that has changed gets another volume, since disks lie over the old one.
	base.volume = "base-" + fingerprint(base.file) + ".qcow2"
	base.size, err = images.VirtualSize(base.file)
	return base, err
}

// define keeps a disk that exists, so that a machine which somebody undefined comes back as it was.
func (r *run) define(ctx context.Context, n spec.Node) error {
	_, exists := r.machine(n)
	if exists && (r.Booted || isBalancer(n)) {
		return nil
	}
	r.show.Update("defining " + n.Name)
	content, err := r.firstBoot(n)
	if err != nil {
		return err
	}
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
	return host.RemoveDomain(at.MachineMark(n.Name))
}
