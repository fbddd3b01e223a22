package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/agent/internal/discovery"
	"github.com/routedlb/routedlb/haproxy"
	"github.com/routedlb/routedlb/health"
)

const (
	// nodesSettle gathers a burst of changes into one reload, and paces the tries of one that must wait.
	nodesSettle = time.Second
	// askPatience is how long a reload waits for a cluster that is not being followed.
	askPatience = 3 * time.Second
)

// withNodes returns c with those of a cluster's Nodes that its services select.
func (c *candidate) withNodes(cluster []config.KubernetesNode) *candidate {
	p, src := *c.plan, *c.source
	if src.Nodes = nil; p.listed.UsesKubernetes() {
		p.node, src.Nodes = p.file.WithNodes(p.listed, cluster)
		p.proxy = p.node.HAProxy()
	}
	return &candidate{&p, &src}
}

// followCluster returns c with the Nodes that the cluster has now, and with the
// departed ones that a service cannot do without. Every load balancer hears of a
// lost label at once, and the API that could mend it may be that very service.
func (s *snapshot) followCluster(c *candidate, cluster []config.KubernetesNode) *candidate {
	next := c.withNodes(cluster)
	needed := map[netip.Addr]bool{}
	for i := range next.node.Services {
		if service := &next.node.Services[i]; service.BackendNodes != nil {
			for _, address := range s.indispensable(service) {
				needed[address] = true
			}
		}
	}
	kept := slices.DeleteFunc(departed(s.inForce.source.Nodes, cluster), func(k config.KubernetesNode) bool {
		return !slices.ContainsFunc(k.Addresses, func(a netip.Addr) bool { return needed[a] })
	})
	if len(kept) == 0 {
		return next
	}
	return c.withNodes(slices.Concat(kept, cluster))
}

// departed returns those of used that the cluster no longer has as they were.
func departed(used, cluster []config.KubernetesNode) []config.KubernetesNode {
	byName := make(map[string]config.KubernetesNode, len(cluster))
	for _, k := range cluster {
		byName[k.Name] = k
	}
	return slices.DeleteFunc(slices.Clone(used), func(k config.KubernetesNode) bool { return k.Equal(byName[k.Name]) })
}

// indispensable returns the sound backends that next lacks, if those that it keeps are too few.
func (s *snapshot) indispensable(next *config.Service) (lost []netip.Addr) {
	at := slices.IndexFunc(s.plan.node.Services, func(old config.Service) bool { return old.Name == next.Name })
	if at < 0 {
		return nil
	}
	stays := make(map[netip.Addr]bool, len(next.Backends))
	for _, b := range next.Backends {
		stays[b.Address.Addr()] = true
	}
	var staying []health.Backend
	for j, b := range s.plan.node.Services[at].Backends {
		server := haproxy.ServerState{Status: haproxy.Unproven}
		if s.proxy.Serving {
			server = s.proxy.Servers[next.Name][j]
		}
		if stays[b.Address.Addr()] {
			staying = append(staying, asBackend(&server))
		} else if server.Status == haproxy.Up || server.Status == haproxy.Unproven {
			lost = append(lost, b.Address.Addr())
		}
	}
	if health.Count(staying) >= max(next.MinBackends, 1) {
		return nil
	}
	return lost
}

// resolve gives a file that is to be reloaded its Nodes. Its error names the
// services that serve now, and for which too few are found.
func (a *agent) resolve(ctx context.Context, c *candidate) (*candidate, error) {
	if !c.listed.UsesKubernetes() {
		return c, nil
	}
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	cluster, unreachable := a.cluster.Ask(ctx, c.listed.KubeconfigPath)
	now, why := a.loop.snapshot(), "check the selector with `kubectl get nodes -l`"
	if unreachable != nil {
		cluster, why = now.inForce.source.Nodes, unreachable.Error()
	}
	c = now.followCluster(c, cluster)
	var refusals []error
	for i := range c.node.Services {
		s := &c.node.Services[i]
		serving := slices.ContainsFunc(now.services, func(old health.Service) bool { return old.Name == s.Name && old.Healthy() })
		if s.BackendNodes != nil && serving && len(s.Backends) < s.MinBackends {
			refusals = append(refusals, &haproxy.ConfigError{Service: s.Name, Part: haproxy.PartHosts, Message: fmt.Sprintf(
				"with the Nodes that are known it would have %d backends, and it needs %d; %s", len(s.Backends), s.MinBackends, why)})
		}
	}
	return c, errors.Join(refusals...)
}

// updateNodes brings the backends in line with the cluster, and reports whether
// it has to be tried again.
func (a *agent) updateNodes(ctx context.Context) (again bool) {
	now, cluster := a.loop.snapshot(), a.cluster.State()
	if !cluster.Connected || !now.proxy.Serving {
		return cluster.Connected
	}
	next := now.followCluster(now.inForce, cluster.Nodes)
	var obstacle string
	if !slices.EqualFunc(next.source.Nodes, now.inForce.source.Nodes, config.KubernetesNode.Equal) {
		if err := a.switchNodes(ctx, now.plan, next); err != nil {
			obstacle = err.Error()
		}
	}
	if obstacle != now.nodesObstacle && ctx.Err() == nil {
		if a.loop.do(func(in *intent) { in.nodesObstacle = obstacle }); obstacle != "" {
			a.Log.Warn("a change of the cluster's Nodes is waiting", "error", obstacle)
		}
	}
	return obstacle != "" || len(departed(next.source.Nodes, cluster.Nodes)) > 0
}

func (a *agent) switchNodes(ctx context.Context, now *plan, next *candidate) error {
	var (
		details []any
		changed bool
	)
	for i := range next.node.Services {
		before, after := &now.node.Services[i], &next.node.Services[i]
		changed = changed || !slices.EqualFunc(before.Backends, after.Backends, func(a, b haproxy.Server) bool {
			return a.Name == b.Name && a.Address == b.Address
		})
		if added := backendsOnlyIn(after, before); added != "" {
			details = append(details, "+"+after.Name, added)
		}
		if removed := backendsOnlyIn(before, after); removed != "" {
			details = append(details, "-"+after.Name, removed)
		}
	}
	if changed && a.proxy.OldWorkers() >= next.node.MaxOldWorkers {
		return errors.New("max_old_workers is reached, and a reload would cut the oldest worker's connections; raise it, or run `lbctl reload` to cut them")
	}
	// No proof is waited for: followCluster has kept the backends that serve until then.
	if err := a.switchTo(ctx, next.plan, true); err != nil {
		return err
	}
	a.loop.do(func(in *intent) { in.inForce = next })
	a.forgetRemovedDrains(ctx, next.plan)
	if a.storeLastGood(next); details != nil {
		a.Log.Info("the cluster's Nodes changed the backends", details...)
	}
	return nil
}

func (s *snapshot) kubernetesStatus(cluster discovery.State) *api.Kubernetes {
	if s.inForce == nil || !s.inForce.listed.UsesKubernetes() {
		return nil
	}
	k := &api.Kubernetes{
		Connected: cluster.Connected, Error: cluster.Problem, Since: cluster.Since,
		Nodes: len(s.inForce.source.Nodes), Waiting: s.nodesObstacle,
	}
	if cluster.Connected {
		for _, node := range departed(s.inForce.source.Nodes, cluster.Nodes) {
			k.Departed = append(k.Departed, node.Name)
		}
	}
	return k
}
