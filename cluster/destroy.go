package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/cluster/internal/render"
	"github.com/routedlb/routedlb/cluster/internal/router"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// Destroy removes all that the cluster in dir made, once confirm has agreed. The state goes last, so it can be run again.
func Destroy(ctx context.Context, dir string, confirm func(*spec.Cluster) error, progress Progress) error {
	// Read first, since the lock would make the folder.
	if _, err := state.Read(stateDir(dir)); err != nil {
		return err
	}
	release, err := state.Lock(stateDir(dir))
	if err != nil {
		return err
	}
	defer release()
	s, err := state.Read(stateDir(dir))
	if err != nil {
		return err
	}
	at, err := open(s)
	defer at.close()
	if err == nil {
		err = confirm(s.Cluster)
	}
	if err != nil {
		return err
	}
	if err := publish(ctx, s, nil, progress); err != nil {
		return fmt.Errorf("%w\nif that provider is gone, take dns out of the file and run `lbcluster dns --remove` first", err)
	}
	s.Destroying = true
	if err := s.Save(); err != nil {
		return err
	}
	if err := at.dismantle(ctx, progress); err != nil {
		return fmt.Errorf("%w\nrun `lbcluster destroy` again to remove the rest", err)
	}
	return s.Dir.Remove(slices.Concat([]string{installFolder, logsFolder, stagingFolder}, router.Files)...)
}

func (at *site) dismantle(ctx context.Context, progress Progress) error {
	if err := unschedule(ctx, at.State); err != nil {
		return err
	}
	for _, n := range slices.Backward(at.Nodes()) {
		if _, exists := at.machine(n); exists {
			progress.Say("removing " + at.Resource(n.Name))
		}
		if err := errors.Join(ctx.Err(), at.hostOf(n).RemoveDomain(at.MachineMark(n.Name))); err != nil {
			return err
		}
	}
	progress.Say("removing the disks and networks")
	for _, d := range at.Cluster.Domains {
		if err := errors.Join(at.removeVolumes(&d), at.hosts[d.URI].RemoveNetwork(at.NetworkMark(d.Name))); err != nil {
			return err
		}
	}
	for uri, host := range at.hosts {
		pool := render.Pool(at.State)
		left, err := host.RemovePool(pool.UUID)
		if err != nil {
			return err
		}
		if left != nil {
			progress.Say(fmt.Sprintf("kept the pool %s on %s, where others have put %s", pool.Name, uri, strings.Join(left, ", ")))
		}
	}
	// Last, since its rules guard the networks.
	if !at.Routed {
		return nil
	}
	if os.Geteuid() != 0 {
		return errors.New("removing the cluster's routes takes root; use sudo")
	}
	return router.Remove(ctx, at.State)
}

func (at *site) removeVolumes(d *spec.Domain) error {
	host, name := at.hosts[d.URI], render.PoolName(at.State, d)
	pool, exists := at.surveys[d.URI].Pools[name]
	if own := render.Pool(at.State); !exists || d.Pool == "" && pool.UUID != own.UUID {
		return nil
	} else if d.Pool == "" {
		if err := host.EnsurePool(own); err != nil {
			return err
		}
	}
	volumes, err := host.Volumes(name)
	for _, volume := range volumes {
		// The cluster's own pool is a folder, which shows as a volume in the pool around it.
		if strings.HasPrefix(volume, at.Volume("")) && volume != filepath.Base(render.Pool(at.State).Target.Path) {
			err = errors.Join(err, host.RemoveVolume(name, volume))
		}
	}
	return err
}
