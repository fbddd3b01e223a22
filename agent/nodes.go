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

func (c *candidate) differsFrom(other *candidate) bool {
	return !c.sameAs(other.plan) || !slices.EqualFunc(c.source.Nodes, other.source.Nodes, config.KubernetesNode.Equal)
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

// formerBackend is one of the service that another replaces.
type formerBackend struct {
	haproxy.ServerState
	address      netip.Addr
	listed, kept bool
}

// formerBackends knows next's predecessor by its name or, if renamed, by where it listens.
func (s *snapshot) formerBackends(next *config.Service) (former []formerBackend) {
	services := s.plan.node.Services
	at := slices.IndexFunc(services, func(old config.Service) bool { return old.Name == next.Name })
	if at < 0 {
		at = slices.IndexFunc(services, func(old config.Service) bool {
			return old.FrontendPort == next.FrontendPort &&
				(len(old.VIPs) == 0 || slices.ContainsFunc(old.VIPs, func(v netip.Addr) bool { return slices.Contains(next.VIPs, v) }))
		})
	}
	if at < 0 {
		return nil
	}
	kept := make(map[netip.Addr]bool, len(next.Backends))
	for _, b := range next.Backends {
		kept[b.Address.Addr()] = true
	}
	for j, b := range services[at].Backends {
		f := formerBackend{address: b.Address.Addr(), listed: j < len(s.plan.listed.Services[at].Backends), kept: kept[b.Address.Addr()]}
		if f.Status = haproxy.Unproven; s.proxy.Serving {
			f.ServerState = s.proxy.Servers[services[at].Name][j]
		}
		former = append(former, f)
	}
	return former
}

// indispensable returns the backends that next lacks, if those that it keeps are
// too few. One that is down may come back; only a drain lets it go.
func (s *snapshot) indispensable(next *config.Service) (lost []netip.Addr) {
	var staying []health.Backend
	for _, f := range s.formerBackends(next) {
		if f.kept {
			staying = append(staying, asBackend(&f.ServerState))
		} else if f.Status != haproxy.Draining {
			lost = append(lost, f.address)
		}
	}
	if health.Count(staying) >= max(next.MinBackends, 1) {
		return nil
	}
	return lost
}

// checkNodes refuses the services of c that give up sound backends, and find too few Nodes in their place.
func (s *snapshot) checkNodes(c *candidate, why string) error {
	var refusals []error
	for i := range c.node.Services {
		next := &c.node.Services[i]
		if next.BackendNodes == nil {
			continue
		}
		hopes, loses := len(next.Backends), false
		for _, f := range s.formerBackends(next) {
			sound := f.Status == haproxy.Up || f.Status == haproxy.Unproven
			// A listed host that is not proven may be long gone, as a bootstrap machine is.
			if f.kept && (!sound || f.listed && f.Status != haproxy.Up) {
				hopes--
			}
			loses = loses || sound && !f.kept
		}
		if loses && hopes < next.MinBackends {
			refusals = append(refusals, &haproxy.ConfigError{Service: next.Name, Part: haproxy.PartHosts, Message: fmt.Sprintf(
				"with the Nodes that are known it would have %d backends that may be up, and it needs %d; %s", max(hopes, 0), next.MinBackends, why)})
		}
	}
	return errors.Join(refusals...)
}

// resolve gives a file that is to be reloaded its Nodes, and says if they are too few.
func (a *agent) resolve(ctx context.Context, c *candidate) (*candidate, error) {
	if !c.listed.UsesKubernetes() {
		return c, nil
	}
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	cluster, unreachable := a.cluster.Ask(ctx, c.listed.KubeconfigPath)
	now, why := a.loop.snapshot(), "check the selector with `kubectl get nodes -l`"
	if unreachable != nil {
		// A config that is rolled back to brings the Nodes that it had.
		known := now.inForce.source.Nodes
		cluster, why = slices.Concat(known, departed(c.source.Nodes, known)), unreachable.Error()
	}
	c = now.followCluster(c, cluster)
	return c, now.checkNodes(c, why)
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
	if next.differsFrom(now.inForce) {
		if err := a.switchNodes(ctx, now, next); err != nil {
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

func (a *agent) switchNodes(ctx context.Context, now *snapshot, next *candidate) error {
	var (
		details          []any
		changed, rescues bool
	)
	for i := range next.node.Services {
		before, after := &now.plan.node.Services[i], &next.node.Services[i]
		changed = changed || !slices.EqualFunc(before.Backends, after.Backends, func(a, b haproxy.Server) bool {
			return a.Name == b.Name && a.Address == b.Address
		})
		if added := backendsOnlyIn(after, before); added != "" {
			details, rescues = append(details, "+"+after.Name, added), rescues || !now.services[i].Healthy()
		}
		if removed := backendsOnlyIn(before, after); removed != "" {
			details = append(details, "-"+after.Name, removed)
		}
	}
	// An outage is worse than the loss of the oldest connections.
	if changed && !rescues && a.proxy.OldWorkers() >= next.node.MaxOldWorkers {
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
