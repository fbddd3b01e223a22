package agent

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/routedlb/routedlb/agent/api"
)

// intent is what the agent has been asked to do. Only the loop touches it.
type intent struct {
	plan *plan
	// inForce is where plan came from, and replaced the last one that differed.
	inForce, replaced *candidate
	// next takes the place of plan at the moment when HAProxy runs it.
	next *plan
	// ports holds the frontend ports of every plan so far, since old workers keep their connections.
	ports map[uint16]bool
	// withdrawing and releasing take away the routes, then the addresses, of the VIPs that next lacks.
	withdrawing, releasing bool
	// speaking is set once the first plan is wholly in force. No session opens
	// before, so a router that kept our routes is never told that we have none.
	speaking bool
	// ready follows when that plan has been stored too.
	ready    bool
	drains   drains
	stopping bool
	config   api.Config
	// unsaved says why the last good config could not be stored.
	unsaved string
	// nodesObstacle says why a change of the cluster's Nodes is not in force.
	nodesObstacle string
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
	l.intent.config, l.intent.drains = api.Config{Path: a.ConfigPath}, a.readDrains()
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
		var due <-chan time.Time
		if at := l.snapshot().nextChange(); !at.IsZero() {
			due = time.After(time.Until(at))
		}
		select {
		case <-l.life.Done():
			return
		case <-due:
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
		now := l.reconcile(before)
		now.carryTimes(before)
		l.latest.Store(now)
		close(before.outdated)
		logChanges(a.Log, before, now)
	}
}

func (l *loop) reconcile(before *snapshot) *snapshot {
	a, in := l.agent, &l.intent
	s := &snapshot{at: time.Now(), proxy: a.proxy.State(), kernel: a.keeper.State(), outdated: make(chan struct{})}
	if in.next != nil && s.proxy.Config == in.next.proxy {
		in.plan, in.next, in.withdrawing, in.releasing = in.next, nil, false, false
		in.ports = in.plan.withPorts(in.ports)
	}
	if s.intent = *in; in.plan == nil {
		return s
	}
	s.judge(before)
	if in.speaking {
		a.speaker.Set(s.desiredRoutes(before))
	}
	a.keeper.Set(s.desiredAddresses())
	s.kernelSettled = a.keeper.Settled(s.kernel)
	s.neighbors = a.speaker.Status()
	for i := range s.vips {
		s.vips[i].advertised = s.vips[i].Advertise() && s.reachesClients(in.plan.vips[i])
	}
	return s
}
