package agent

import (
	"net/netip"
	"slices"
	"time"

	"github.com/routedlb/routedlb/agent/internal/vip"
	"github.com/routedlb/routedlb/bgp"
	"github.com/routedlb/routedlb/haproxy"
	"github.com/routedlb/routedlb/health"
)

func (s *snapshot) leaving(address netip.Addr) bool { return s.withdrawing && !s.next.has(address) }

// judge applies the health rule to every service and VIP.
func (s *snapshot) judge(before *snapshot) {
	node := s.plan.node
	s.services = make([]health.Service, len(node.Services))
	var backends []health.Backend
	for i := range node.Services {
		service := &node.Services[i]
		servers := s.proxy.Servers[service.Name]
		backends = backends[:0]
		for j := range servers {
			backends = append(backends, asBackend(&servers[j]))
		}
		s.services[i] = health.Service{
			Name: service.Name, Up: health.Count(backends), Total: len(service.Backends),
			Min: service.MinBackends, Required: service.Required || node.StrictVIPs,
		}
		if !s.services[i].Healthy() {
			s.services[i].Failure = tellingFailure(service, servers)
		}
	}
	s.vips = make([]verdict, len(s.plan.vips))
	for i, address := range s.plan.vips {
		old, _ := s.earlier(before, i)
		if s.plan.damping == (health.Damping{}) {
			old.flaps = health.Flaps{}
		}
		facts := health.Facts{
			Drained: s.drains.Node != nil && !s.at.Before(s.drains.Node.WithdrawAt), Held: s.at.Before(old.flaps.HeldUntil),
			Stopping: s.stopping, Leaving: s.leaving(address), ProxyUp: s.proxy.Serving,
			// Without routers the address is the outcome of health, not a condition.
			AddressHeld: s.kernel.Held[address] || !node.Routed(),
		}
		for _, service := range s.plan.served[i] {
			facts.Services = append(facts.Services, s.services[service])
		}
		v := &s.vips[i]
		v.Decision, v.flaps = health.Decide(facts), old.flaps
		// What an operator asked for is no flap.
		if old.advertised && !v.Advertise() && !facts.Drained && !facts.Leaving && !s.shortByDrain(i) {
			v.flaps = s.plan.damping.Withdrawn(old.flaps, old.since, s.at)
		}
	}
}

// shortByDrain reports whether a service of the i-th VIP is unhealthy while it has a sound backend draining.
func (s *snapshot) shortByDrain(i int) bool {
	return slices.ContainsFunc(s.vips[i].Services, func(service health.Service) bool {
		return !service.Healthy() && slices.ContainsFunc(s.proxy.Servers[service.Name], func(server haproxy.ServerState) bool {
			return server.Status == haproxy.Draining
		})
	})
}

// nextChange is when time alone will change a decision, or zero.
func (s *snapshot) nextChange() (at time.Time) {
	consider := func(t time.Time) {
		if t.After(s.at) && (at.IsZero() || t.Before(at)) {
			at = t
		}
	}
	if s.drains.Node != nil && s.plan != nil {
		consider(s.drains.Node.WithdrawAt)
	}
	for i := range s.vips {
		if s.vips[i].Cause == health.Damped {
			consider(s.vips[i].flaps.HeldUntil)
		}
	}
	return at
}

func (s *snapshot) desiredRoutes(before *snapshot) bgp.Config {
	c := s.plan.bgp
	c.Routes = make([]bgp.Route, 0, len(s.vips))
	for i := range s.vips {
		if v := &s.vips[i]; v.Advertise() {
			c.Routes = append(c.Routes, bgp.Route{
				Address: s.plan.vips[i], Attributes: s.plan.attributes[i],
				Bandwidth: s.plan.bandwidth[i] * float64(v.Capacity()), ShuttingDown: s.drains.Node != nil,
			})
		} else if old, _ := s.earlier(before, i); old.advertised && s.proxy.NoticedAt != before.proxy.NoticedAt {
			c.NoticedAt = s.proxy.NoticedAt
		}
	}
	return c
}

// desiredAddresses keeps a routed VIP on lo while it is withdrawn, so that its
// open connections live on.
func (s *snapshot) desiredAddresses() vip.Desired {
	d := vip.Desired{Routed: s.plan.node.Routed(), Routers: s.plan.routers}
	for i, address := range s.plan.vips {
		switch {
		case s.releasing && s.leaving(address):
		case d.Routed || s.vips[i].Advertise():
			d.Addresses = append(d.Addresses, address)
		default:
			d.Absent = append(d.Absent, address)
		}
	}
	return d
}

func (s *snapshot) reachesClients(address netip.Addr) bool {
	if !s.plan.node.Routed() {
		return s.kernel.Held[address]
	}
	return slices.ContainsFunc(s.neighbors, func(n bgp.Status) bool { return n.Carries(address) })
}
