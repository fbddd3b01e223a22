package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

func signalPID(t *testing.T, pid int, s syscall.Signal) {
	t.Helper()
	if pid <= 1 || syscall.Kill(pid, s) != nil {
		t.Fatalf("cannot signal pid %d", pid)
	}
}

// awaitWithdrawal also sees one that is over before it could be polled.
func (r *rig) awaitWithdrawal(since time.Time) {
	r.t.Helper()
	r.router.AwaitChange(since, func(c lab.RouteChange) bool { return c.Destination == apiVIP && c.NextHops == nil })
}

func TestHAProxyDeathWithdrawsAndRecovers(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	for i, victim := range []string{"worker", "master", "worker"} {
		worker, start := a.Status().HAProxy.PID, time.Now()
		for _, pid := range r.rack.LB.PIDs("haproxy") {
			if (pid == worker) == (victim == "worker") {
				signalPID(t, pid, syscall.SIGKILL)
			}
		}
		r.awaitWithdrawal(start)
		a.Await("a new HAProxy", func(s *api.Status) bool { return s.Healthy && s.HAProxy.Restarts == i+1 })
		r.awaitServing(a)
		ask(t, r.Client, apiURL)
	}
	if pids := r.rack.LB.PIDs("haproxy"); len(pids) != 2 {
		t.Errorf("HAProxy has the processes %v", pids)
	}
}

func TestFrozenHAProxyWithdrawsAndThawsOrIsReplaced(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	worker, stream := a.Status().HAProxy.PID, r.Client.OpenStream(apiPort)
	signalPID(t, worker, syscall.SIGSTOP)
	r.router.AwaitNextHops(apiVIP)
	contains(t, a.Ctl("status").Stdout, "HAProxy down", "is frozen")
	if status, _, _ := r.Client.Get("http://192.168.11.2:9179/readyz"); status != 503 {
		t.Errorf("/readyz gave %d", status)
	}
	signalPID(t, worker, syscall.SIGCONT)
	r.awaitServing(a)
	if err := stream.Ping(); err != nil || a.Status().HAProxy.PID != worker {
		t.Errorf("a brief freeze cost the worker: %v", err)
	}

	signalPID(t, worker, syscall.SIGSTOP)
	r.router.AwaitNextHops(apiVIP)
	a.Await("a new HAProxy", func(s *api.Status) bool { return s.Healthy && s.HAProxy.PID != worker })
	r.awaitServing(a)
	ask(t, r.Client, apiURL)
}

func TestFailedBindStaysWithdrawnAndNamesTheRemedy(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	// Something takes the port between HAProxy's death and its restart.
	a.Signal(syscall.SIGSTOP)
	killHAProxy(r.rack.LB)
	r.Await("the port", func() error { return expect(!strings.Contains(r.rack.LB.Run("ss", "-ltn"), ":6443"), "it is bound") })
	squatter := r.rack.LB.Listen(":6443")
	a.Signal(syscall.SIGCONT)
	a.Await("the cause", func(s *api.Status) bool { return strings.Contains(s.HAProxy.Error, "port 6443 is in use") })
	r.router.AwaitNextHops(apiVIP)
	contains(t, a.Ctl("status").Stdout, "stop that program")
	squatter.Close()
	r.awaitServing(a)
}

// GoBGP alone would wait two minutes and more, which outlasts the lab's patience.
func TestSessionComesUpWhenTheRouterDoes(t *testing.T) {
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		r := newBareRig(t)
		a := r.agent(standard).Start()
		a.Await("a failed dial", func(s *api.Status) bool { return strings.Contains(s.Neighbors[0].LastError, "refused") })
		r.router = r.StartRouter(lab.RouterOptions{Kind: kind, BFD: routerBFD})
		for range 2 {
			r.awaitServing(a)
			r.awaitBFD(a)
			r.router.Kill()
			r.router.AwaitNextHops(apiVIP)
			a.Await("the loss", func(s *api.Status) bool { return !s.Healthy })
			r.router.Start()
		}
		r.awaitServing(a)
		ask(t, r.Client, apiURL)
	})
}

func TestDriftIsRepairedAndCounted(t *testing.T) {
	r := newRig(t)
	lb := r.rack.LB
	a := r.serve(routed + dualStack(t))
	r.Await("link-local addresses", func() error { return expect(strings.Contains(networkState(lb), "local fe80"), "none yet") })
	before, want := networkState(lb), map[string]int{}
	for _, drift := range []struct {
		kind string
		do   func()
	}{
		{"address", func() { lb.IP("address del 192.168.100.240/32 dev lo") }},
		{"address", func() { lb.IP("address del fd00:100::240/128 dev lo") }},
		{"rule", func() { lb.Run("ip", "-4", "rule", "del", "priority", "9179") }},
		{"rule", func() { lb.Run("ip", "-6", "rule", "del", "priority", "9179") }},
		{"route", func() { lb.Run("ip", "-4", "route", "flush", "table", "9179") }},
		{"route", func() { lb.IP("route replace 192.168.11.0/24 dev eth0 table 9179") }},
		{"route", func() { lb.Run("ip", "-6", "route", "flush", "table", "9179") }},
		{"sysctl", func() { lb.Sysctl("net.ipv4.conf.all.arp_ignore", "0") }},
		{"sysctl", func() { lb.Sysctl("net.ipv4.conf.all.arp_announce", "0") }},
	} {
		drift.do()
		want[drift.kind]++
		a.Await("a repair of a "+drift.kind, func(s *api.Status) bool { return s.Repairs[drift.kind] == want[drift.kind] })
		r.Await("the kernel's state", func() error { return expect(networkState(lb) == before, "%s\nwas:\n%s", networkState(lb), before) })
	}
	ask(t, r.Client, apiURL)
	ask(t, r.Client, "http://[fd00:100::240]:6443/")
	contains(t, metricsOf(t, a), `routedlb_drift_repairs_total{kind="route"} 3`)
	contains(t, a.Ctl("status").Stdout, "2 address changes")
}

func TestAddressThatCannotBePutBackIsWithdrawn(t *testing.T) {
	r := newRig(t)
	a := r.serve(routed + dualStack(t))
	r.rack.LB.Sysctl("net.ipv6.conf.lo.disable_ipv6", "1")
	r.router.AwaitNextHops(vip6)
	contains(t, a.Status().VIPs[1].Reason, "not on lo")
	ask(t, r.Client, apiURL)
	r.rack.LB.Sysctl("net.ipv6.conf.lo.disable_ipv6", "0")
	r.awaitServing(a)
}

func TestFlapDampingDelaysOnlyAdvertising(t *testing.T) {
	r := newRig(t)
	config := routed + apiService + webService
	a := r.serve(config)
	flap := func() {
		t.Helper()
		r.w0.SetReady(false)
		r.router.AwaitNextHops(ingressVIP)
		r.w0.SetReady(true)
		a.Await("recovery", backendsUp(1, 1))
	}
	for range 3 {
		flap()
		if got := a.Status().VIPs[1]; !got.Advertised {
			t.Fatalf("damping is on by default: %+v", got)
		}
		r.router.AwaitNextHops(ingressVIP, lb1)
	}

	a.Reload("flap_damping: {initial: 4s, max: 5s}" + config)
	for range 2 {
		a.Ctl("backend", "drain", "web/w0", "--force")
		r.router.AwaitNextHops(ingressVIP)
		a.Ctl("backend", "enable", "web/w0")
		r.router.AwaitNextHops(ingressVIP, lb1)
	}
	if got := a.Status().VIPs[1]; got.Flaps != 0 {
		t.Fatalf("a drain counts as a flap: %+v", got)
	}
	flap() // the first is free
	r.router.AwaitNextHops(ingressVIP, lb1)
	for _, hold := range []time.Duration{4 * time.Second, 5 * time.Second} {
		flap()
		got := a.Status().VIPs[1]
		if got.Cause != "damped" || got.HeldUntil.Sub(got.Since) != hold || r.router.Table()[ingressVIP] != nil {
			t.Fatalf("want a hold of %s, got %+v", hold, got)
		}
		contains(t, a.Ctl("status").Stdout, "damped", "held back by flap damping for")
		back := r.router.AwaitChange(got.Since, func(c lab.RouteChange) bool { return c.Destination == ingressVIP && c.NextHops != nil })
		if back.At.Before(got.HeldUntil) {
			t.Errorf("advertised at %s, before %s", back.At, got.HeldUntil)
		}
	}
	if got := a.Status().VIPs[0]; got.Flaps != 0 || !got.Advertised {
		t.Errorf("the other VIP is %+v", got)
	}
}
