package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

func TestTooFewBackendsWithdrawThatVIPAlone(t *testing.T) {
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		r := newRigWith(t, lab.RouterOptions{Kind: kind})
		a := r.serve(routed + apiService + "    min_backends: 2\n" + webService)
		before := len(r.router.Changes())

		r.m1.Stop()
		r.router.AwaitNextHops(apiVIP)
		ask(t, r.Client, webURL)
		status := a.Ctl("status")
		contains(t, status.Stdout, "serving 1 of 2 VIPs", "withdrawn", "api 1/2 (needs 2): connection refused on :7000")
		if status.Code != 1 || !onLoopback(r.rack.LB, apiVIP) {
			t.Errorf("status exited %d; the address must stay on lo", status.Code)
		}

		r.m1.Start()
		r.router.AwaitNextHops(apiVIP, lb1)
		ask(t, r.Client, apiURL)
		for _, change := range r.router.Changes()[before:] {
			if change.Destination != apiVIP {
				t.Errorf("another route changed: %+v", change)
			}
		}
	})
}

func TestHealthFollowsEventsWithoutThePoll(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	r.Await("the agent's two sessions, beside ours", func() error {
		sessions := tellHAProxy(t, a, "show sess")
		return expect(strings.Count(sessions, "fe=GLOBAL") >= 3, "%s", sessions)
	})
	// The poll connects anew each time, and so is blind from here on.
	if err := os.Remove(filepath.Join(a.RunDir, "haproxy.sock")); err != nil {
		t.Fatal(err)
	}
	r.w0.Stop()
	r.router.AwaitNextHops(ingressVIP)
	r.w0.Start()
	r.router.AwaitNextHops(ingressVIP, lb1)

	end := r.steady(apiURL)
	a.WriteConfig(standard + "    balance: first\n")
	contains(t, a.Ctl("reload").Stderr, "something removed", "haproxy.sock")
	end()
}

// Two checks are a day apart here, so the changes come from outside.
func TestHealthFollowsWhatOperatorsTellHAProxy(t *testing.T) {
	r := newRig(t)
	a := r.serve(routed + edit(t, apiService, "inter 200ms", "inter 1d", ", {name: m1, ip: 192.168.11.11}", ""))
	for _, step := range [][2]string{
		{"set server api/m0 health down", "set server api/m0 health up"},
		{"set weight api/m0 0", "set weight api/m0 1"}, // logs nothing
		{"set server api/m0 state drain", "set server api/m0 state ready"},
	} {
		tellHAProxy(t, a, step[0])
		r.router.AwaitNextHops(apiVIP)
		tellHAProxy(t, a, step[1])
		r.router.AwaitNextHops(apiVIP, lb1)
	}
}

func TestStartWithDeadBackendsNeverAdvertises(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	// A crash leaves every file behind, none of which may be trusted.
	a.Await("both", backendsUp(0, 2))
	r.WriteFile("lb1/run/haproxy.state", tellHAProxy(t, a, "show servers state"))
	a.Kill()
	killHAProxy(r.rack.LB)
	r.router.AwaitNextHops(apiVIP)
	r.m0.SetReady(false)
	r.m1.Stop()
	before := len(r.router.Changes())

	a.Start()
	r.router.AwaitNextHops(ingressVIP, lb1)
	r.awaitProbes(r.m0, 5)
	for _, change := range r.router.Changes()[before:] {
		if change.Destination == apiVIP {
			t.Errorf("the dead VIP was advertised: %+v", change)
		}
	}
	contains(t, a.Status().VIPs[0].Reason, "api: 0 of 2 backends up, needs 1 (status 500 on :7000)")
}

func TestUnprovenBackendNeitherCountsNorGetsTraffic(t *testing.T) {
	r := newRig(t)
	// m1 serves requests, but its probe goes to a port that accepts and never answers.
	r.rack.Nodes.Listen("192.168.11.11:7001")
	config := routed + edit(t, apiService, "192.168.11.11}", "192.168.11.11, opts: port 7001 inter 1h}")
	a := r.serve(config)
	check := func() {
		t.Helper()
		for range 20 {
			ask(t, r.Client, apiURL)
		}
		if s := a.Status().Services[0]; s.HealthyBackends != 1 || s.Backends[1].State != "unproven" || r.m1.Requests() != 0 {
			t.Fatalf("m1 got %d requests; status: %+v", r.m1.Requests(), s)
		}
	}
	check()
	a.Reload(config + "    balance: leastconn\n")
	check()
	a.WriteConfig(config + "    min_backends: 2\n")
	if result := a.Ctl("reload", "--force"); result.Code != 0 {
		t.Fatalf("got %+v", result)
	}
	r.router.AwaitNextHops(apiVIP)
}

func TestServicesThatShareAVIP(t *testing.T) {
	t.Parallel()
	web := edit(t, webService, "100.250", "100.240")
	for name, tc := range map[string]struct {
		config             string
		withoutWeb, noAPIs bool // whether the route stays
	}{
		"any one will do": {routed + apiService + web, true, true},
		"required":        {routed + apiService + "    required: true\n" + web, true, false},
		"strict_vips":     {"strict_vips: true" + routed + apiService + web, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a := r.serve(tc.config)
			expectRoute := func(service int, stays bool) {
				t.Helper()
				if got := a.Await("the loss", backendsUp(service, 0)).VIPs[0]; got.Advertised != stays {
					t.Fatalf("got %+v", got)
				}
				if stays {
					r.router.AwaitNextHops(apiVIP, lb1)
				} else {
					r.router.AwaitNextHops(apiVIP)
				}
			}
			r.w0.SetReady(false)
			expectRoute(1, tc.withoutWeb)
			r.w0.SetReady(true)
			a.Await("web", backendsUp(1, 1))
			r.m0.SetReady(false)
			r.m1.SetReady(false)
			expectRoute(0, tc.noAPIs)
		})
	}
}

func TestBackupCountsOnlyWhenItGetsTraffic(t *testing.T) {
	r := newRig(t)
	a := r.serve(routed + edit(t, apiService, "192.168.11.11}", "192.168.11.11, opts: backup}"))
	status := a.Await("the backup", func(s *api.Status) bool {
		return s.Services[0].Backends[0].State == "up" && s.Services[0].Backends[1].State == "up"
	})
	if status.Services[0].HealthyBackends != 1 {
		t.Errorf("an idle backup counts: %+v", status.Services[0])
	}
	end := r.steady(apiURL)
	r.m0.SetReady(false)
	a.Await("m0's failure", func(s *api.Status) bool { return s.Services[0].Backends[0].State == "down" })
	end()
	if got := ask(t, r.Client, apiURL).Backend.Addr(); got != r.rack.IPv4(11) {
		t.Errorf("%s answered", got)
	}
}

func TestServiceWithoutBackendsStaysWithdrawn(t *testing.T) {
	r := newRig(t)
	head, _, _ := strings.Cut(apiService, " [{name: m0")
	a := r.agent(routed + head + "\n" + webService).Start()
	r.router.AwaitNextHops(ingressVIP, lb1)
	r.awaitProbes(r.w0, 3)
	if hops := r.router.Table()[apiVIP]; hops != nil || len(a.Status().Config.Warnings) != 1 {
		t.Errorf("next hops %v, config %+v", hops, a.Status().Config)
	}
}
