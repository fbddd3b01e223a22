package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/cluster/spec"
)

// Apply makes what is missing of c, installs OpenShift on it, and removes the nodes that c no longer counts.
func Apply(ctx context.Context, c *spec.Cluster, o Options) (*Result, error) {
	return operate("apply", c, o, wanted, func(r *run) error {
		if err := r.apply(ctx); err != nil {
			return err
		}
		r.result.ConsoleURL, r.result.Kubeconfig, r.result.PasswordFile = consoleURL(c), installerOf(r.State).Kubeconfig(), installerOf(r.State).PasswordFile()
		return nil
	})
}

func (r *run) apply(ctx context.Context) error {
	plan, err := r.prepare(ctx)
	if err != nil {
		return err
	}
	if len(plan.Changes) == 0 {
		r.show.Say("nothing to change")
		r.approveLate(ctx)
	} else {
		err = r.runPhases(ctx, r.applyPhases(plan), func() string {
			if r.Installed {
				return r.resumes()
			}
			return r.gatherLogs(ctx) + r.resumes() + ", and `lbcluster destroy` removes what was made"
		})
	}
	if outdated := r.outdatedMachines(); err == nil && len(outdated) > 0 {
		r.show.Say(fmt.Sprintf("%s: %s; `lbcluster roll` sees to that", outdated[0].Name, outdated[0].Why))
	}
	return err
}

// prepare finds all that it can before the first change, which is to store the state.
func (r *run) prepare(ctx context.Context) (*Plan, error) {
	if r.Stopped {
		return nil, errStopped
	}
	if err := r.survey(); err != nil {
		return nil, err
	}
	plan, err := r.plan(ctx)
	if err != nil {
		return nil, err
	}
	if obstacles := slices.Concat(plan.Clashes, r.missingInputs(ctx, plan)); len(obstacles) > 0 {
		return nil, unchanged(errors.New(strings.Join(obstacles, "\n")))
	}
	if err := r.review(plan.Changes, r.Booted && len(r.Leaving()) > 0); err != nil {
		return nil, err
	}
	// The keys first: none is made for a machine that is noted.
	return plan, inTurn(ctx, r.MakeKeys, func() error { return r.record(r.adoptMachines) })
}

func (r *run) applyPhases(plan *Plan) []phase {
	phases := []phase{{"images", r.provideImages}, {"networks", func(ctx context.Context) error {
		return inTurn(ctx, func() error { return r.keepRecords(ctx) }, func() error { return r.makeNetworks(ctx) })
	}}, {"load balancers", r.makeBalancers}}
	if r.Installed {
		phases = append(phases, phase{"nodes", r.addNodes}, phase{"joining", r.awaitNewNodes})
	} else {
		phases = slices.Concat([]phase{{"ignition", r.makeIgnition}}, phases,
			[]phase{{"nodes", r.bootNodes}, {"bootstrap", r.awaitBootstrap}, {"bootstrap removal", r.removeBootstrap}, {"install", r.awaitInstall}})
	}
	for _, n := range r.Leaving() {
		phases = append(phases, phase{"removal of " + n.Name, func(ctx context.Context) error { return r.removeNode(ctx, n) }})
	}
	if !slices.Equal(r.SSHKeys, r.Cluster.SSHKeys) {
		phases = append(phases, phase{"SSH keys", r.authorizeKeys})
	}
	if slices.ContainsFunc(plan.Changes, func(c Change) bool { return c.Kind == KindAddon }) {
		phases = append(phases, phase{"add-ons", r.applyAddons})
	}
	return phases
}
