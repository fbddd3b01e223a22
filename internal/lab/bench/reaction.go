package main

import (
	"errors"
	"math"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

// runner times one contender's reactions, at the router's kernel.
type runner struct {
	contender
	site *site
	name string

	cold, verdict, killed, frozen, blackholed samples
}

func (r *runner) awaitRoute(since time.Time, present bool) time.Duration {
	s := r.site
	return s.router.AwaitChange(since, func(c lab.RouteChange) bool {
		return c.Destination == s.vip && (c.NextHops != nil) == present
	}).At.Sub(since)
}

// settle lets the last step's work end, and puts the next at a random phase of every poll.
func (r *runner) settle() {
	r.site.router.AwaitNextHops(r.site.vip, r.site.rack.IPv4(lab.LBHost))
	time.Sleep(300*time.Millisecond + rand.N(200*time.Millisecond))
}

func (r *runner) begin() {
	r.site.awaitRouterReady(r.site.rack)
	start := time.Now()
	r.start()
	r.cold.addTime(r.awaitRoute(start, true))
}

func (r *runner) end() {
	r.stop()
	r.site.router.AwaitNextHops(r.site.vip)
}

func (r *runner) timeVerdict() {
	r.settle()
	backend := r.site.backends[0]
	start := time.Now()
	backend.SetReady(false)
	gone := start.Add(r.awaitRoute(start, false))
	r.verdict.addTime(gone.Sub(backend.FirstFailedProbe()))
	backend.SetReady(true)
}

func (r *runner) timeSignal(s syscall.Signal) (pid int, took time.Duration) {
	r.site.router.AwaitNextHops(r.site.vip, r.site.rack.IPv4(lab.LBHost))
	pid = r.workerPID()
	r.settle()
	start := time.Now()
	if err := syscall.Kill(pid, s); err != nil {
		r.site.T.Fatalf("%v", err)
	}
	return pid, r.awaitRoute(start, false)
}

func (r *runner) timeKill() {
	_, took := r.timeSignal(syscall.SIGKILL)
	r.killed.addTime(took)
	time.Sleep(100 * time.Millisecond) // for the master to follow its worker
	r.revive()
}

func (r *runner) timeFreeze() {
	pid, took := r.timeSignal(syscall.SIGSTOP)
	r.frozen.addTime(took)
	_ = syscall.Kill(pid, syscall.SIGCONT) // the next step fails if this did
}

func (r *runner) timeBlackhole(bfd bool) {
	s := r.site
	r.settle()
	if bfd {
		s.Await("BFD", func() error {
			if !s.router.BFDUp() {
				return errors.New("no session is up")
			}
			return nil
		})
		time.Sleep(1200 * time.Millisecond) // for both sides to reach their pace
		r.settle()
	}
	s.Unplug(s.rack.LB, s.rack)
	r.blackholed.addTime(r.awaitRoute(time.Now(), false))
	s.Replug(s.rack.LB, s.rack)
}

func (b *bench) reaction() {
	sites := []*site{b.newSite(0), b.newSite(1), b.newSite(2), b.newSite(3)}
	ours := &runner{contender: sites[0].newRoutedlb(verdictOptions, tuned, 0, ""), site: sites[0], name: "routedlb"}
	exa := &runner{contender: &exaBGP{plainHAProxy: plainHAProxy{site: sites[1]}}, site: sites[1], name: "ExaBGP"}
	frr := &runner{contender: &frrPoll{plainHAProxy: plainHAProxy{site: sites[2]}}, site: sites[2], name: "FRR + poll"}
	least := &runner{contender: &floor{plainHAProxy: plainHAProxy{site: sites[3]}}, site: sites[3], name: "floor"}
	all := []*runner{ours, exa, frr, least}
	for round := range b.rounds {
		for i := range all {
			r := all[(i+round)%len(all)]
			r.begin()
			for range 4 {
				r.timeVerdict()
				r.timeKill()
			}
			for i := 0; i < 3 && r != least; i++ {
				r.timeFreeze()
			}
			for i := 0; i < 3 && (r == ours || r == frr) || i < 1 && r == exa; i++ {
				r.timeBlackhole(r != exa)
			}
			if r != exa {
				r.settle()
			}
			r.end()
		}
	}
	least.cold = nil
	for _, s := range sites {
		s.close()
	}
	for _, m := range []struct {
		name string
		of   func(*runner) samples
	}{
		{"verdict → route gone, ms", func(r *runner) samples { return r.verdict }},
		{"HAProxy killed → route gone, ms", func(r *runner) samples { return r.killed }},
		{"HAProxy frozen → route gone, ms", func(r *runner) samples { return r.frozen }},
		{"LB blackholed → route gone, ms", func(r *runner) samples { return r.blackholed }},
		{"cold start → route, ms", func(r *runner) samples { return r.cold }},
	} {
		for _, r := range all {
			b.table.add(m.name, r.name, m.of(r))
		}
	}
	b.judgeSooner("verdict: 20 times sooner than ExaBGP", 20, ours.verdict, exa.verdict, least.verdict)
	b.judgeSooner("killed: 10 times sooner than ExaBGP", 10, ours.killed, exa.killed, least.killed)
	b.judgeNoLater("frozen: no later than the best peer", ours.frozen, exa.frozen, frr.frozen)
	b.judgeNoLater("blackholed: no later than the best peer", ours.blackholed, exa.blackholed, frr.blackholed)
	b.judgeNoLater("cold start: no later than ExaBGP", ours.cold, exa.cold)
}

// judgeSooner falls back on 1.5 times the floor only where the floor itself misses the ratio.
func (b *bench) judgeSooner(target string, ratio float64, ours, peer, least samples) {
	got, best, aboveFloor := peer.median()/ours.median(), peer.median()/least.median(), ours.median()/least.median()
	b.table.judge(target, got >= ratio || best < ratio && aboveFloor <= 1.5,
		"%.1f times sooner; %.2f times the floor, which is %.1f times sooner", got, aboveFloor, best)
}

// judgeNoLater counts a difference within two standard errors as a tie.
func (b *bench) judgeNoLater(target string, ours samples, peers ...samples) {
	best := peers[0]
	for _, p := range peers {
		if p.median() < best.median() {
			best = p
		}
	}
	noise := 2 * math.Hypot(ours.medianError(), best.medianError())
	b.table.judge(target, ours.median() <= best.median()+noise, "%.2f ± %.2f of its time", ours.median()/best.median(), noise/best.median())
}

// scale compares one service with a thousand.
func (b *bench) scale() {
	s := b.newSite(0)
	defer s.close()
	runners := map[int]*runner{1: {site: s}, 1000: {site: s}}
	for range min(b.rounds, 3) {
		for _, services := range []int{1, 1000} {
			r, agent := runners[services], s.newRoutedlb(verdictOptions, "", services-1, "30s")
			r.contender = agent
			r.begin()
			agent.agent.Await("every VIP", func(s *api.Status) bool { return s.Healthy })
			time.Sleep(2 * time.Second) // for the first checks to end
			for range 10 {
				r.timeVerdict()
			}
			r.end()
		}
	}
	one, many := runners[1].verdict, runners[1000].verdict
	b.table.add("verdict → route gone, ms", "routedlb, 1 service", one)
	b.table.add("verdict → route gone, ms", "routedlb, 1,000 services", many)
	b.table.judge("1,000 services: within 3 times one", many.median() <= 3*one.median(), "%.2f times", many.median()/one.median())
}

// death times the whole way from a backend's death, for two check settings.
func (b *bench) death() {
	s := b.newSite(0)
	defer s.close()
	for _, options := range []string{"check inter 1s fall 2 rise 1", "check inter 200ms fastinter 50ms fall 2 rise 1"} {
		r := &runner{contender: s.newRoutedlb(options, "", 0, ""), site: s}
		var took samples
		r.begin()
		for range 2 * b.rounds {
			r.settle()
			time.Sleep(rand.N(time.Second))
			start := time.Now()
			s.backends[0].Stop()
			took.addTime(r.awaitRoute(start, false))
			s.backends[0].Start()
		}
		r.end()
		b.table.add("backend dies → route gone, ms", options, took)
	}
}
