package cluster

import (
	"context"
	"fmt"

	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// untouched reports whether the machine that a roll is to replace is still there. A new one counts if the file has changed again.
func (at *site) untouched(n spec.Node) bool {
	return at.step(n) != state.Removing && (at.step(n) != state.Joining || at.differences(n) != "")
}

// replace makes nodes of one role anew, from wherever an earlier run stopped. retire readies one for its removal.
func (r *run) replace(ctx context.Context, nodes []spec.Node, retire func(context.Context, spec.Node) error) error {
	if err := inTurn(ctx, r.survey, r.ensurePools, r.MakeKeys, func() error { return r.provideFor(ctx, nodes) }); err != nil {
		return err
	}
	old := where(nodes, r.untouched)
	for _, n := range old {
		if err := retire(ctx, n); err != nil {
			return err
		}
	}
	err := r.record(func() {
		for _, n := range old {
			r.enlist(n, state.Removing)
			r.SetStep(n.Name, state.Removing)
		}
	})
	if err != nil {
		return err
	}
	return inTurn(ctx,
		func() error { return r.dismiss(ctx, where(nodes, r.atStep(state.Removing))) },
		func() error { return r.boot(ctx, nodes) }, r.survey,
		func() error { return r.awaitReturn(ctx, nodes) },
		func() error { return r.setStep(state.Settled, nodes...) })
}

// provideFor has at hand all that the successors of nodes need.
func (r *run) provideFor(ctx context.Context, nodes []spec.Node) error {
	for _, n := range where(nodes, func(n spec.Node) bool { return r.untouched(n) || r.step(n) == state.Removing }) {
		_, err := r.firstBoot(n)
		if err == nil && isBalancer(n) {
			_, err = agentPackage(r.Cluster)
		}
		if err == nil {
			_, _, err = r.provideBase(ctx, n)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkSpare fails unless the cluster can do without n just now.
func (r *run) checkSpare(ctx context.Context, n spec.Node) error {
	if isBalancer(n) {
		return r.checkOthersAdvertise(ctx, n)
	}
	if isMaster(n) {
		if err := r.checkQuorumWithout(ctx, n); err != nil {
			return err
		}
	}
	return r.checkAPI(ctx)
}

// retire checks again at its end, since a drain can take long.
func (r *run) retire(ctx context.Context, n spec.Node) error {
	err := r.checkSpare(ctx, n)
	if err == nil && isMaster(n) {
		err = r.backUpOrFallBack(ctx)
	}
	if err == nil {
		err = r.record(func() {
			r.enlist(n, state.Draining)
			r.SetStep(n.Name, state.Draining)
		})
	}
	if err != nil {
		return err
	} else if isBalancer(n) {
		return r.drainBalancer(ctx, n)
	}
	if err := inTurn(ctx, func() error { return r.takeOut(ctx, n) }, func() error { return r.checkSpare(ctx, n) }); err != nil || !isMaster(n) {
		return err
	}
	// Until its member is removed it may be started again, and may be what a quorum lacks.
	return inTurn(ctx, func() error { return r.shutDown(ctx, n) }, func() error { return r.removeMember(ctx, n) })
}

// dismiss removes machines of one role, and all that the cluster knows of them.
func (r *run) dismiss(ctx context.Context, nodes []spec.Node) error {
	err := r.shutDown(ctx, nodes...)
	for _, n := range nodes {
		if err == nil && isMaster(n) {
			err = r.setQuorumGuard(ctx, false)
		}
		if err == nil && n.Joins() {
			err = r.forget(ctx, []spec.Node{n})
		}
		if err == nil {
			r.show.Say("removing " + r.Resource(n.Name) + ", and making it anew")
			err = r.removeMachine(n)
		}
	}
	return err
}

func (r *run) awaitReturn(ctx context.Context, nodes []spec.Node) error {
	n := nodes[0]
	if isBalancer(n) {
		return r.awaitBalancer(ctx, n)
	}
	err := inTurn(ctx, func() error { return r.configureBalancers(ctx, r.runningBalancers()) }, func() error { return r.awaitNodes(ctx, nodes) })
	if err != nil || !isMaster(n) {
		return err
	}
	if err := r.await(ctx, "waiting for etcd", func() error { return r.checkMembers(ctx, n) }); err != nil {
		return err
	}
	// With another master down, the operators cannot finish.
	if err := persist(ctx, 2*lookLimit, always, func() error { return r.checkMembers(ctx, nodesWhere(r.Cluster, isMaster)...) }); err != nil {
		r.show.Say(fmt.Sprintf("warning: %v; the quorum guard stays off until `lbcluster roll` has replaced that master", err))
		return ctx.Err()
	}
	return inTurn(ctx, func() error { return r.awaitControlPlane(ctx) }, func() error { return r.awaitAPIServer(ctx, n) })
}
