package agent

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/agent/internal/vip"
	"github.com/routedlb/routedlb/bgp"
	"github.com/routedlb/routedlb/health"
)

// intent is what the agent has been asked to do. Only the loop touches it.
type intent struct {
	plan *plan
	// next takes the place of plan at the moment when HAProxy runs it.
	next *plan
	// withdrawing and releasing take away the routes, then the addresses, of the VIPs that next lacks.
	withdrawing, releasing bool
	// ready is set once the first plan is wholly in force. No session opens
	// before, so a router that kept our routes is never told that we have none.
	ready    bool
	stopping bool
	config   api.Config
	// unsaved says why the last good config could not be stored.
	unsaved string
}

type loop struct {
	agent  *agent
	intent intent
	orders chan func(*intent)
	pings  chan struct{}
	latest atomic.Pointer[snapshot]
	life   context.Context
	end    context.CancelFunc
	done   sync.WaitGroup
}

func newLoop(a *agent) *loop {
	l := &loop{agent: a, orders: make(chan func(*intent)), pings: make(chan struct{})}
	l.intent.config = api.Config{Path: a.ConfigPath}
	l.life, l.end = context.WithCancel(context.Background())
	l.latest.Store(&snapshot{intent: l.intent, outdated: make(chan struct{})})
	l.done.Go(l.run)
	return l
}

func (l *loop) close() {
	l.end()
	l.done.Wait()
}

func (l *loop) snapshot() *snapshot { return l.latest.Load() }

// do changes the intent, and returns once the loop has acted on it.
func (l *loop) do(change func(*intent)) {
	seen := make(chan *snapshot, 1)
	select {
	case l.orders <- func(in *intent) { change(in); seen <- l.snapshot() }:
		<-(<-seen).outdated
	case <-l.life.Done():
	}
}

// responds reports whether the loop is free within patience.
func (l *loop) responds(patience time.Duration) bool {
	select {
	case l.pings <- struct{}{}:
		return true
	case <-time.After(patience):
		return false
	}
}

// await returns once holds is true of a snapshot, or ctx ends.
func (l *loop) await(ctx context.Context, holds func(*snapshot) bool) error {
	for {
		s := l.snapshot()
		if holds(s) {
			return nil
		}
		select {
		case <-s.outdated:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *loop) run() {
	a, watchdog := l.agent, watchdogTicks()
	for {
		select {
		case <-l.life.Done():
			return
		case <-watchdog:
			notifySystemd("WATCHDOG=1")
			continue
		case <-l.pings:
			continue
		case order := <-l.orders:
			order(&l.intent)
		case <-a.proxy.Changed():
		case <-a.keeper.Changed():
		case <-a.speaker.Changed():
		}
		before := l.snapshot()
		now := l.reconcile()
		now.carryTimes(before)
		l.latest.Store(now)
		close(before.outdated)
		logChanges(a.Log, before, now)
	}
}

func (l *loop) reconcile() *snapshot {
	a, in := l.agent, &l.intent
	s := &snapshot{at: time.Now(), proxy: a.proxy.State(), kernel: a.keeper.State(), outdated: make(chan struct{})}
	if in.next != nil && s.proxy.Config == in.next.proxy {
		in.plan, in.next, in.withdrawing, in.releasing = in.next, nil, false, false
	}
	if s.intent = *in; in.plan == nil {
		return s
	}
	s.judge()
	if in.ready {
		routes := in.plan.bgp
		for i, v := range s.vips {
			if v.Advertise() {
				routes.Routes = append(routes.Routes, bgp.Route{Address: in.plan.vips[i]})
			}
		}
		a.speaker.Set(routes)
	}
	a.keeper.Set(s.desiredAddresses())
	s.kernelSettled = a.keeper.Settled(s.kernel)
	s.neighbors = a.speaker.Status()
	for i := range s.vips {
		s.vips[i].advertised = s.vips[i].Advertise() && s.reachesClients(in.plan.vips[i])
	}
	return s
}

func (s *snapshot) leaving(address netip.Addr) bool { return s.withdrawing && !s.next.has(address) }

// judge applies the health rule to every service and VIP.
func (s *snapshot) judge() {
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
		facts := health.Facts{
			Stopping: s.stopping, Leaving: s.leaving(address), ProxyUp: s.proxy.Serving,
			// Without routers the address is the outcome of health, not a condition.
			AddressHeld: s.kernel.Held[address] || !node.Routed(),
		}
		for _, service := range s.plan.served[i] {
			facts.Services = append(facts.Services, s.services[service])
		}
		s.vips[i].Decision = health.Decide(facts)
	}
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
