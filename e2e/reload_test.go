package e2e

import (
	"fmt"

	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

const apiHosts = "[{name: m0, ip: 192.168.11.10}, {name: m1, ip: 192.168.11.11}]"

func TestFiftyReloadsAndTenRestartsLoseNothing(t *testing.T) {
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		r := newRigWith(t, lab.RouterOptions{Kind: kind, BFD: routerBFD})
		// Thirty of the 33 hosts are absent.
		base := routed + edit(t, apiService, apiHosts, "[{name: n, ip: 192.168.11.10-192.168.11.42}]", "inter 200ms fall 3", "inter 1s fall 2")
		a := r.rack.LB.NewAgent(releaseBin, base).Start()
		r.awaitServing(a)
		r.awaitBFD(a)
		streams, end := []*lab.Stream{r.Client.OpenStream(apiPort)}, r.steady(apiURL)
		for i := range 50 {
			worker := a.Status().HAProxy.PID
			a.Reload(edit(t, base, "name: n,", fmt.Sprintf("name: n%d,", i)) + fmt.Sprintf("    max_connections: %d\n", 1000+i))
			if s := a.Status(); s.HAProxy.PID == worker || s.Services[0].HealthyBackends != 3 {
				t.Fatalf("after reload %d: %+v", i, s)
			}
			if i%5 == 4 {
				streams = append(streams, r.Client.OpenStream(apiPort))
				if result := a.Ctl("restart"); result.Code != 0 {
					t.Fatalf("restart: %+v", result)
				}
			}
		}
		end()
		for i, stream := range streams {
			if err := stream.Ping(); err != nil {
				t.Errorf("stream %d: %v", i, err)
			}
			stream.Close()
		}
		r.Await("old workers to end", func() error { return expect(len(r.rack.LB.PIDs("haproxy")) == 2, "%v", r.rack.LB.PIDs("haproxy")) })
	})
}

func TestEditThatChangesNothingReloadsNothing(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	before := a.Status()
	contains(t, a.Reload("# a comment"+edit(t, standard, "6443", `"6443"`)).Stdout, "nothing changed")
	a.Reload(routed + "services:\n" + webService + strings.TrimPrefix(apiService, "services:\n") + "    required: true\n")
	if after := a.Status(); after.HAProxy != before.HAProxy || after.Neighbors[0] != before.Neighbors[0] || !after.Services[1].Required {
		t.Errorf("before %+v, after %+v", before, after)
	}
}

func TestBurstOfReloadsCoalesces(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	// With the master held, the first reload waits while the rest pile up.
	master := masterPID(a)
	signalPID(t, master, syscall.SIGSTOP)
	for i := range 20 {
		a.WriteConfig(standard + fmt.Sprintf("    max_connections: %d\n", 100+i))
		a.Signal(syscall.SIGHUP)
		a.Await("a reload", func(s *api.Status) bool { return s.Config.Applying })
	}
	// A withdrawal does not wait behind it.
	r.w0.Stop()
	r.router.AwaitNextHops(ingressVIP)
	signalPID(t, master, syscall.SIGCONT)
	if result := a.Ctl("reload"); result.Code != 0 || a.Status().HAProxy.Reloads != 2 {
		t.Errorf("%+v after %d reloads of HAProxy", result, a.Status().HAProxy.Reloads)
	}
	contains(t, tellHAProxy(t, a, "show stat -1 1 -1 typed"), ".slim.1:CLP:u32:119")
}

func TestHealthCarriesOverWhateverTheNamesAndTimers(t *testing.T) {
	r := newRig(t)
	slow := edit(t, standard, "inter 200ms fall 3", "inter 1d fall 1000")
	a := r.serve(slow)
	a.Await("both", backendsUp(0, 2))
	// From here no check passes, and too few fail: only carried health can serve.
	r.m0.SetReady(false)
	r.m1.SetReady(false)

	end := r.steady(apiURL)
	a.Reload(edit(t, slow, "name: api", "name: kube", "name: m0", "name: first", "inter 1d", "inter 2d weight 5"))
	end()
	if got := a.Status().Services[0]; got.Name != "kube" || got.HealthyBackends != 2 {
		t.Fatalf("got %+v", got)
	}
	// The same name at another port has proven nothing.
	spare := r.standIn(11, 7001)
	spare.SetReady(false)
	a.Reload(edit(t, slow, "192.168.11.11}", "192.168.11.11, port: 7001}"))
	for range 10 {
		ask(t, r.Client, apiURL)
	}
	if got := a.Status().Services[0]; got.HealthyBackends != 1 || spare.Requests() != 0 {
		t.Errorf("the moved backend got %d requests: %+v", spare.Requests(), got)
	}
}

// Each worker checks only once here, so the failures must add up across them.
func TestReloadsDoNotKeepADeadBackendUp(t *testing.T) {
	r := newRig(t)
	config := routed + edit(t, apiService, "inter 200ms", "inter 1d")
	a := r.serve(config)
	a.Await("both", backendsUp(0, 2))
	r.m1.SetReady(false)
	for i := range 3 {
		if got := a.Status().Services[0].HealthyBackends; got != 2 {
			t.Fatalf("down after %d failures of the 3 that it takes", i)
		}
		probes := r.m1.Probes()
		a.Reload(config + fmt.Sprintf("    max_connections: %d\n", 100+i))
		r.Await("a check", func() error { return expect(r.m1.Probes() > probes, "none") })
		r.Await("its verdict", func() error {
			stat := tellHAProxy(t, a, "show stat")
			return expect(strings.Contains(stat, "UP 2/3") || strings.Contains(stat, "DOWN"), "%s", stat)
		})
	}
	a.Await("m1 to be down", backendsUp(0, 1))
}

func TestReplacingEveryBackendProvesTheNewOnesFirst(t *testing.T) {
	r := newRig(t)
	a := r.serve(routed + apiService)
	moved := routed + edit(t, apiService, "backend_port: 7000", "backend_port: 7001")
	end := r.steady(apiURL)

	a.WriteConfig("proof_timeout: 1s" + moved)
	result := a.Ctl("reload")
	if contains(t, result.Stderr, `config.yaml:7:5: service "api": too few`, "connection refused", "--force"); result.Code != 1 {
		t.Errorf("exit code %d", result.Code)
	}

	// They come up while the reload waits.
	a.WriteConfig("proof_timeout: 4m" + moved)
	var reload sync.WaitGroup
	reload.Go(func() { result = a.Ctl("reload") })
	a.Await("the wait", func(s *api.Status) bool { return s.Config.Proving != nil })
	if got := ask(t, r.Client, apiURL).Backend.Port(); got != 7000 {
		t.Errorf("port %d answered before its proof", got)
	}
	r.standIn(10, 7001)
	if reload.Wait(); result.Code != 0 || ask(t, r.Client, apiURL).Backend.Port() != 7001 {
		t.Errorf("got %+v", result)
	}

	// A new probe is a new question, so it is proven too.
	a.Reload(edit(t, moved, "/readyz", "/healthz"))

	// A newer edit does not wait behind one that will never pass.
	a.WriteConfig("proof_timeout: 4m" + edit(t, moved, "7001", "7002"))
	a.Signal(syscall.SIGHUP)
	a.Await("the wait", func(s *api.Status) bool { return s.Config.Proving != nil })
	a.Reload(moved)
	end()

	a.WriteConfig(edit(t, moved, "7001", "7002"))
	if result := a.Ctl("reload", "--force"); result.Code != 0 {
		t.Errorf("got %+v", result)
	}
	r.router.AwaitNextHops(apiVIP)
	r.Await("the trials to have ended", func() error { return expect(len(r.rack.LB.PIDs("haproxy")) == 2, "%v", r.rack.LB.PIDs("haproxy")) })
}

func TestServicesAndVIPsComeAndGoUnnoticed(t *testing.T) {
	r := newRig(t)
	a := r.serve(routed + apiService)
	stream, load := r.Client.OpenStream(apiPort), r.Client.StartLoad(apiURL)
	for _, config := range []string{
		standard,
		routed + apiService + edit(t, webService, "port: 80", "port: 6443"), // takes the wildcard away
		routed + apiService + edit(t, webService, "100.250", "100.240", "11.12", "11.12, opts: port 7000") + "    required: true\n",
		routed + dualStack(t),
		routed + apiService,
	} {
		a.Reload(config)
		r.awaitServing(a)
		r.awaitMore(load)
	}
	if failures := load.Stop(); len(failures) > 0 || stream.Ping() != nil || a.Status().Neighbors[0].Drops != 0 {
		t.Errorf("failures: %v", failures)
	}
	var changes int
	for _, c := range r.router.Changes() {
		if c.Destination == apiVIP {
			changes++
		}
	}
	if changes != 1 || len(r.router.Table()) != 1 {
		t.Errorf("routes: %+v", r.router.Changes())
	}
}

func TestRemovedVIPAnswersWhileRoutersConverge(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	a.WriteConfig(edit(t, routed, "300ms", "3s") + apiService)
	a.Signal(syscall.SIGHUP)
	r.router.AwaitNextHops(ingressVIP)
	r.Router.IP("route add 192.168.100.250/32 via 192.168.11.2 metric 999")
	ask(t, r.Client, webURL)
	r.Await("the address to go", func() error { return expect(!onLoopback(r.rack.LB, ingressVIP), "it is on lo") })
}

func TestNeighborsChangeWithoutARouteChange(t *testing.T) {
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		r := newRigWith(t, lab.RouterOptions{Kind: kind, BFD: routerBFD})
		second := r.StartRouter(lab.RouterOptions{Kind: lab.BIRD, Host: r.SecondRouter()})
		a := r.serve(routed + apiService)
		r.awaitBFD(a)
		since, end := a.Status().Neighbors[0].Since, r.steady(apiURL)

		a.Reload(routed + "  - ip: 192.168.11.254\n" + apiService)
		second.AwaitNextHops(apiVIP, lb1)
		a.Reload(routed + apiService)
		second.AwaitNextHops(apiVIP)
		if got := a.Status().Neighbors[0].Since; !got.Equal(since) {
			t.Error("an untouched session was reset")
		}

		// This needs a new session, which a graceful restart hides.
		a.Reload(routed + "    hold_time: 30s\n" + apiService)
		a.Await("a new session", func(s *api.Status) bool { return s.Healthy && s.Neighbors[0].Since.After(since) })
		r.awaitProbes(r.m0, 30) // past the restart time
		end()
		contains(t, r.router.DescribePeers(), map[lab.RouterKind]string{lab.BIRD: "/30", lab.FRR: "Hold time is 30"}[kind])

		// A router that replaces another has the route before that one loses it.
		start := time.Now()
		a.Reload(edit(t, routed, "11.1", "11.254") + apiService)
		second.AwaitNextHops(apiVIP, lb1)
		gone := r.router.AwaitChange(start, func(c lab.RouteChange) bool { return c.NextHops == nil })
		if up := a.Status().Neighbors[0].Since; gone.At.Before(up) {
			t.Errorf("the route went at %s, and the new session came at %s", gone.At, up)
		}
	})
}

func TestOldestWorkerIsStoppedPastTheLimit(t *testing.T) {
	r := newRig(t)
	config := "max_old_workers: 2" + routed + apiService
	a := r.serve(config)
	var streams []*lab.Stream
	reload := func(n int) lab.Result { return a.Reload(config + fmt.Sprintf("    max_connections: %d\n", 100+n)) }
	for i := range 2 {
		streams = append(streams, r.Client.OpenStream(apiPort))
		reload(i)
	}
	// A worker with nothing to finish does not count.
	if result := reload(2); result.Stderr != "" || streams[0].Ping() != nil {
		t.Fatalf("got %+v", result)
	}
	streams = append(streams, r.Client.OpenStream(apiPort))
	contains(t, reload(3).Stderr, "stopped 1 old HAProxy worker past max_old_workers")
	a.Await("the count", func(s *api.Status) bool {
		return s.HAProxy.OldWorkers == 2 && s.HAProxy.WorkersStopped == 1 && s.Healthy
	})
	if streams[0].Ping() == nil || streams[1].Ping() != nil || streams[2].Ping() != nil {
		t.Error("not the oldest stream alone was cut")
	}
	contains(t, metricsOf(t, a), "routedlb_haproxy_workers_stopped_total 1", "routedlb_haproxy_old_workers 2")
}
