package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/cluster/internal/kube"
	"github.com/routedlb/routedlb/cluster/internal/master"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

func masterOf(s *state.State, n spec.Node) (master.Master, error) {
	machine, err := remoteOf(s, n)
	return master.Master{Machine: machine}, err
}

// onAMaster tries those that are not being replaced, until one succeeds.
func (at *site) onAMaster(except string, do func(spec.Node, master.Master) error) error {
	var errs []error
	for _, n := range nodesWhere(at.Cluster, func(n spec.Node) bool { return isMaster(n) && n.Name != except && !at.held(n) }) {
		m, err := masterOf(at.State, n)
		if err == nil {
			err = do(n, m)
		}
		if err == nil {
			return nil
		}
		errs = append(errs, fmt.Errorf("%s: %w", n.Name, err))
	}
	return cmp.Or(errors.Join(errs...), errors.New("there is no other master"))
}

// etcdHealth is etcd, by the masters' names.
type etcdHealth struct {
	// unwell are no healthy members, and strangers are members that are no masters.
	unwell          []string
	size, strangers int
}

func (at *site) health(ctx context.Context, except string) (h etcdHealth, _ error) {
	var members []master.Member
	err := at.onAMaster(except, func(_ spec.Node, m master.Master) (err error) {
		members, err = m.Members(ctx)
		return err
	})
	h.size, h.strangers = len(members), len(members)
	for _, n := range nodesWhere(at.Cluster, isMaster) {
		i := slices.IndexFunc(members, func(m master.Member) bool { return m.Address == n.IP })
		if i >= 0 {
			h.strangers--
		}
		if i < 0 || !members[i].Healthy {
			h.unwell = append(h.unwell, n.Name)
		}
	}
	return h, err
}

func (at *site) checkMembers(ctx context.Context, masters ...spec.Node) error {
	h, err := at.health(ctx, "")
	unwell := namesOf(where(masters, func(n spec.Node) bool { return slices.Contains(h.unwell, n.Name) }))
	return cmp.Or(err, problemIf(unwell != nil, "etcd has no healthy member on %s", strings.Join(unwell, ", ")), problemIf(h.strangers > 0, "etcd has members that are no masters"))
}

// checkQuorumWithout gives up a healthy member only while all are, and a failed one while the others have a majority.
func (r *run) checkQuorumWithout(ctx context.Context, n spec.Node) error {
	r.show.Update("asking etcd for its health")
	h, err := r.health(ctx, n.Name)
	others := slices.DeleteFunc(slices.Clone(h.unwell), func(name string) bool { return name == n.Name })
	switch healthy := r.Cluster.Master.Count - 1 - len(others); {
	case err != nil:
		return fmt.Errorf("%s stays, as no other master can show that etcd has a quorum:\n%w\nstart them with `lbcluster apply`; for a quorum that is lost, see `lbcluster restore --help`", n.Name, err)
	case healthy == 0:
		return fmt.Errorf("%s stays, as etcd has no quorum; start the masters with `lbcluster apply`, or see `lbcluster restore --help`", n.Name)
	case h.strangers > 0:
		return fmt.Errorf("%s stays, as etcd has members that are no masters; remove those with etcdctl", n.Name)
	case healthy <= h.size/2, len(others) > 0 && len(others) == len(h.unwell):
		return fmt.Errorf("%s stays, as etcd is down on %s and its quorum would be at risk; mend or replace that first", n.Name, strings.Join(others, ", "))
	}
	return nil
}

func (r *run) removeMember(ctx context.Context, n spec.Node) error {
	return r.await(ctx, "taking "+n.Name+" out of etcd", func() error {
		return r.onAMaster(n.Name, func(_ spec.Node, m master.Master) error { return m.RemoveMember(ctx, n.IP) })
	})
}

func (r *run) setQuorumGuard(ctx context.Context, on bool) error {
	if r.Cluster.Master.Count == 1 {
		return nil
	}
	return r.awaitAPI(ctx, "turning the quorum guard "+map[bool]string{true: "on", false: "off"}[on], func(client *kube.Client) error { return client.SetQuorumGuard(ctx, on) })
}

func (r *run) awaitDeployed(ctx context.Context, operator kube.Operator, least int) error {
	return r.awaitAPI(ctx, "waiting for the operators", func(client *kube.Client) error {
		return client.Deployed(ctx, operator, least, namesOf(nodesWhere(r.Cluster, func(n spec.Node) bool { return isMaster(n) && !r.held(n) })))
	})
}

// awaitControlPlane returns once etcd has every master, the static pods are current, and the guard is on again.
func (r *run) awaitControlPlane(ctx context.Context) error {
	err := r.await(ctx, "waiting for etcd", func() error { return r.checkMembers(ctx, nodesWhere(r.Cluster, isMaster)...) })
	for _, operator := range kube.Operators {
		if err == nil {
			err = r.awaitDeployed(ctx, operator, 0)
		}
	}
	if err != nil {
		return err
	}
	return r.setQuorumGuard(ctx, true)
}
