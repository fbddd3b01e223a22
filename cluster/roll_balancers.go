package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/cluster/internal/balancer"
	"github.com/routedlb/routedlb/cluster/internal/render"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

func statusOf(ctx context.Context, s *state.State, n spec.Node) (*api.Status, error) {
	lb, err := balancerOf(s, n)
	if err != nil {
		return nil, err
	}
	return lb.Status(ctx)
}

// advertisedBeside returns the VIPs that load balancers other than n carry, and do not drain.
func (r *run) advertisedBeside(ctx context.Context, n spec.Node) (vips []netip.Addr) {
	for _, other := range r.runningBalancers() {
		if other.Name == n.Name {
			continue
		}
		if status, err := statusOf(ctx, r.State, other); err == nil && status.Drain == nil {
			vips = append(vips, balancer.Advertised(status)...)
		}
	}
	return vips
}

// checkOthersAdvertise takes one that runs and does not answer to carry every VIP.
func (r *run) checkOthersAdvertise(ctx context.Context, n spec.Node) error {
	if !r.runs(n) {
		return nil
	}
	carried := r.Cluster.VIPs()
	if status, err := statusOf(ctx, r.State, n); err == nil {
		carried = balancer.Advertised(status)
	}
	return r.checkCarried(ctx, n, carried)
}

func (r *run) checkCarried(ctx context.Context, n spec.Node, vips []netip.Addr) error {
	beside := r.advertisedBeside(ctx, n)
	for _, vip := range vips {
		if !slices.Contains(beside, vip) {
			return fmt.Errorf("%s is the last load balancer that advertises %s, as `lbcluster status` shows, and so it stays", n.Name, vip)
		}
	}
	return nil
}

// drainBalancer undoes the drain if the others have failed meanwhile.
func (r *run) drainBalancer(ctx context.Context, n spec.Node) error {
	lb, err := balancerOf(r.State, n)
	if err != nil || !r.runs(n) {
		return err
	}
	status, err := lb.Status(ctx)
	if err != nil {
		r.show.Say(fmt.Sprintf("%s cannot be drained: %v", n.Name, err))
		return ctx.Err()
	}
	r.show.Say("draining " + n.Name + "; clients whose connections the router moves must connect again")
	if err := inTurn(ctx, func() error { return lb.Drain(ctx) }, func() error { return r.checkCarried(ctx, n, balancer.Advertised(status)) }); err != nil {
		return errors.Join(err, lb.Undrain(context.WithoutCancel(ctx)))
	}
	return nil
}

func (r *run) awaitBalancer(ctx context.Context, n spec.Node) error {
	file, err := render.LBFile(r.State)
	if err != nil {
		return err
	}
	booting, cancel := context.WithTimeout(ctx, r.options.Timeout)
	defer cancel()
	if err := r.setUp(booting, n, file); err != nil {
		return cmp.Or(problemIf(booting.Err() != nil, "%s is not set up after %s; `lbcluster console %[1]s` shows its boot", n.Name, r.options.Timeout), err)
	}
	return inTurn(ctx, func() error { return r.configureBalancers(ctx, []spec.Node{n}) }, func() error { return r.awaitSession(ctx, n) },
		func() error { return r.awaitAdvertising(ctx, n, r.advertisedBeside(ctx, n)) })
}

func (r *run) awaitAdvertising(ctx context.Context, n spec.Node, vips []netip.Addr) error {
	return r.await(ctx, "waiting for "+n.Name+" to advertise", func() error {
		status, err := statusOf(ctx, r.State, n)
		if err != nil {
			return err
		}
		for _, vip := range status.VIPs {
			if !vip.Advertised && slices.Contains(vips, vip.Address) {
				return fmt.Errorf("%s: %s", vip.Address, vip.Reason)
			}
		}
		return problemIf(!status.Ready, "its file is not in force")
	})
}

// upgradeAgent needs no drain: the package restarts the agent without a change of routes.
func (r *run) upgradeAgent(ctx context.Context, n spec.Node) error {
	lb, err := balancerOf(r.State, n)
	if err != nil {
		return err
	}
	before, err := lb.Status(ctx)
	if err != nil {
		return err
	}
	// It counts as done only once it works, so the next roll begins here, and does not carry a bad package further.
	var installed string
	return inTurn(ctx, func() error { return r.notePackage(n, "") },
		func() (err error) { installed, err = r.installAgent(ctx, lb); return err },
		func() error { return r.awaitSession(ctx, n) },
		func() error {
			return r.awaitAdvertising(ctx, n, append(balancer.Advertised(before), r.advertisedBeside(ctx, n)...))
		},
		func() error { return r.notePackage(n, installed) })
}

// awaitAPIServer returns once every load balancer sends requests to that master.
func (r *run) awaitAPIServer(ctx context.Context, n spec.Node) error {
	return r.await(ctx, "waiting for the API server of "+n.Name, func() error {
		return each(r.runningBalancers(), func(lb spec.Node) error {
			status, err := statusOf(ctx, r.State, lb)
			if err != nil {
				return err
			}
			return problemIf(!slices.ContainsFunc(status.Services, func(s api.Service) bool {
				return s.Name == "api" && slices.ContainsFunc(s.Backends, func(b api.Backend) bool { return b.Name == n.Name && b.State == "up" })
			}), "it does not have it up")
		})
	})
}
