package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/routedlb/routedlb/cluster/internal/balancer"
	"github.com/routedlb/routedlb/cluster/internal/kube"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

const (
	shutdownLimit = 5 * time.Minute
	// evictionLimit is short, since pods have nowhere to go.
	evictionLimit = 15 * time.Second
)

// shutDown asks the guests first, and pulls the plug of those that take too long. None starts at the host's next boot.
func (r *run) shutDown(ctx context.Context, nodes ...spec.Node) error {
	return each(nodes, func(n spec.Node) error {
		host, mark, limit := r.hostOf(n), r.MachineMark(n.Name), min(shutdownLimit, r.options.Timeout)
		if !r.runs(n) {
			limit = 0
		}
		r.show.Update("shutting down " + strings.Join(namesOf(nodes), ", "))
		err := persist(ctx, limit, always, func() error {
			off, err := host.ShutDown(mark)
			return cmp.Or(err, problemIf(!off, "it runs"))
		})
		if ctx.Err() != nil {
			return err
		} else if err != nil && r.runs(n) {
			r.show.Say(fmt.Sprintf("%s has not shut down in %s; pulling its plug", n.Name, limit))
		}
		return host.PowerOff(mark)
	})
}

// tiers returns the machines in the order in which they start: nothing reaches the API but through a load balancer.
func (at *site) tiers() (balancers, masters, workers []spec.Node) {
	all := where(at.Nodes(), func(n spec.Node) bool { return at.exists(n) && !at.held(n) && !isBootstrap(n) })
	return where(all, isBalancer), where(all, isMaster), where(all, func(n spec.Node) bool { return n.Joins() && !isMaster(n) })
}

// StopCluster backs up, cordons, and shuts down the workers, the masters and the load balancers, in that order.
func StopCluster(ctx context.Context, c *spec.Cluster, o Options) (*Result, error) {
	return operate("stop", c, o, installed, func(r *run) error {
		if err := cmp.Or(problemIf(r.Restore != nil, "%w", errRestoring), r.survey()); err != nil {
			return err
		}
		balancers, masters, workers := r.tiers()
		var changes []Change
		for _, n := range where(slices.Concat(workers, masters, balancers), func(n spec.Node) bool { return r.powerOf(n) != Off }) {
			changes = append(changes, r.changeOf(Stop, n, ""))
		}
		if changes == nil && r.Stopped {
			r.show.Say("the cluster is stopped already")
			return nil
		}
		if err := r.review(changes, false); err != nil {
			return err
		}
		tier := func(nodes []spec.Node) func(context.Context) error {
			return func(ctx context.Context) error { return r.shutDown(ctx, nodes...) }
		}
		return r.runPhases(ctx, []phase{
			{"backup", r.backUpBeforeStop}, {"drain", func(ctx context.Context) error { return r.drainAll(ctx, masters, workers) }},
			{"workers", tier(workers)}, {"masters", tier(masters)}, {"load balancers", tier(balancers)},
		}, r.resumes)
	})
}

// backUpBeforeStop only warns: whoever stops a cluster may be about to lose power.
func (r *run) backUpBeforeStop(ctx context.Context) error {
	if r.Stopped {
		return nil
	}
	if err := r.backUp(ctx); ctx.Err() != nil {
		return err
	} else if err != nil {
		r.show.Say("warning: no backup was taken: " + err.Error())
	}
	return r.record(func() { r.Stopped = true })
}

func (r *run) drainAll(ctx context.Context, masters, workers []spec.Node) error {
	if !slices.ContainsFunc(masters, r.runs) {
		return nil
	}
	err := r.onAPI(func(client *kube.Client) error {
		if err := client.Cordon(ctx, namesOf(slices.Concat(masters, workers))...); err != nil {
			return err
		}
		if expiry, err := client.SignerExpiry(ctx); err == nil {
			r.show.Say("the kubelets' signer expires on " + expiry.Format(time.DateOnly) + "; start the cluster before that")
		}
		return each(where(workers, r.runs), func(n spec.Node) error {
			return persist(ctx, evictionLimit, always, func() error { return client.Evict(ctx, n.Name) })
		})
	})
	if err != nil && ctx.Err() == nil {
		r.show.Say("some pods will end with their machines: " + err.Error())
	}
	return ctx.Err()
}

// StartCluster undoes StopCluster, or a power cut. Known nodes whose certificates have expired get new ones.
func StartCluster(ctx context.Context, c *spec.Cluster, o Options) (*Result, error) {
	return operate("start", c, o, installed, func(r *run) error {
		if err := inTurn(ctx, r.survey, func() error { return checkPrivileges(r.Cluster) }, func() error { return checkBastion(ctx, r.Cluster) }); err != nil {
			return err
		}
		balancers, masters, workers := r.tiers()
		var changes []Change
		for _, n := range where(slices.Concat(balancers, masters, workers), func(n spec.Node) bool { return !r.runs(n) }) {
			changes = append(changes, r.changeOf(Start, n, ""))
		}
		if err := r.review(changes, false); err != nil {
			return err
		}
		start := func(nodes []spec.Node) func() error {
			return func() error { _, err := r.startAll(nodes); return err }
		}
		return r.runPhases(ctx, []phase{
			{"networks", func(ctx context.Context) error {
				// From here on apply may mend what is missing.
				return inTurn(ctx, func() error { return r.record(func() { r.Stopped = false }) }, r.ensurePools, func() error { return r.makeNetworks(ctx) })
			}},
			{"load balancers", func(ctx context.Context) error { return r.startBalancers(ctx, balancers) }},
			{"masters", func(ctx context.Context) error {
				return inTurn(ctx, start(masters), func() error { return r.await(ctx, "waiting for the API", func() error { return r.askAPI(ctx) }) })
			}},
			{"nodes", func(ctx context.Context) error {
				staying := where(slices.Concat(masters, workers), func(n spec.Node) bool { return !slices.Contains(r.Leaving(), n) })
				// Pods may start on the others while one is waited for.
				return inTurn(ctx, start(workers), func() error {
					return r.uncordon(ctx, where(staying, r.atStep(state.Settled, state.Queued, state.Joining)))
				},
					func() error { return r.awaitRejoined(ctx, staying) },
					func() error { return each(balancers, func(n spec.Node) error { return r.awaitSession(ctx, n) }) })
			}},
		}, r.resumes)
	})
}

// startBalancers waits for one: another that is broken must not keep the cluster off.
func (r *run) startBalancers(ctx context.Context, nodes []spec.Node) error {
	if anyRuns, err := r.startAll(nodes); !anyRuns {
		return cmp.Or(err, errors.New("there is none; run `lbcluster apply`"))
	} else if err != nil {
		r.show.Say("warning: " + err.Error())
	}
	return r.await(ctx, "waiting for a load balancer", func() (err error) {
		for _, n := range nodes {
			status, failure := statusOf(ctx, r.State, n)
			if failure == nil && status.Ready && !slices.ContainsFunc(status.Neighbors, balancer.Down) {
				return nil
			}
			err = errors.Join(err, fmt.Errorf("%s: %w", n.Name, cmp.Or(failure, errors.New("it has no BGP session"))))
		}
		return err
	})
}

// awaitRejoined lets Nodes that exist and are not Ready have new certificates, as somebody has just asked for that.
func (r *run) awaitRejoined(ctx context.Context, nodes []spec.Node) error {
	r.csrs.Attended = true
	if err := r.awaitNodes(ctx, nodes); err != nil {
		return err
	}
	// A kubelet whose serving certificate still holds will never ask.
	_ = persist(ctx, lookLimit, always, func() error {
		if !slices.ContainsFunc(namesOf(nodes), r.csrs.Renewing) {
			return nil
		}
		r.show.Update("waiting for the serving CSRs")
		_, err := r.csrs.Pass(ctx)
		return cmp.Or(err, errors.New("some may follow"))
	})
	return ctx.Err()
}
