package e2e

import (
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

func TestDrainWarnsRoutersThenWithdraws(t *testing.T) {
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		r := newRigWith(t, lab.RouterOptions{Kind: kind})
		a := r.serve(standard)
		r.Client.OpenStream(apiPort)
		var (
			drain  sync.WaitGroup
			result lab.Result
		)
		drain.Go(func() { result = a.Ctl("drain", "--notice", "1h") })
		mark := map[lab.RouterKind]string{lab.BIRD: "(65535,0)", lab.FRR: "graceful-shutdown"}[kind]
		r.awaitAttributes(apiVIP, mark)
		ask(t, r.Client, apiURL)

		a.Ctl("undrain")
		if drain.Wait(); result.Code != 1 || !strings.Contains(result.Stderr, "interrupted") {
			t.Errorf("an interrupted drain gave %+v", result)
		}
		r.Await("the mark to go", func() error { return expect(!strings.Contains(r.router.Describe(apiVIP), mark), "it is there") })

		// The stream on the VIP is still open, and is not waited for.
		result = a.Ctl("drain", "--notice", "200ms")
		if contains(t, result.Stdout, "are cut when the router moves them", "1 were open", "drained"); result.Code != 0 {
			t.Errorf("got %+v", result)
		}
		r.router.AwaitNextHops(apiVIP)
		r.router.AwaitNextHops(ingressVIP)
		if status := a.Ctl("status"); status.Code != 1 || !strings.Contains(status.Stdout, "lbctl undrain") {
			t.Errorf("got %+v", status)
		}
		a.Ctl("undrain")
		r.awaitServing(a)
	})
}

func TestDrainWaitsForConnectionsToTheNodeItself(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	stream := r.Client.OpenStream(netip.AddrPortFrom(lb1, 6443))
	a.Reload(edit(t, standard, "port: 6443", "port: 6444")) // it now belongs to an old worker, on a port that is gone
	r.rack.LB.Start(nil, releaseBin+"/lbctl", "--run-dir", a.RunDir, "drain", "--notice", "1h")
	a.Await("a first drain, which the next hastens", func(s *api.Status) bool { return s.Drain != nil })
	result := a.Ctl("drain", "--notice", "0s", "--timeout", "300ms")
	if contains(t, result.Stdout+result.Stderr, "waiting for 1 connection", "timed out"); result.Code != 1 || a.Status().Drain == nil {
		t.Errorf("got %+v", result)
	}
	var drain sync.WaitGroup
	drain.Go(func() { result = a.Ctl("drain", "-o", "json") })
	if err := stream.Ping(); err != nil {
		t.Error(err)
	}
	stream.Close()
	if drain.Wait(); result.Code != 0 || decode(t, result.Stdout)["finished"] != true {
		t.Errorf("got %+v", result)
	}
}

func (r *rig) reboot(a *lab.Agent) {
	r.t.Helper()
	a.Signal(syscall.SIGTERM)
	a.Wait()
	if err := os.RemoveAll(a.RunDir); err != nil {
		r.t.Fatal(err)
	}
	a.Start()
}

func TestDrainSurvivesRestartsAndReboots(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	a.Ctl("drain", "--notice", "0s")
	r.router.AwaitNextHops(apiVIP)
	r.router.AwaitNextHops(ingressVIP)
	changes := len(r.router.Changes())
	a.Ctl("restart")
	a.Kill()
	r.reboot(a.Start())
	a.Await("all but the routes", func(s *api.Status) bool { return s.Neighbors[0].State == "established" && s.Services[0].Healthy })
	r.awaitProbes(r.m0, 3)
	if got := r.router.Changes()[changes:]; len(got) > 0 || a.Status().VIPs[0].Cause != "drained" {
		t.Errorf("routes: %+v", got)
	}
	a.Ctl("undrain")
	r.reboot(a)
	r.awaitServing(a)
}

func TestBackendDrain(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	a.Await("both", backendsUp(0, 2))
	stream := r.Client.OpenStream(apiPort)
	if stream.Backend.Addr() != r.rack.IPv4(10) {
		stream = r.Client.OpenStream(apiPort)
	}
	spared := func() {
		t.Helper()
		a.Await("m0's drain", func(s *api.Status) bool { return s.Healthy && s.Services[0].Backends[0].State == "draining" })
		r.awaitServing(a)
		before := r.m0.Requests()
		for range 6 {
			ask(t, r.Client, apiURL)
		}
		if r.m0.Requests() != before {
			t.Fatal("the drained backend got a request")
		}
	}
	result := a.Ctl("backend", "drain", "api/m0", "--timeout", "200ms")
	if contains(t, result.Stderr, "timed out: waiting for 1 connection to api/m0"); result.Code != 1 || stream.Ping() != nil {
		t.Errorf("got %+v", result)
	}
	spared()
	stream.Close()
	if result := a.Ctl("backend", "drain", "api/m0"); result.Code != 0 {
		t.Errorf("got %+v", result)
	}

	result = a.Ctl("backend", "drain", "api/m1")
	if contains(t, result.Stderr, "below its min_backends of 1, and withdraws 192.168.100.240", "--force"); result.Code != 1 {
		t.Errorf("got %+v", result)
	}
	contains(t, a.Ctl("backend", "drain", "api/m2x").Stderr, `no backend "m2x"`)

	a.Reload(edit(t, standard, "name: api", "name: kube"))
	spared()
	a.Reload(edit(t, standard, "name: m0", "name: renamed"))
	spared()
	a.Ctl("restart")
	spared()
	r.reboot(a)
	spared()

	if result := a.Ctl("backend", "drain", "api/m1", "--force"); result.Code != 0 || !strings.Contains(result.Stderr, "warning") {
		t.Errorf("got %+v", result)
	}
	r.router.AwaitNextHops(apiVIP)
	a.Ctl("backend", "enable", "api/renamed")
	r.router.AwaitNextHops(apiVIP, lb1)
	if got := ask(t, r.Client, apiURL).Backend.Addr(); got != r.rack.IPv4(10) {
		t.Errorf("%s answered", got)
	}
}
