package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/routedlb/routedlb/internal/lab"
)

func startGeneratedRouter(t *testing.T, l *lab.Lab, kind lab.RouterKind, config string) *lab.Router {
	t.Helper()
	result := lbctl(t, "router-config", writeTemp(t, config), "--format", string(kind))
	if result.Code != 0 {
		t.Fatalf("got %+v", result)
	}
	return l.StartRouter(lab.RouterOptions{Kind: kind, Config: result.Stdout})
}

func TestGeneratedRouterConfigCarriesTheFleet(t *testing.T) {
	example := edit(t, readFile(t, "../configs/three-racks.yaml"), "[192.168.100.240]", `[192.168.100.240, "fd00:100::240"]`)
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		for name, config := range map[string]string{
			"with addresses": example,
			"as the role's":  regexp.MustCompile(`    address: .*\n|remote_as: 64999, `).ReplaceAllString(example, ""),
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				l := lab.New(t, 11, 12, 13)
				r := &rig{Lab: l, t: t, rack: l.Racks[0], router: startGeneratedRouter(t, l, kind, config)}
				agents := startFleet(l, config)
				r.router.AwaitNextHops(apiVIP, lb1, lb2, lb3)
				r.router.AwaitNextHops(ingressVIP, lb1, lb2, lb3)
				r.router.AwaitNextHops(vip6, l.Racks[0].IPv6(2), l.Racks[1].IPv6(2), l.Racks[2].IPv6(2))
				reachesThroughAll(t, l.Client, openShiftURLs[0])
				for _, a := range agents {
					r.awaitBFD(a)
				}
				if config == example {
					end := r.steady(openShiftURLs[0])
					if result := agents[0].Ctl("restart"); result.Code != 0 {
						t.Errorf("got %+v", result)
					}
					end()
				}

				// A VIP that the router was not told of is sent first, and the drain's mark after it.
				agents[1].Reload(edit(t, config, "[192.168.100.250]", "[192.168.100.250, 192.168.100.99]"))
				agents[1].Await("health", healthy)
				l.Racks[1].LB.Start(nil, releaseBin+"/lbctl", "--run-dir", agents[1].RunDir, "drain", "--notice", "1h")
				r.router.AwaitNextHops(apiVIP, lb1, lb3)
				for _, change := range r.router.Changes() {
					if change.Destination.String() == "192.168.100.99" {
						t.Errorf("the filter let through %+v", change)
					}
				}
			})
		}
	})
}

func TestRouterConfigKeepsPasswordsText(t *testing.T) {
	t.Parallel()
	path := writeTemp(t, routed+`    password: 'a"; b'`+"\n"+apiService)
	for _, format := range []string{"frr", "bird"} {
		result := lbctl(t, "router-config", path, "--format", format)
		if contains(t, result.Stderr, "cannot be written"); result.Code != 1 || result.Stdout != "" {
			t.Errorf("got %+v", result)
		}
	}
}

func TestRouterConfigDoesNotGuessASecondLinksAddress(t *testing.T) {
	t.Parallel()
	path := writeTemp(t, "address: 192.168.11.2"+routed+"  - ip: 192.168.12.1\n"+apiService)
	result := lbctl(t, "router-config", path, "--router", "192.168.12.1")
	if contains(t, result.Stdout+result.Stderr, "listen range 192.168.12.0/24", "source_address"); strings.Contains(result.Stdout, "192.168.11.") {
		t.Errorf("got %+v", result)
	}
}

func TestImportedFilesServe(t *testing.T) {
	t.Parallel()
	for name, source := range map[string]string{
		"haproxy.cfg": "listen api\n  bind :6443\n  option httpchk GET /readyz\n  server m0 192.168.11.10:6443 check check-ssl verify none\n",
		"install-config": "baseDomain: example.test\nnetworking: {machineNetwork: [{cidr: 192.168.11.0/28}]}\n" +
			"platform: {vsphere: {ingressVIPs: [192.168.100.240]}}\n",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.rack.Nodes.StartNodeStandIn(r.rack.IPv4(10))
			result := lbctl(t, "import", writeTemp(t, source), "--api-vip", "192.168.100.240")
			// As its comment says to.
			r.serve(strings.NewReplacer("# bgp_", "bgp_", "#   - {ip: 192.168.11.1, password: change-me}", "  - 192.168.11.1").Replace(result.Stdout))
			ask(t, r.Client, openShiftURLs[0])
		})
	}
}

func TestImportSamples(t *testing.T) {
	t.Parallel()
	rendered := func(args ...string) (text, notes string) {
		t.Helper()
		result := lbctl(t, append([]string{"import"}, args...)...)
		path := writeTemp(t, result.Stdout)
		if check := lbctl(t, "validate", path); result.Code != 0 || check.Code != 0 {
			t.Fatalf("%+v\n%+v", result, check)
		}
		return lbctl(t, "render", path).Stdout, result.Stderr
	}
	text, notes := rendered(sample(t, "awkward/hand-written-haproxy.cfg"))
	contains(t, text, "bind 0.0.0.0:6443", "bind 0.0.0.0:8080", "server boot 192.168.11.10:6443 inter 2s fall 3 check backup",
		"server w-a 192.168.11.30:80 check port 1936", "timeout connect 4s", "timeout client 5m", "balance source")
	contains(t, notes, "not carried over: listen stats", "not carried over: global")

	text, _ = rendered(sample(t, "install-config/openstack-failure-domains.yaml"))
	contains(t, text, "bind 192.168.100.240:6443", "bind 192.168.100.240:22623", "bind 192.168.100.250:80", "bind 192.168.100.250:443")
	for _, name := range []string{"external-compact", "none-ha", "openstack-usermanaged-lb"} {
		path := sample(t, "install-config/installer-"+name+".yaml")
		contains(t, lbctl(t, "import", path).Stderr, "--api-vip")
		rendered(path, "--api-vip", "192.168.100.240", "--ingress-vip", "192.168.100.250")
	}
}
