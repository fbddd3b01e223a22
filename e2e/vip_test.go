package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

func answersARP(from *lab.Host, address string) bool {
	_, err := from.Try("", "arping", "-c", "1", "-w", "1", "-I", "eth0", address)
	return err == nil
}

func TestRoutedVIPIsSilentToARP(t *testing.T) {
	r := newRig(t)
	r.serve(standard)
	r.Await("the node's own address to answer", func() error { return expect(answersARP(r.rack.Nodes, "192.168.11.2"), "silence") })
	if answersARP(r.rack.Nodes, apiVIP.String()) {
		t.Error("the VIP answers ARP")
	}
	// Nor may it be the sender of the LB's own ARP requests, as when it answers a client.
	r.Router.Firewall(`add table arp t; add chain arp t in { type filter hook input priority 0; arp saddr ip 192.168.100.240 counter; }`)
	r.rack.LB.IP("neigh flush all")
	r.rack.LB.Run("arping", "-c", "1", "-w", "5", "-I", "eth0", "192.168.11.1")
	ask(t, r.Client, apiURL)
	contains(t, r.Router.Run("nft", "list", "ruleset"), "counter packets 0")
}

func TestBackendReachesItselfThroughAStatefulRouter(t *testing.T) {
	r := newRig(t)
	r.Router.Firewall(`add table inet t; add chain inet t f { type filter hook forward priority 0; ct state invalid drop; }`)
	r.serve(routed + edit(t, apiService, ", {name: m1, ip: 192.168.11.11}", "", "[192.168.100.240]", `[192.168.100.240, "fd00:100::240"]`))
	for range 20 {
		ask(t, r.rack.Nodes, apiURL)
		ask(t, r.rack.Nodes, "http://[fd00:100::240]:6443/")
	}
	ask(t, r.rack.LB, apiURL)
}

func TestWithoutNeighborsTheAddressFollowsHealth(t *testing.T) {
	r := newBareRig(t)
	const url = "http://192.168.11.240:6443/"
	config := edit(t, apiService, "100.240", "11.240")
	a := r.agent(config).Start()
	vip := a.Await("health", healthy).VIPs[0].Address
	ask(t, r.rack.Nodes, url) // by ARP
	ask(t, r.Client, url)

	r.m0.Stop()
	r.m1.Stop()
	r.Await("the address to go", func() error { return expect(!onLoopback(r.rack.LB, vip), "it is on lo") })
	r.m1.Start()
	a.Await("health", healthy)
	ask(t, r.rack.Nodes, url)

	a.WriteConfig(routed + config)
	result := a.Ctl("reload")
	if contains(t, result.Stderr, "bgp_neighbors", "stop the agent"); result.Code != 1 {
		t.Errorf("a change of mode gave %+v", result)
	}
	if got := r.rack.LB.ReadSysctl("net.ipv4.conf.all.arp_ignore"); got != "0" {
		t.Errorf("arp_ignore is %s", got)
	}
}

func networkState(h *lab.Host) string {
	return h.Run("ip", "-o", "address") + h.Run("ip", "-4", "rule") + h.Run("ip", "-6", "rule") +
		h.Run("ip", "-4", "route", "show", "table", "all") + h.Run("ip", "-6", "route", "show", "table", "all") +
		h.ReadSysctl("net.ipv4.conf.all.arp_ignore") + h.ReadSysctl("net.ipv4.conf.all.arp_announce")
}

func TestStopWithdrawsFirstAndRemovesOnlyWhatItMade(t *testing.T) {
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		r := newRigWith(t, lab.RouterOptions{Kind: kind})
		lb := r.rack.LB
		lb.IP("address add 192.168.100.250/32 dev lo", "address add 10.9.9.9/32 dev lo",
			"rule add from 10.9.9.9 lookup 9179 priority 9179", "route add 10.8.0.0/16 via 192.168.11.1 table 9179")
		lb.Sysctl("net.ipv4.conf.all.arp_announce", "1")
		r.Await("link-local addresses", func() error { return expect(strings.Contains(networkState(lb), "local fe80"), "none yet") })
		before := networkState(lb)
		a := r.serve(edit(t, standard, "300ms", "3s", "[192.168.100.240]", `[192.168.100.240, "fd00:100::240"]`))

		a.Signal(syscall.SIGTERM)
		r.router.AwaitNextHops(apiVIP)
		// A router that is slower than this one still gets its packets answered.
		r.Router.IP("route add 192.168.100.240/32 via 192.168.11.2 metric 999")
		ask(t, r.Client, apiURL)
		a.Await("the reason", func(s *api.Status) bool { return s.VIPs[0].Cause == "stopping" && !s.Ready })

		if code := a.Wait(); code != 0 {
			t.Errorf("exit code %d", code)
		}
		if after := networkState(lb); after != before {
			t.Errorf("before:\n%s\nafter:\n%s", before, after)
		}
		r.Await("HAProxy to end", func() error { return expect(lb.PIDs("") == nil, "%v remain", lb.PIDs("")) })
	})
}
