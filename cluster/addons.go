package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/routedlb/routedlb/cluster/internal/kube"
)

// addonLimit is for a CRD to be established, or an add-on's operator to bring its own.
const addonLimit = 2 * time.Minute

// outdatedAddons returns the folders that Apply would change something of. The API server judges that, in a dry run.
func (at *site) outdatedAddons(ctx context.Context) (folders []string, _ error) {
	manifests, err := kube.ReadManifests(at.Cluster.Addons)
	if err != nil || manifests == nil {
		return nil, err
	}
	if !at.Installed {
		return at.Cluster.Addons, nil
	}
	client, unanswered := at.connect()
	if unanswered != nil {
		return nil, unanswered
	}
	applier := client.NewApplier()
	for _, m := range manifests {
		if slices.Contains(folders, m.Folder) {
			continue
		}
		var inForce bool
		if unanswered == nil {
			inForce, unanswered = applier.InForce(ctx, m)
		}
		if !inForce {
			folders = append(folders, m.Folder)
		}
	}
	return folders, nil
}

// applyAddons goes on past one that fails, since it may wait for a later one.
func (r *run) applyAddons(ctx context.Context) error {
	left, err := kube.ReadManifests(r.Cluster.Addons)
	client, failure := r.connect()
	if err = errors.Join(err, failure); err != nil {
		return err
	}
	applier, total := client.NewApplier(), len(left)
	var refused []error
	err = persist(ctx, min(addonLimit, r.options.Timeout), always, func() error {
		if err := r.askAPI(ctx); err != nil {
			return err
		}
		var waiting []error
		left = slices.DeleteFunc(left, func(m kube.Manifest) bool {
			r.show.Update("applying " + m.String())
			err := applier.Apply(ctx, m)
			if err == nil {
				return true
			}
			if named := m.Explain(err); kube.Hopeless(err) {
				refused = append(refused, named)
			} else {
				waiting = append(waiting, named)
			}
			return kube.Hopeless(err)
		})
		return errors.Join(waiting...)
	})
	r.show.Say(fmt.Sprintf("applied %d of %d objects", total-len(left)-len(refused), total))
	return errors.Join(append(refused, err)...)
}
