package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

// startRoleStandIn runs FRR and HAProxy under the routed_lb role's unit names, with a stand-in for its script.
func startRoleStandIn(m *lab.Machine) {
	m.WriteFile("/opt/vips.sh", `#!/bin/sh
ip address add 192.168.100.240/32 dev lo
ip rule add from 192.168.100.240 to 192.168.12.0/24 lookup 168
ip route add default via 192.168.12.1 table 168
exec sleep infinity
`)
	m.WriteFile("/etc/systemd/system/vips.service", "[Service]\nExecStart=/opt/vips.sh\n[Install]\nWantedBy=multi-user.target\n")
	m.WriteFile("/etc/haproxy/haproxy.cfg", "listen api\n bind :6443\n server m0 192.168.11.10:7000\n")
	m.WriteFile("/etc/frr/frr.conf", "router bgp 64998\n no bgp ebgp-requires-policy\n neighbor 192.168.12.1 remote-as external\n"+
		" address-family ipv4 unicast\n  network 192.168.100.240/32\n")
	m.Shell(`sed -i 's/^bgpd=no/bgpd=yes/' /etc/frr/daemons; ip address add 10.9.9.9/32 dev lo
		systemctl daemon-reload; systemctl -q enable --now vips frr; systemctl restart haproxy`)
}

// Not parallel: it boots machines and runs Ansible. The steps build on each other.
func TestPlaybook(t *testing.T) {
	l := lab.New(t, 11, 12)
	r := &rig{Lab: l, t: t, rack: l.Racks[0], router: l.StartRouter(lab.RouterOptions{Kind: lab.BIRD})}
	second := l.StartRouter(lab.RouterOptions{Kind: lab.BIRD, Host: l.SecondRouter()})
	one, two := bootStandIn(t, l, l.Racks[0].LB, "ssh"), bootStandIn(t, l, l.Racks[1].LB, "ssh")
	startRoleStandIn(two)
	// The repeated anchor is the published file's, which Ansible cannot parse. Only --node can tell lb1 from its twin.
	node := func(name string, rack int) string {
		return fmt.Sprintf("  %s:\n    bgp_asn: 64998\n    bgp_neighbors: [192.168.%d.1, {ip: 192.168.%[2]d.254, remote_as: 64999}]\n    services: &services\n", name, rack)
	}
	vars := "configs:\n" + node("lb1", 11) + strings.ReplaceAll(strings.TrimPrefix(apiService, "services:"), "\n", "\n    ") + "\n" + node("lb2", 12) + node("twin", 11)
	failsWith := func(vars, want string, args ...string) {
		t.Helper()
		out, err := runPlaybook(t, l, vars, args...)
		if contains(t, out, want); err == nil {
			t.Fatalf("the playbook passed:\n%s", out)
		}
	}

	t.Log("a first install needs no backend, and the role is left alone")
	r.router.AwaitNextHops(apiVIP, lb2)
	failsWith(vars, "Add -e routedlb_take_over=true")
	if s := one.Agent().Status(); !s.Ready || s.Node != "lb1" || s.VIPs[0].Advertised {
		t.Errorf("got %+v", s)
	}
	r.m0 = r.standIn(10, 7000)
	r.router.AwaitNextHops(apiVIP, lb1, lb2)

	t.Log("a takeover that loses the VIP is undone")
	takeOver := []string{"--limit", "host-lb2", "-e", "routedlb_take_over=true"}
	failsWith(edit(t, vars, "port: 7000", "port: 7001"), "connection refused on :7001", append(takeOver, "-e", "routedlb_patience=2")...)
	r.router.AwaitNextHops(apiVIP, lb1, lb2)
	two.Shell("for unit in vips frr haproxy; do systemctl is-active $unit; done; ! systemctl is-enabled routedlb")

	t.Log("a takeover leaves nothing of the role, and all else")
	mustRunPlaybook(t, l, vars, takeOver...)
	r.router.AwaitNextHops(apiVIP, lb1, lb2)
	second.AwaitNextHops(apiVIP, lb1, lb2)
	two.Shell(`for unit in vips frr haproxy; do if systemctl is-active $unit || systemctl is-enabled $unit; then exit 1; fi; done
		test -z "$(ip rule show table 168)"; ip address show lo | grep 10.9.9.9; grep 192.168.100.240 /run/routedlb/kernel.json`)

	t.Log("a second run changes nothing")
	end := r.steady(apiURL)
	if out := mustRunPlaybook(t, l, vars); len(regexp.MustCompile(`changed=0 +unreachable=0 +failed=0`).FindAllString(out, -1)) != 2 {
		t.Error(out)
	}

	t.Log("a file that costs a session, or drops a VIP, stops at the first host")
	one.Shell("sed -i s/100.240/100.242/ /etc/routedlb/config.yaml") // never reloaded, so not to be gone back to
	failsWith(strings.ReplaceAll(vars, "remote_as: 64999", "remote_as: 65000"), "neighbor 192.168.11.254 is down", "-e", "routedlb_patience=2")
	one.Agent().Await("the session's return", healthy)
	failsWith(edit(t, vars, "192.168.100.240", "192.168.100.241"), "The file removes 192.168.100.240")
	if s := two.Agent().Status(); s.Config.Reloads != 0 || one.Shell("cat /etc/routedlb/config.yaml") != strings.TrimSpace(vars) {
		t.Errorf("the second host was touched, or the first not restored: %+v", s.Config)
	}

	t.Log("an upgrade with a new file loses nothing, and nor does the way back")
	mustRunPlaybook(t, l, edit(t, vars, "name: m1", "name: renamed"), "-e", "routedlb_package="+built(t, "newer/dist", ownDeb))
	for _, m := range []*lab.Machine{one, two} {
		m.Agent().Await("the upgrade", func(s *api.Status) bool {
			return strings.HasSuffix(s.Version, "+newer") && s.Services[0].Backends[1].Name == "renamed"
		})
	}
	mustRunPlaybook(t, l, vars, "--limit", "host-lb1")
	if version := one.Agent().Status().Version; strings.HasSuffix(version, "+newer") {
		t.Errorf("%s runs after the downgrade", version)
	}
	end()
}
