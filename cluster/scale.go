package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/routedlb/routedlb/cluster/internal/csr"
	"github.com/routedlb/routedlb/cluster/internal/kube"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// held reports whether n is a roll's or a restore's to make anew, and so nobody else's to start.
func (at *site) held(n spec.Node) bool {
	return at.step(n) == state.Removing && (isMaster(n) || slices.Contains(at.Rolling, n.Name))
}

// arrives reports whether Apply has yet to see n at work: it is new, or is counted again after it had begun to leave.
func (at *site) arrives(n spec.Node) bool {
	return at.step(n) != state.Settled && !isMaster(n) && !slices.Contains(at.Rolling, n.Name)
}

// addNodes starts the nodes of an installed cluster, and then makes those that it lacks.
func (r *run) addNodes(ctx context.Context) error {
	var old, fresh []spec.Node
	for _, n := range nodesWhere(r.Cluster, func(n spec.Node) bool { return n.Joins() && !r.held(n) }) {
		switch blank, err := r.blank(n); {
		case err != nil:
			return err
		case !blank:
			old = append(old, n)
		case !isMaster(n):
			fresh = append(fresh, n)
		}
	}
	if err := inTurn(ctx, func() error { return r.boot(ctx, old) }, r.checkMasterDisks); err != nil || fresh == nil {
		return err
	}
	if slices.ContainsFunc(fresh, func(n spec.Node) bool { return r.Cluster.DomainOf(n).Router != nil }) {
		r.show.Say("the site's DHCP and DNS must serve the new site-records.conf, which `lbcluster render` writes")
	}
	return inTurn(ctx, func() error { return r.forget(ctx, fresh) }, func() error { return r.boot(ctx, fresh) })
}

func (r *run) boot(ctx context.Context, nodes []spec.Node) error {
	if err := r.defineAll(ctx, nodes); err != nil {
		return err
	}
	_, err := r.startAll(nodes)
	return err
}

// forget takes what the cluster knows of machines that are off for good. A client CSR is approved only for a Node that is absent.
func (r *run) forget(ctx context.Context, nodes []spec.Node) error {
	return r.awaitAPI(ctx, "clearing away what the API has of "+strings.Join(namesOf(nodes), ", "), func(client *kube.Client) error {
		for _, n := range nodes {
			err := inTurn(ctx, func() error { return r.csrs.Forget(ctx, n.Name) }, func() error { return client.DeleteNode(ctx, n.Name) })
			if err == nil && isMaster(n) {
				err = client.DeleteEtcdSecrets(ctx, n.Name)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *run) awaitNewNodes(ctx context.Context) error {
	arriving := nodesWhere(r.Cluster, r.arrives)
	joining := where(arriving, spec.Node.Joins)
	err := inTurn(ctx, func() error { return r.setStep(state.Joining, arriving...) }, r.survey, func() error { return r.configureBalancers(ctx, r.runningBalancers()) })
	if err == nil && len(joining) == 0 {
		r.approveLate(ctx)
	} else if err == nil {
		err = inTurn(ctx, func() error { return r.awaitNodes(ctx, joining) }, func() error { return r.uncordon(ctx, joining) })
	}
	if err != nil {
		return err
	}
	return r.setStep(state.Settled, arriving...)
}

func (r *run) uncordon(ctx context.Context, nodes []spec.Node) error {
	return r.awaitAPI(ctx, "letting pods onto the nodes", func(client *kube.Client) error { return client.Uncordon(ctx, namesOf(nodes)...) })
}

// awaitNodes approves CSRs until each is Ready and has been heard from since: after a restore or a cold start, Ready is only what was stored.
func (r *run) awaitNodes(ctx context.Context, nodes []spec.Node) error {
	var first map[string]string
	err := r.awaitAPI(ctx, "waiting for the nodes", func(client *kube.Client) error {
		lacking, err := r.csrs.Pass(ctx)
		beats, failure := client.Heartbeats(ctx)
		if err = cmp.Or(err, failure); err != nil {
			return err
		}
		if first == nil {
			first = beats
		}
		var lacks csr.Lacks
		for _, n := range nodes {
			counts := func(l csr.Lack) bool {
				return l.Node == n.Name && (l.What != csr.NoServingCertificate || r.step(n) == state.Joining)
			}
			if at := slices.IndexFunc(lacking, counts); at >= 0 {
				lacks = append(lacks, lacking[at])
			} else if beats[n.Name] == first[n.Name] {
				lacks = append(lacks, csr.Lack{Node: n.Name, What: "has not been heard from"})
			}
		}
		return problemIf(lacks != nil, "%s", lacks)
	})
	if err != nil {
		return fmt.Errorf("%w; `lbcluster console NODE` shows a machine's boot", err)
	}
	return nil
}

// takeOut cordons a node, moves its pods away, and has every load balancer leave it alone.
func (r *run) takeOut(ctx context.Context, n spec.Node) error {
	return inTurn(ctx, func() error {
		return r.awaitAPI(ctx, "draining "+n.Name, func(client *kube.Client) error {
			// The pods of a machine that is off have ended, whatever their budgets say.
			if err := client.Cordon(ctx, n.Name); err != nil || !r.runs(n) {
				return err
			}
			return client.Evict(ctx, n.Name)
		})
	},
		func() error { return r.setStep(state.Unlisting, n) },
		func() error { return r.configureBalancers(ctx, r.runningBalancers()) },
		func() error { return r.awaitQuiet(ctx, n) })
}

// quietLimit is for requests. Watches stay open for hours, and their clients connect again.
const quietLimit = 30 * time.Second

func (r *run) awaitQuiet(ctx context.Context, n spec.Node) error {
	r.show.Update("waiting for the connections to " + n.Name + " to end")
	err := each(r.runningBalancers(), func(via spec.Node) error {
		lb, err := balancerOf(r.State, via)
		if err != nil || !r.runs(n) {
			return err
		}
		return persist(ctx, quietLimit, always, func() error {
			open, err := lb.ConnectionsTo(ctx, n.IP)
			return cmp.Or(err, problemIf(open > 0, "%d are open", open))
		})
	})
	if err != nil && ctx.Err() == nil {
		r.show.Say("connections to " + n.Name + " that are still open will be cut")
	}
	return ctx.Err()
}

// removeNode is for one that the file no longer counts.
func (r *run) removeNode(ctx context.Context, n spec.Node) error {
	err := r.survey()
	if err == nil && r.step(n) != state.Removing {
		err = inTurn(ctx, func() error { return r.setStep(state.Draining, n) }, func() error { return r.takeOut(ctx, n) })
	}
	if err != nil {
		return err
	}
	return inTurn(ctx,
		func() error { return r.setStep(state.Removing, n) },
		func() error { return r.shutDown(ctx, n) },
		func() error { return r.forget(ctx, []spec.Node{n}) },
		func() error { return r.removeMachine(n) },
		func() error { return r.record(func() { delete(r.Machines, n.Name) }) },
		func() error { return r.setStep(state.Settled) },
		func() error { return r.ForgetHostKey(n.Name) },
		r.ensureNetworks,
		func() error { return r.keepRecords(ctx) },
		func() error { return r.configureBalancers(ctx, r.runningBalancers()) })
}
