package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/routedlb/routedlb/cluster/internal/balancer"
	"github.com/routedlb/routedlb/cluster/internal/remote"
	"github.com/routedlb/routedlb/cluster/internal/render"
	"github.com/routedlb/routedlb/cluster/internal/router"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

const (
	bootLimit    = 15 * time.Minute
	sessionLimit = 2 * time.Minute
	// lookLimit is for a command that only reports.
	lookLimit = 30 * time.Second
)

func balancerOf(s *state.State, n spec.Node) (balancer.Balancer, error) {
	machine, err := remoteOf(s, n)
	return balancer.Balancer{Name: n.Name, Machine: machine}, err
}

func (at *site) runningBalancers() []spec.Node {
	return nodesWhere(at.Cluster, func(n spec.Node) bool {
		return isBalancer(n) && at.runs(n) && !at.held(n)
	})
}

// outdatedBalancers returns the running ones that do not show the right file.
func (at *site) outdatedBalancers(ctx context.Context) (outdated []spec.Node, err error) {
	file, err := render.LBFile(at.State)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	var mu sync.Mutex
	err = each(at.runningBalancers(), func(n spec.Node) error {
		lb, err := balancerOf(at.State, n)
		if err != nil {
			return err
		}
		if has, _ := lb.File(ctx); !bytes.Equal(has, file) {
			mu.Lock()
			defer mu.Unlock()
			outdated = append(outdated, n)
		}
		return nil
	})
	return outdated, err
}

func unreachable(err error) bool { return errors.Is(err, remote.ErrUnreachable) }

// makeBalancers waits for their files and sessions. There are no backends yet.
func (r *run) makeBalancers(ctx context.Context) error {
	running := r.runningBalancers()
	nodes := nodesWhere(r.Cluster, func(n spec.Node) bool {
		return isBalancer(n) && !r.held(n) && (!slices.Contains(running, n) || slices.Contains(r.outdated, n))
	})
	file, err := render.LBFile(r.State)
	if err == nil {
		err = r.defineAll(ctx, nodes)
	}
	if err == nil {
		_, err = r.startAll(nodes)
	}
	if err == nil {
		if len(running) < len(r.Cluster.Domains) {
			r.show.Say("started the load balancers; waiting for them to boot")
		}
		err = each(nodes, func(n spec.Node) error { return r.setUp(ctx, n, file) })
	}
	// After the bootstrap this waits for a later phase, in which the masters run.
	if err == nil && !r.Bootstrapped {
		err = r.configureBalancers(ctx, nodes)
	}
	if err != nil {
		return err
	}
	return each(append(running, where(nodes, func(n spec.Node) bool { return !slices.Contains(running, n) })...), func(n spec.Node) error { return r.awaitSession(ctx, n) })
}

func (r *run) setUp(ctx context.Context, n spec.Node, file []byte) error {
	lb, err := balancerOf(r.State, n)
	if err != nil {
		return err
	}
	r.show.Update("waiting for SSH on " + n.Name)
	err = persist(ctx, bootLimit, unreachable, func() error {
		installed, err := lb.Installed(ctx)
		if err == nil && !installed {
			r.show.Say(n.Name + " is up; installing the agent")
			// Noted first, since the install of a run that is killed goes on.
			path, _ := agentPackage(r.Cluster)
			if err = r.notePackage(n, path); err == nil {
				_, err = r.installAgent(ctx, lb)
			}
		}
		if err == nil {
			err = lb.Start(ctx, file)
		}
		return err
	})
	if unreachable(err) {
		err = fmt.Errorf("%w; `lbcluster console %s` shows its boot, and its image must have cloud-init", err, n.Name)
	}
	return err
}

func (r *run) installAgent(ctx context.Context, lb balancer.Balancer) (path string, err error) {
	if path, err = agentPackage(r.Cluster); err == nil {
		r.show.Update("installing the agent")
		err = lb.Install(ctx, path, r.Cluster.Proxy)
	}
	return path, err
}

// notePackage takes no path for one that is not known.
func (r *run) notePackage(n spec.Node, path string) error {
	return r.record(func() {
		machine := r.Machines[n.Name]
		machine.Package = digest(r.State, path)
		r.Machines[n.Name] = machine
	})
}

// configureBalancers takes one at a time. Each refuses a file that would cost it a VIP, as it may until new backends are proven.
func (r *run) configureBalancers(ctx context.Context, nodes []spec.Node) error {
	file, err := render.LBFile(r.State)
	if err != nil {
		return err
	}
	for _, n := range nodes {
		lb, err := balancerOf(r.State, n)
		if err == nil {
			err = persist(ctx, sessionLimit, always, func() error {
				if has, _ := lb.File(ctx); bytes.Equal(has, file) {
					return nil
				}
				r.show.Update("configuring " + n.Name)
				return lb.Apply(ctx, file)
			})
		}
		if err != nil {
			return fmt.Errorf("%s: %w", n.Name, err)
		}
	}
	return nil
}

func (r *run) awaitSession(ctx context.Context, n spec.Node) error {
	lb, err := balancerOf(r.State, n)
	if err != nil {
		return err
	}
	r.show.Update("waiting for the BGP session of " + n.Name)
	return persist(ctx, sessionLimit, always, func() error {
		status, err := lb.Status(ctx)
		switch {
		case err != nil:
			return err
		case !status.Ready:
			return fmt.Errorf("its file is not in force: %v", status.Problems)
		}
		if at := slices.IndexFunc(status.Neighbors, balancer.Down); at >= 0 {
			mend := "see " + router.Where(r.State)
			if r.Cluster.DomainOf(n).Router != nil {
				mend = "`lbctl router-config` prints what the router needs, from the routedlb.yaml of `lbcluster render`, which now has the password"
			}
			return fmt.Errorf("no BGP session with %s: %s; %s", status.Neighbors[at].Address, status.Neighbors[at].LastError, mend)
		}
		return nil
	})
}
