package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

const routerBFD = 400 * time.Millisecond

func bfdIs(state string) func(*api.Status) bool {
	return func(s *api.Status) bool {
		for _, n := range s.Neighbors {
			if n.BFD != state {
				return false
			}
		}
		return len(s.Neighbors) > 0
	}
}

// awaitBFD waits until both sides are up, at the timers that they agreed on.
func (r *rig) awaitBFD(a *lab.Agent, routers ...*lab.Router) {
	r.t.Helper()
	a.Await("BFD", func(s *api.Status) bool { return bfdIs("up")(s) && s.Neighbors[0].BFDIntervalMS < 1000 })
	for _, router := range append(routers, r.router) {
		r.Await("BFD at the router", func() error { return expect(router.BFDUp(), "it is down") })
	}
}

// With a hold time of an hour, only BFD can explain a route that goes.
func TestBFDFindsABlackholeAtUnequalTimers(t *testing.T) {
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		for name, tc := range map[string][2]string{"IPv4": {"192.168.11.1", "192.168.11.2"}, "IPv6": {"fd00:11::1", "fd00:11::2"}} {
			t.Run(name, func(t *testing.T) {
				r := newRigWith(t, lab.RouterOptions{Kind: kind, BFD: routerBFD, Peers: []netip.Addr{netip.MustParseAddr(tc[1])}})
				a := r.serve(edit(t, routed, "192.168.11.1", `"`+tc[0]+`"`) + "    hold_time: 1h\n    bfd: {interval: 250ms, multiplier: 4}\n" + apiService)
				r.awaitBFD(a)
				if changes := r.router.Changes(); len(changes) != 1 {
					t.Errorf("BFD's start made the route flap: %+v", changes)
				}
				contains(t, a.Ctl("status").Stdout, "up 400ms×3")
				contains(t, metricsOf(t, a), `routedlb_bfd_session_up{neighbor="`+tc[0]+`"} 1`)

				r.Unplug(r.Router, r.rack)
				r.router.AwaitNextHops(apiVIP)
				a.Await("our own side to notice", func(s *api.Status) bool {
					return s.Neighbors[0].BFDFailures == 1 && s.Neighbors[0].State != "established"
				})
				contains(t, a.Output(), "BFD lost the router")
				r.Replug(r.Router, r.rack)
				r.awaitServing(a)
				r.awaitBFD(a)
			})
		}
	})
}

func TestBFDIsHarmlessWhenTheRouterLacksIt(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	end := r.steady(apiURL)
	r.awaitProbes(r.m0, 20)
	end()
	result := a.Ctl("status")
	if contains(t, result.Stdout, "no BFD with 192.168.11.1: the router does not answer"); result.Code != 0 {
		t.Errorf("exit code %d", result.Code)
	}
}

func TestBFDPortThatIsTaken(t *testing.T) {
	r := newRigWith(t, lab.RouterOptions{Kind: lab.BIRD, BFD: routerBFD})
	var other net.PacketConn
	if err := r.rack.LB.Do(func() (err error) { other, err = net.ListenPacket("udp4", ":3784"); return err }); err != nil {
		t.Fatal(err)
	}
	a := r.serve(standard)
	a.Await("the verdict", bfdIs("unavailable"))
	contains(t, a.Ctl("status").Stdout, "holds UDP port 3784")
	contains(t, a.Output(), "running without BFD")
	end := r.steady(apiURL)
	other.Close()
	r.awaitBFD(a)
	end()
}

func TestBFDIgnoresPacketsThatCrossedARouter(t *testing.T) {
	r := newRigWith(t, lab.RouterOptions{Kind: lab.BIRD, BFD: routerBFD})
	r.Router.Firewall("add table ip t; add chain ip t out { type filter hook output priority 0; udp dport 3784 ip ttl set 254 counter; }")
	a := r.serve(standard)
	r.Await("a few packets", func() error { return expect(r.Router.Counted() >= 3, "%d", r.Router.Counted()) })
	if got := a.Status().Neighbors[0]; got.BFD != "down" {
		t.Errorf("got %+v", got)
	}
	r.Router.Firewall("flush ruleset")
	r.awaitBFD(a)
}

func TestBFDTimersChangeWithoutAReset(t *testing.T) {
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		r := newRigWith(t, lab.RouterOptions{Kind: kind, BFD: routerBFD})
		a := r.serve(routed + apiService)
		r.awaitBFD(a)
		since, end := a.Status().Neighbors[0].Since, r.steady(apiURL)
		for _, interval := range []int64{900, 500} {
			a.Reload(routed + fmt.Sprintf("    bfd: {interval: %dms}\n", interval) + apiService)
			a.Await("the new pace", func(s *api.Status) bool { return s.Neighbors[0].BFDIntervalMS == interval })
		}
		end()
		if got := a.Status().Neighbors[0]; !got.Since.Equal(since) || got.BFDFailures != 0 {
			t.Errorf("got %+v", got)
		}
		a.Reload(routed + "    bfd: false\n" + apiService)
		a.Await("BFD to be off", bfdIs("off"))
		r.Await("the router to hear it", func() error { return expect(!r.router.BFDUp(), "it is up") })
		r.awaitServing(a)
	})
}

func TestFrozenAgentLosesItsRoutesByBFD(t *testing.T) {
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		r := newRigWith(t, lab.RouterOptions{Kind: kind, BFD: routerBFD})
		a := r.serve(routed + "    hold_time: 1h\n" + apiService)
		r.awaitBFD(a)
		a.Signal(syscall.SIGSTOP)
		r.router.AwaitNextHops(apiVIP)
		a.Signal(syscall.SIGCONT)
		r.awaitServing(a)
	})
}

// Not parallel: it takes both cores. The minute is the load, not a wait.
func TestBusyCoresCauseNoFalseWithdrawal(t *testing.T) {
	l := lab.New(t, 11)
	r := &rig{Lab: l, t: t, rack: l.Racks[0]}
	r.rack.Nodes.StartNodeStandIn(r.rack.IPv4(10))
	r.router = l.StartRouter(lab.RouterOptions{Kind: lab.BIRD, BFD: 300 * time.Millisecond})
	second := l.StartRouter(lab.RouterOptions{Kind: lab.FRR, Host: l.SecondRouter(), BFD: 300 * time.Millisecond})
	a := r.rack.LB.NewAgent(releaseBin, "bgp_asn: 64998\nbgp_neighbors: [192.168.11.1, 192.168.11.254]\n"+kubernetesService).Start()
	r.awaitServing(a)
	r.awaitBFD(a, second)
	second.AwaitNextHops(apiVIP, lb1)
	before, end := len(second.Changes()), r.steady(openShiftURLs[0])
	var burners []*lab.Process
	for range 4 * runtime.NumCPU() {
		burners = append(burners, r.rack.LB.Start(nil, "timeout", "60", "sh", "-c", "while :; do :; done"))
	}
	for _, burner := range burners {
		burner.WaitUpTo(2 * time.Minute)
	}
	end()
	if s := a.Status(); len(second.Changes()) != before || s.Neighbors[0].Drops+s.Neighbors[1].Drops != 0 || strings.Contains(a.Output(), "not serving") {
		t.Errorf("FRR saw %+v; status %+v", second.Changes()[before:], s)
	}
}

func TestBFDComesUpWithoutBGPForARouterThatInsists(t *testing.T) {
	r := newRigWith(t, lab.RouterOptions{Kind: lab.FRR, BFD: routerBFD})
	r.Router.Firewall("add table ip t; add chain ip t in { type filter hook input priority 0; tcp dport 179 drop; }")
	r.awaitBFD(r.agent(standard).Start())
}
