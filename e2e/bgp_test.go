package e2e

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

func dualStack(t *testing.T) string {
	return edit(t, apiService, "[192.168.100.240]", `[192.168.100.240, "fd00:100::240"]`)
}

func TestSessionsCarryBothFamilies(t *testing.T) {
	six, linkLocal := netip.MustParseAddr("fd00:11::2"), netip.MustParseAddr("fe80::2%rack11")
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		for name, tc := range map[string]struct {
			router   lab.RouterOptions
			neighbor string
		}{
			"eBGP":              {lab.RouterOptions{}, "{ip: 192.168.11.1, remote_as: 64999}"},
			"iBGP":              {lab.RouterOptions{AS: lab.LBAS}, "{ip: 192.168.11.1, remote_as: internal}"},
			"4-byte AS":         {lab.RouterOptions{AS: 4200000001}, "{ip: 192.168.11.1, remote_as: 4200000001}"},
			"MD5 from a file":   {lab.RouterOptions{Password: "007"}, "{ip: 192.168.11.1, password_file: key}"},
			"MD5 over IPv6":     {lab.RouterOptions{Password: "007", Peers: []netip.Addr{six}}, `{ip: "fd00:11::1", password: 007}`},
			"MD5 on link-local": {lab.RouterOptions{Password: "007", Peers: []netip.Addr{linkLocal}}, `{ip: "fe80::1%eth0", password: 007}`},
		} {
			t.Run(name, func(t *testing.T) {
				r := newBareRig(t)
				r.rack.LB.IP("address flush dev eth0 scope link", "address add fe80::2/64 dev eth0 nodad")
				r.Router.IP("address flush dev rack11 scope link", "address add fe80::1/64 dev rack11 nodad")
				tc.router.Kind = kind
				r.router = r.StartRouter(tc.router)
				r.WriteFile("lb1/key", "007\n")
				// The release build, since Go's defaults for sockets have broken MD5 there before.
				a := r.rack.LB.NewAgent(releaseBin, "bgp_asn: 64998\nbgp_neighbors: ["+tc.neighbor+"]\n"+dualStack(t)).Start()
				r.awaitServing(a)
				ask(t, r.Client, apiURL)
				ask(t, r.Client, "http://[fd00:100::240]:6443/")
				r.m0.Stop()
				r.m1.Stop()
				r.router.AwaitNextHops(apiVIP)
				r.router.AwaitNextHops(vip6)
			})
		}
	})
}

// FRR, as it comes, enables only IPv4.
func TestRouterWithOneFamily(t *testing.T) {
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		r := newRigWith(t, lab.RouterOptions{Kind: kind, Config: map[lab.RouterKind]string{
			lab.FRR: "router bgp 64999\n no bgp ebgp-requires-policy\n neighbor 192.168.11.2 remote-as 64998\n",
			lab.BIRD: `protocol device {} protocol kernel { ipv4 { export all; }; }
				protocol bgp { local as 64999; neighbor 192.168.11.2 as 64998; connect delay time 1; ipv4 { import all; export none; }; }`,
		}[kind]})
		a := r.serve(standard)
		end := r.steady(apiURL)
		if result := a.Ctl("restart"); result.Code != 0 {
			t.Errorf("got %+v", result)
		}
		r.awaitProbes(r.m0, 10)
		if end(); a.Status().Neighbors[0].Drops != 0 || !a.Status().Healthy {
			t.Errorf("got %+v", a.Status())
		}
	})
}

func TestTwoRoutersHearOnlyTheVIPs(t *testing.T) {
	learned := netip.MustParsePrefix("10.77.0.0/16")
	r := newRigWith(t, lab.RouterOptions{Kind: lab.BIRD, Announce: learned})
	second := r.StartRouter(lab.RouterOptions{Kind: lab.FRR, Host: r.SecondRouter(), AS: 65010})
	r.rack.LB.IP("address add 10.9.9.9/32 dev lo")
	a := r.serve(routed + "  - ip: 192.168.11.254\n" + apiService + webService)
	r.Await("BIRD to send its route", func() error {
		out, err := r.router.Ask("show protocols all lb1")
		return expect(strings.Contains(out, "2 imported, 1 exported"), "%s %v", out, err)
	})
	// A change that comes later proves that the learned route has had its turn.
	r.w0.Stop()
	r.router.AwaitNextHops(ingressVIP)
	second.AwaitNextHops(apiVIP, lb1)
	second.AwaitNextHops(ingressVIP)
	for _, change := range append(r.router.Changes(), second.Changes()...) {
		if change.Destination != apiVIP && change.Destination != ingressVIP {
			t.Errorf("a router learned %+v", change)
		}
	}
	if routes := r.rack.LB.Run("ip", "route", "show", "table", "all"); strings.Contains(routes, "10.77.") {
		t.Errorf("the LB installed a learned route:\n%s", routes)
	}

	second.Kill()
	status := a.Await("the loss", func(s *api.Status) bool { return s.Neighbors[1].State != "established" })
	if !status.VIPs[0].Advertised || status.Neighbors[0].Drops != 0 {
		t.Errorf("one router's death touched the other: %+v", status)
	}
}

func TestSessionThatStaysDownNamesTheCause(t *testing.T) {
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		for name, tc := range map[string]struct {
			router         lab.RouterOptions
			neighbor, want string
		}{
			"their AS":         {lab.RouterOptions{}, "{ip: 192.168.11.1, remote_as: 65000}", "wrong AS: the router is AS 64999, and remote_as asks for 65000"},
			"our AS":           {lab.RouterOptions{PeerAS: 65000}, "{ip: 192.168.11.1}", "wrong AS: the router does not expect us to be AS 64998"},
			"not external":     {lab.RouterOptions{AS: lab.LBAS}, "{ip: 192.168.11.1}", "set remote_as: internal"},
			"wrong password":   {lab.RouterOptions{Password: "right"}, "{ip: 192.168.11.1, password: wrong}", "MD5 password mismatch"},
			"no password":      {lab.RouterOptions{Password: "right"}, "{ip: 192.168.11.1}", "expects an MD5 password"},
			"nobody there":     {lab.RouterOptions{}, "{ip: 192.168.11.77}", "no route to the neighbor"},
			"behind a gateway": {lab.RouterOptions{}, "{ip: 192.168.77.1}", "route to the neighbor"},
			"not a router":     {lab.RouterOptions{}, "{ip: 192.168.11.10}", "connection refused"},
		} {
			t.Run(name, func(t *testing.T) {
				tc.router.Kind = kind
				r := newRigWith(t, tc.router)
				a := r.agent("bgp_asn: 64998\nbgp_neighbors: [" + tc.neighbor + "]\n" + apiService).Start()
				a.Await("the cause", func(s *api.Status) bool {
					return strings.Contains(s.Neighbors[0].LastError, tc.want) && s.VIPs[0].Cause == api.NoSession
				})
				result := a.Ctl("status")
				if contains(t, result.Stdout, "serving 0 of 1 VIP", tc.want); result.Code != 1 || len(r.router.Changes()) > 0 {
					t.Errorf("exit code %d, routes %+v", result.Code, r.router.Changes())
				}
			})
		}
	})
}

func TestIPv6VIPWithoutANextHopSaysSoUntilThereIsOne(t *testing.T) {
	r := newRig(t)
	r.rack.LB.IP("address del fd00:11::2/64 dev eth0")
	a := r.agent(routed + dualStack(t)).Start()
	r.router.AwaitNextHops(apiVIP, lb1)
	a.Await("the reason", func(s *api.Status) bool {
		return !s.VIPs[1].Advertised && strings.Contains(s.VIPs[1].Reason, "no IPv6 address for a next hop")
	})
	r.rack.LB.IP("address add fd00:11::2/64 dev eth0 nodad")
	r.router.AwaitNextHops(vip6, r.rack.IPv6(lab.LBHost))
}
