package e2e

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

func (r *rig) awaitAttributes(vip netip.Addr, parts ...string) {
	r.t.Helper()
	for _, part := range parts {
		r.Await(part+" at the router", func() error {
			route := r.router.Describe(vip)
			return expect(strings.Contains(route, part), "%s", route)
		})
	}
}

func TestRouteAttributesReachTheRouter(t *testing.T) {
	const attributes = `route_attributes: {communities: [64998:100], large_communities: "64998:1:2", med: 50, prepend: 2}
vip_attributes: [{vip: 192.168.100.250, communities: [64998:200, no-export], med: 0, prepend: 0}]`
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		r := newRigWith(t, lab.RouterOptions{Kind: kind})
		a := r.serve(attributes + routed + dualStack(t) + webService)
		want := map[lab.RouterKind][3][]string{
			lab.BIRD: {
				{"(64998,100)", "(64998, 1, 2)", "BGP.med: 50", "as_path: 64998 64998 64998\n"},
				{"(64998,200) (65535,65281)", "(64998, 1, 2)", "BGP.med: 0", "as_path: 64998\n"}, {"BGP.med: 70"},
			},
			lab.FRR: {
				{"Community: 64998:100", "Large Community: 64998:1:2", "metric 50", "  64998 64998 64998\n"},
				{"Community: 64998:200 no-export", "Large Community: 64998:1:2", "metric 0", "  64998\n"}, {"metric 70"},
			},
		}[kind]
		r.awaitAttributes(apiVIP, want[0]...)
		r.awaitAttributes(vip6, want[0]...)
		r.awaitAttributes(ingressVIP, want[1]...)
		before := a.Status()
		a.Reload(edit(t, attributes, "50", "70") + routed + dualStack(t) + webService)
		r.awaitAttributes(apiVIP, want[2]...)
		if after := a.Status(); !after.Neighbors[0].Since.Equal(before.Neighbors[0].Since) || after.HAProxy.Reloads != 0 {
			t.Errorf("an attribute cost a session or a reload: %+v", after)
		}
	})
}

// Prepending would make an internal router drop the route.
func TestInternalNeighborGetsLocalPreferenceAndNoPrepending(t *testing.T) {
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		r := newRigWith(t, lab.RouterOptions{Kind: kind, AS: lab.LBAS})
		r.serve("route_attributes: {local_preference: 250, prepend: 3}" + routed + "    remote_as: internal\n" + apiService)
		r.awaitAttributes(apiVIP, map[lab.RouterKind]string{lab.BIRD: "local_pref: 250", lab.FRR: "localpref 250"}[kind])
	})
}

func TestLinkBandwidthFollowsHealthyBackends(t *testing.T) {
	r := newRigWith(t, lab.RouterOptions{Kind: lab.FRR})
	r.serve("route_attributes: {link_bandwidth: 100}" + standard)
	r.awaitAttributes(apiVIP, "LB:64998:25000000 (200.000 Mbps)")
	r.m1.Stop()
	r.awaitAttributes(apiVIP, "(100.000 Mbps)")
	r.m1.Start()
	r.awaitAttributes(apiVIP, "(200.000 Mbps)")
}

func TestTimersAndSourceAddress(t *testing.T) {
	source := netip.MustParseAddr("192.168.11.3")
	r := newRigWith(t, lab.RouterOptions{Kind: lab.BIRD, Peers: []netip.Addr{source}, BFD: routerBFD})
	a := r.agent(routed + "    source_address: 192.168.11.3\n    hold_time: 1m\n    keepalive_interval: 1s\n    graceful_restart: 42s\n" + apiService).Start()
	a.Await("the cause", func(s *api.Status) bool {
		return strings.Contains(s.Neighbors[0].LastError, "does not have the source_address")
	})
	r.rack.LB.IP("address add 192.168.11.3/24 dev eth0")
	r.router.AwaitNextHops(apiVIP, source)
	r.awaitBFD(a)
	contains(t, r.router.DescribePeers(), "/60\n", "Restart time: 42")
	// At the default of 20 s, these would outlast the lab's patience.
	r.Router.Firewall("add table ip t; add chain ip t in { type filter hook input priority 0; tcp dport 179 tcp flags & psh == psh counter; }")
	r.Await("keepalives", func() error { return expect(r.Router.Counted() >= 4, "%d", r.Router.Counted()) })
}

func TestMultihop(t *testing.T) {
	r := newBareRig(t)
	// The daemon runs on the client's host, a router away from the LB.
	r.router = r.StartRouter(lab.RouterOptions{Kind: lab.FRR, Host: r.Client, PeerLines: []string{"neighbor PEER ebgp-multihop 2"}, Lines: []string{"exit", "ip nht resolve-via-default"}})
	far := edit(t, routed, "192.168.11.1", "192.168.20.2")
	a := r.agent(far + apiService).Start()
	a.Await("the cause", func(s *api.Status) bool { return strings.Contains(s.Neighbors[0].LastError, "set multihop") })
	a.Reload(far + "    multihop: 2\n" + apiService)
	r.awaitAttributes(apiVIP, "192.168.11.2 ")
	a.Await("no BFD", bfdIs("off"))
}

func TestTTLSecurity(t *testing.T) {
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		line := map[lab.RouterKind]string{lab.BIRD: "ttl security on;", lab.FRR: "neighbor PEER ttl-security hops 1"}[kind]
		r := newRigWith(t, lab.RouterOptions{Kind: kind, PeerLines: []string{line}})
		a := r.serve(routed + "    ttl_security: true\n    hold_time: 3s\n" + apiService)
		// What seems to have crossed a router no longer gets through to us.
		r.Router.Firewall("add table ip t; add chain ip t out { type filter hook output priority 0; tcp sport 179 ip ttl set 254; }")
		a.Await("the session's end", func(s *api.Status) bool { return strings.Contains(s.Neighbors[0].LastError, "TTL security") })
	})
}

func TestUnnumberedNeighbor(t *testing.T) {
	t.Parallel()
	for _, password := range []string{"", "s3cret"} {
		t.Run("password "+password, func(t *testing.T) {
			r := newBareRig(t)
			// A second link, with no address but its link-local ones.
			r.Connect(r.rack.LB, "up0", r.Router, "down0")
			r.rack.LB.Sysctl("net.ipv4.conf.all.rp_filter", "0") // replies leave by the other link
			r.router = r.StartRouter(lab.RouterOptions{Kind: lab.FRR, Unnumbered: "down0", Password: password, BFD: routerBFD})
			neighbor := "{interface: up0}"
			if password != "" {
				neighbor = "{interface: up0, password: " + password + "}"
			}
			a := r.serve("bgp_asn: 64998\nbgp_neighbors: [" + neighbor + "]\n" + dualStack(t))
			ask(t, r.Client, apiURL)
			ask(t, r.Client, "http://[fd00:100::240]:6443/")
			r.awaitBFD(a)
			contains(t, r.Router.Run("ip", "route", "get", "192.168.100.240"), "dev down0")
			contains(t, metricsOf(t, a), `routedlb_bgp_session_up{neighbor="up0"} 1`)
			end := r.steady(apiURL)
			if result := a.Ctl("restart"); result.Code != 0 {
				t.Errorf("got %+v", result)
			}
			end()
		})
	}
}
