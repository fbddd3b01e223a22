package e2e

import (
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/routedlb/routedlb/agent/api"
)

func TestPROXYProtocolTellsBackendsTheClient(t *testing.T) {
	r := newRig(t)
	// A real HAProxy as the backend, which refuses a connection without the header.
	r.rack.Nodes.Start(nil, "haproxy", "-db", "-f", r.WriteFile("backend.cfg", `frontend f
  mode http
  timeout client 10s
  bind 192.168.11.10:7001 accept-proxy
  http-request return status 200 content-type text/plain lf-string "%[src] to %[dst]"
`))
	config := routed + edit(t, apiService, "7000", "7001", apiHosts, "[192.168.11.10]")
	r.rack.Nodes.Firewall(`add table ip t; add chain ip t in { type filter hook input priority 0; tcp dport 7001 @ih,0,40 0x50524f5859 counter; }`)
	a := r.serve(config + "    proxy_protocol: v2\n")
	for _, version := range []string{"v2", "v1"} {
		a.Reload(config + "    proxy_protocol: " + version + "\n")
		if _, body, err := r.Client.Get(apiURL); body != "192.168.20.2 to 192.168.100.240" {
			t.Errorf("%s: %q, %v", version, body, err)
		}
		if textual := r.rack.Nodes.Counted() > 0; textual != (version == "v1") {
			t.Errorf("%s: the header starts with PROXY: %v", version, textual)
		}
	}
}

func TestConnectionLimit(t *testing.T) {
	r := newRig(t)
	a := r.serve(routed + apiService + "    max_connections: 2\n" + webService)
	first := r.Client.OpenStream(apiPort)
	r.Client.OpenStream(apiPort)
	var third sync.WaitGroup
	third.Go(func() {
		if _, err := r.Client.Ask(apiURL); err != nil {
			t.Error(err)
		}
	})
	r.Await("it to wait in the kernel", func() error {
		queue := r.rack.LB.Run("ss", "-Hltn", "src", "192.168.100.240:6443")
		return expect(strings.Fields(queue)[1] == "1", "%s", queue)
	})
	ask(t, r.Client, webURL)
	r.awaitProbes(r.m0, 12) // a poll's worth: a full service is not a closed one
	if served := r.m0.Requests() + r.m1.Requests(); served != 2 || !a.Status().Healthy || a.Status().HAProxy.Reloads != 0 {
		t.Errorf("%d connections were served; status %+v", served, a.Status())
	}
	first.Close()
	third.Wait()
}

func TestTimeoutsOfOneService(t *testing.T) {
	r := newRig(t)
	r.serve(routed + edit(t, apiService, "timeouts: {", "timeouts: {idle: 500ms, ") +
		edit(t, webService, "check inter", "maxconn 1 inter", "timeouts: {", "timeouts: {queue: 100ms, connect: 3s, "))
	short, long := r.Client.OpenStream(apiPort), r.Client.OpenStream(netip.AddrPortFrom(ingressVIP, 80))
	r.Await("the idle stream's end", func() error {
		open := r.rack.LB.Run("ss", "-Htn", "state", "established", "sport = :6443")
		return expect(open == "", "%s", open)
	})
	if short.Ping() == nil || long.Ping() != nil {
		t.Error("the timeout did not cut that service's stream alone")
	}
	// The backend's one slot is taken. The default of 10 s would outlast the client.
	refused(t, r.Client, webURL)
}

func TestConnectTimeout(t *testing.T) {
	r := newRig(t)
	a := r.serve(routed + edit(t, apiService, "inter 200ms", "inter 1d", apiHosts, "[192.168.11.10]", "timeouts: {", "timeouts: {connect: 5m, "))
	r.rack.Nodes.Firewall("add table ip t; add chain ip t in { type filter hook input priority 0; tcp dport 7000 counter drop; }")
	var request sync.WaitGroup
	request.Go(func() {
		if _, err := r.Client.Ask(apiURL); err != nil {
			t.Error(err)
		}
	})
	// The kernel repeats the SYN after a second, by when the default would have given up on it.
	r.Await("a repeated SYN", func() error { return expect(r.rack.Nodes.Counted() >= 3, "%d", r.rack.Nodes.Counted()) })
	r.rack.Nodes.Firewall("flush ruleset")
	request.Wait()
	contains(t, tellHAProxy(t, a, "show stat -1 2 -1 typed"), ".wretr.1:MCP:u64:0", ".wredis.1:MCP:u64:0")
}

func TestCheckTimeoutSparesASlowBackend(t *testing.T) {
	r := newRig(t)
	slow := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(400 * time.Millisecond) })}
	listener := r.rack.Nodes.Listen("192.168.11.12:7001")
	go func() { _ = slow.Serve(listener) }()
	t.Cleanup(func() { slow.Close() })
	config := routed + "services:\n" + edit(t, webService, "7000", "7001")
	a := r.agent(edit(t, config, "    timeouts: {check: 5s}\n", "")).Start()
	a.Await("the probe to time out", func(s *api.Status) bool { return strings.HasPrefix(s.Services[0].Failure, "no answer") })
	a.Reload(config)
	r.router.AwaitNextHops(ingressVIP, lb1)
}
