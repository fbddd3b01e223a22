package e2e

import (
	"net/netip"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/routedlb/routedlb/internal/lab"
)

func killHAProxy(h *lab.Host) {
	for _, pid := range h.PIDs("haproxy") {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}

var apiPort, webPort = netip.AddrPortFrom(apiVIP, 6443), netip.AddrPortFrom(ingressVIP, 80)

func TestWhereServicesAnswer(t *testing.T) {
	r := newRig(t)
	r.standIn(12, 7001)
	r.serve(routed + apiService + "    haproxy_monitor_port: 8081\n" + webService + `    vips_only: true
  - {name: left, vips: 192.168.100.240, frontend_port: 443, backend_port: 7000, backend_hosts: [192.168.11.10]}
  - {name: right, vips: 192.168.100.250, frontend_port: 443, backend_hosts: [{ip: 192.168.11.12, port: 7001}]}
  - {name: inner, vips: 192.168.100.240, frontend_port: 22623, backend_port: 7000, backend_hosts: [192.168.11.10], allow_from: [192.168.11.0/24]}
  - {name: local, frontend_port: 5000, backend_port: 7000, backend_hosts: [192.168.11.10]}
`)
	for url, backend := range map[string]string{
		"http://192.168.100.240:443/": "192.168.11.10:7000", "http://192.168.100.250:443/": "192.168.11.12:7001",
		"http://192.168.11.2:5000/": "192.168.11.10:7000", "http://[fd00:11::2]:5000/": "192.168.11.10:7000",
	} {
		r.Await(url, func() error {
			answer, err := r.Client.Ask(url)
			return expect(answer.Backend.String() == backend, "%v, %v", answer, err)
		})
	}
	ask(t, r.Client, "http://192.168.11.2:6443/")
	ask(t, r.rack.Nodes, "http://192.168.100.240:22623/")
	for _, url := range []string{
		"http://192.168.100.250:6443/",        // another service's VIP
		"http://192.168.100.240:5000/",        // a service with no VIP
		"http://192.168.11.2:80/",             // vips_only
		"http://192.168.11.2:443/",            // two services on the port
		"http://192.168.100.240:22623/",       // allow_from
		"http://192.168.11.2:22623/",          // also on the node's address
		"http://192.168.100.240:8404/stats",   // and what is for operators
		"http://192.168.100.240:9179/metrics", //
		"http://192.168.100.240:8081/check_api",
	} {
		refused(t, r.Client, url)
	}
}

func TestMonitorPortAndStatsPage(t *testing.T) {
	r := newRig(t)
	config := routed + apiService + "    haproxy_monitor_port: 8081\n    min_backends: 2\n"
	a := r.serve(config)
	monitor := func(want int) {
		t.Helper()
		r.Await("the monitor port", func() error {
			got, _, err := r.Client.Get("http://192.168.11.2:8081/check_api")
			return expect(got == want, "status %d, %v", got, err)
		})
	}
	monitor(200)
	_, page, err := r.Client.Get("http://192.168.11.2:8404/stats")
	if contains(t, page, "Statistics Report", "api/m0"); err != nil || strings.Contains(page, "<form method=\"post\"") {
		t.Errorf("the page must be there, and read-only: %v", err)
	}
	r.m0.Stop()
	monitor(503)
	a.Reload("haproxy_stats: false" + config)
	r.Await("the stats page to close", func() error {
		_, _, err := r.Client.Get("http://192.168.11.2:8404/stats")
		return expect(err != nil, "it is open")
	})
}

func TestFailedConnectIsTriedOnAnotherBackend(t *testing.T) {
	t.Parallel()
	for _, balance := range []string{"roundrobin", "source"} {
		t.Run(balance, func(t *testing.T) {
			r := newRig(t)
			a := r.serve(routed + edit(t, apiService, "inter 200ms", "inter 1d") + "    balance: " + balance + "\n")
			a.Await("both", backendsUp(0, 2))
			// The backend that this client gets goes silent, and no check will notice.
			silent := ask(t, r.Client, apiURL).Backend.Addr()
			r.rack.Nodes.Firewall("add table ip t; add chain ip t in { type filter hook input priority 0; ip daddr " + silent.String() + " drop; }")
			for range 3 {
				if got := ask(t, r.Client, apiURL).Backend.Addr(); got == silent {
					t.Fatal("the silent backend answered")
				}
			}
		})
	}
}

func TestIdleStreamsHaveKeepalivesAndHoursToLive(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	stream := r.Client.OpenStream(apiPort)
	for side, filter := range map[string]string{"client": "sport = :6443", "backend": "dport = :7000"} {
		r.Await("a keepalive timer towards the "+side, func() error {
			out := r.rack.LB.Run("ss", "-Hton", "state", "established", filter)
			return expect(strings.Contains(out, "keepalive"), "%s", out)
		})
	}
	// HAProxy's own account of when it would end the stream.
	for line := range strings.Lines(tellHAProxy(t, a, "show sess")) {
		if strings.Contains(line, "be=api") {
			if !regexp.MustCompile(`(rx|rex|exp)=(1d|23h)`).MatchString(line) {
				t.Errorf("the stream expires early: %s", line)
			}
			if err := stream.Ping(); err != nil {
				t.Error(err)
			}
			return
		}
	}
	t.Error("HAProxy does not list the stream")
}

func TestOptionsReachHAProxy(t *testing.T) {
	r := newRig(t)
	a := r.serve(routed + edit(t, apiService,
		"192.168.11.11}", "192.168.11.11, opts: weight 3}", "HTTP/1.0", `HTTP/1.1\r\nHost:\ api.example`, "check inter", "maxconn 77 inter"))
	a.Await("both", backendsUp(0, 2))
	for range 40 {
		ask(t, r.Client, apiURL)
	}
	if r.m0.Requests() != 10 || r.m1.Requests() != 30 {
		t.Errorf("weights 1 and 3 gave %d and %d requests", r.m0.Requests(), r.m1.Requests())
	}
	contains(t, tellHAProxy(t, a, "show stat typed"), ".slim.1:CLP:u32:77")
}

func TestRangesAndIPv6Backends(t *testing.T) {
	r := newRig(t)
	r.rack.Nodes.StartStandIn(netip.AddrPortFrom(r.rack.IPv6(10), 6443))
	r.standIn(11, 6443)
	// The range holds the router and the LB itself, which would pass its own check.
	a := r.serve(routed + `services:
  - {name: api, vips: [192.168.100.240], frontend_port: 6443, backend_port: 6443,
     backend_hosts: [{name: rack, ip: 192.168.11.0/28}, {name: six, ip: "fd00:11::10"}]}
`)
	if got := a.Await("both", backendsUp(0, 2)).Services[0].Backends; len(got) != 13 || got[0].Name != "rack-192.168.11.3" {
		t.Errorf("got %+v", got)
	}
	if first, second := ask(t, r.Client, apiURL), ask(t, r.Client, apiURL); first.Backend.Addr().Is6() == second.Backend.Addr().Is6() {
		t.Errorf("%v and %v answered", first, second)
	}
}

func TestReloadKeepsStreamsAndServesTheNewFile(t *testing.T) {
	r := newRig(t)
	a := r.serve(routed + apiService)
	stream := r.Client.OpenStream(apiPort)
	contains(t, a.Reload(standard).Stdout, "reloaded")
	r.router.AwaitNextHops(ingressVIP, lb1)
	ask(t, r.Client, webURL)

	a.WriteConfig(routed + apiService)
	a.Signal(syscall.SIGHUP)
	r.router.AwaitNextHops(ingressVIP)
	r.Await("the address to go", func() error { return expect(!onLoopback(r.rack.LB, ingressVIP), "it is on lo") })
	if err := stream.Ping(); err != nil {
		t.Error(err)
	}
}

func TestNextAgentAdoptsHAProxy(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	stream, worker := r.Client.OpenStream(apiPort), a.Status().HAProxy.PID
	a.Kill()
	ask(t, r.Client, "http://192.168.11.2:6443/")
	r.awaitServing(a.Start())
	if got := a.Status().HAProxy; got.PID != worker || got.Reloads != 0 {
		t.Errorf("worker %d became %+v", worker, got)
	}
	if err := stream.Ping(); err != nil {
		t.Error(err)
	}
	r.w0.Stop()
	r.router.AwaitNextHops(ingressVIP)
}

func TestClosedListenersWithdrawAndAreOpenedAgain(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"disable frontend api", "shutdown frontend api"} {
		t.Run(command, func(t *testing.T) {
			r := newRig(t)
			a := r.serve(standard)
			stream := r.Client.OpenStream(netip.AddrPortFrom(ingressVIP, 80))
			tellHAProxy(t, a, command)
			r.Await("the withdrawal", func() error {
				return expect(strings.Contains(a.Output(), "has stopped listening"), "none is logged")
			})
			r.awaitServing(a)
			ask(t, r.Client, apiURL)
			if contains(t, a.Output(), "VIP withdrawn"); stream.Ping() != nil {
				t.Error("the repair cut a stream")
			}
		})
	}
}
