package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/routedlb/routedlb/cluster/internal/kube"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

func (x *restoration) note() error {
	return x.record(func() {
		x.State.Restore, x.Stopped = new(x.Restore), false
		for _, n := range x.lost {
			x.SetStep(n.Name, state.Removing)
		}
		for _, n := range x.survivors {
			x.SetStep(n.Name, state.Settled)
		}
		if x.verified != nil {
			x.SSHKeys = x.verified.SSHKeys
		}
	})
}

// newProcedure reports whether the operator brings the other members back by itself.
func (x *restoration) newProcedure() bool { return x.version.Since(4, 18) }

func (x *restoration) restoreEtcd(ctx context.Context) error {
	fence := func() error {
		return each(x.lost, func(n spec.Node) error {
			_, err := x.hostOf(n).ShutDown(x.MachineMark(n.Name))
			return errors.Join(err, x.hostOf(n).PowerOff(x.MachineMark(n.Name)))
		})
	}
	if x.Restored {
		return inTurn(ctx, x.note, fence)
	}
	limited, cancel := context.WithTimeout(ctx, x.options.Timeout)
	defer cancel()
	on, err := masterOf(x.State, where(x.survivors, func(n spec.Node) bool { return n.Name == x.On })[0])
	if err != nil {
		return err
	}
	x.show.Update("sending the backup to " + x.On)
	return inTurn(ctx, func() error { return on.Receive(limited, x.verified.Folder, x.verified.ForEtcd()) }, func() error { return x.relist(ctx) }, x.note, fence, func() error {
		x.show.Say("stopping etcd")
		return each(x.survivors, func(n spec.Node) error { return x.stopEtcd(limited, n) })
	}, func() error {
		x.show.Say("restoring on " + x.On)
		return on.Restore(limited)
	}, func() error {
		x.Restored = true
		return x.note()
	})
}

// relist puts back into the load balancers a survivor that a roll was taking out.
func (x *restoration) relist(ctx context.Context) error {
	leaving := where(x.survivors, x.atStep(state.Draining, state.Unlisting))
	if len(leaving) == 0 {
		return nil
	}
	return inTurn(ctx, func() error { return x.setStep(state.Draining, leaving...) }, func() error { return x.configureBalancers(ctx, x.runningBalancers()) })
}

func (x *restoration) stopEtcd(ctx context.Context, n spec.Node) error {
	switch m, err := masterOf(x.State, n); {
	case err != nil:
		return err
	case x.newProcedure() && x.Cluster.Master.Count > 1:
		return m.DisableEtcd(ctx)
	case n.Name != x.On:
		return m.StopControlPlane(ctx)
	}
	return nil
}

func (x *restoration) restartKubelets(ctx context.Context, nodes []spec.Node) error {
	return each(nodes, func(n spec.Node) error {
		_, err := runOn(ctx, x.State, n, "systemctl restart kubelet")
		return err
	})
}

func (x *restoration) awaitRestoredAPI(ctx context.Context) error {
	if !x.newProcedure() {
		if err := x.restartKubelets(ctx, x.survivors); err != nil {
			return err
		}
	}
	return inTurn(ctx, func() error { return x.await(ctx, "waiting for the API", func() error { return x.askAPI(ctx) }) },
		func() error { return x.setQuorumGuard(ctx, false) })
}

func (x *restoration) rebuildMasters(ctx context.Context) error {
	masters := nodesWhere(x.Cluster, isMaster)
	x.csrs.Attended = true
	err := inTurn(ctx, func() error { return x.dismiss(ctx, x.lost) }, func() error { return x.boot(ctx, masters) }, x.survey,
		func() error { return x.reconcileNodes(ctx) }, func() error { return x.awaitNodes(ctx, masters) })
	for _, operator := range kube.Operators {
		if err == nil && !x.newProcedure() && len(masters) > 1 {
			var least int
			err = inTurn(ctx, func() error {
				return x.awaitAPI(ctx, "redeploying "+string(operator), func(client *kube.Client) (err error) {
					least, err = client.Redeploy(ctx, operator)
					return err
				})
			}, func() error { return x.awaitDeployed(ctx, operator, least) })
		}
	}
	if err != nil {
		return err
	}
	return x.awaitControlPlane(ctx)
}

func (x *restoration) runningNodes() []spec.Node {
	return nodesWhere(x.Cluster, func(n spec.Node) bool { return n.Joins() && x.runs(n) && !x.held(n) })
}

// reconcileNodes removes the Nodes that have left since the backup. Those that have joined since register only when their kubelet starts.
func (x *restoration) reconcileNodes(ctx context.Context) error {
	var unknown []spec.Node
	err := x.awaitAPI(ctx, "comparing the Nodes with the machines", func(client *kube.Client) error {
		nodes, err := client.Nodes(ctx)
		for name := range nodes {
			if n, surplus := x.Cluster.Surplus(name); surplus && !x.exists(n) {
				x.show.Say("deleting the Node " + name + ", whose machine is gone")
				err = errors.Join(err, client.DeleteNode(ctx, name))
			}
		}
		unknown = where(x.runningNodes(), func(n spec.Node) bool { return nodes[n.Name] == nil && x.step(n) != state.Joining })
		return err
	})
	if err != nil {
		return err
	}
	if err := x.restartKubelets(ctx, unknown); err != nil {
		x.show.Say("warning: " + err.Error())
	}
	return nil
}

// recoverNodes does not fail for a broken worker, which is a roll's to mend.
func (x *restoration) recoverNodes(ctx context.Context) error {
	err := inTurn(ctx, func() error { return x.configureBalancers(ctx, x.runningBalancers()) },
		func() error {
			return x.uncordon(ctx, nodesWhere(x.Cluster, x.atStep(state.Settled, state.Queued, state.Joining)))
		})
	// The backup may have brought back a key that has been taken away since.
	if err == nil && !slices.Equal(x.SSHKeys, x.Cluster.SSHKeys) {
		err = x.authorizeKeys(ctx)
	}
	if err != nil {
		return err
	}
	if err := x.awaitRejoined(ctx, x.runningNodes()); ctx.Err() != nil {
		return err
	} else if err != nil {
		x.show.Say("warning: the control plane is restored, but " + err.Error())
	}
	// In one write: until the restore has ended, only their step tells the new masters from lost ones.
	x.State.Restore = nil
	return x.setStep(state.Settled, nodesWhere(x.Cluster, isMaster)...)
}
