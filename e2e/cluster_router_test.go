package e2e

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/cluster"
	"github.com/routedlb/routedlb/internal/lab"
)

const secureAPI = "https://192.168.100.240:6443/"

// attachBalancers runs the agent outside any guest, on the cluster's bridges and with its file.
func attachBalancers(host *lab.Hypervisor, file string, count int) (agents []*lab.Agent) {
	for i, address := range []netip.Addr{lb1, lb2, lb3}[:count] {
		a := host.Attach(fmt.Sprint("lb", i+1), fmt.Sprint("lbc01-", i), address).NewAgent(releaseBin, file)
		a.Args = []string{"--node", fmt.Sprintf("loadbalancer-%02d", i)}
		agents = append(agents, a.Start())
	}
	return agents
}

func awaitBFDUp(agents []*lab.Agent) {
	for _, a := range agents {
		a.Await("BFD", func(s *api.Status) bool { return s.Neighbors[0].BFD == "up" && s.Neighbors[0].State == "established" })
	}
}

// The host has a strict rp_filter. The steps build on each other. Not parallel: it has the short timers of KVM.
func TestHostRouter(t *testing.T) {
	k := newKVM(t)
	// At a graceful restart GoBGP races with itself, over a flag that we do not read.
	k.bin = releaseBin
	before, file := k.host.Footprint(), blank(t, k.clusterFile(3, 3, 2, 0))
	k.host.WriteFile("cluster.yaml", edit(t, file, "type: qemu", "type: kvm"))
	contains(t, k.fails("apply"), `phase "load balancers" failed`) // the lab has no KVM
	k.ok("render", "--out", "rendered")
	routes, lbFile := k.host.WatchRoutes(), readFile(t, k.path("rendered/routedlb.yaml"))

	t.Log("a VIP with no load balancer is unreachable")
	if out, err := k.host.Try("", "ip", "route", "get", apiVIP.String()); err == nil || !strings.Contains(out, "No route to host") {
		t.Errorf("got %s", out)
	}
	master := k.host.Attach("master", "lbc01-0", netip.MustParseAddr("192.168.11.20"))
	master.StartNodeStandIn(netip.MustParseAddr("192.168.11.20"))
	agents := attachBalancers(k.host, lbFile, 3)
	routes.AwaitNextHops(apiVIP, lb1, lb2, lb3)
	awaitBFDUp(agents)

	t.Log("a master reaches itself through the VIP, and the internet, and outsiders only what is public")
	k.Router.StartStandIn(netip.AddrPortFrom(lab.Internet, 80))
	ask(t, master, "https://192.168.100.240:22623/")
	ask(t, master, "http://192.168.20.1/")
	cannotReach(t, k.Client, "192.168.11.20:6443", "192.168.100.240:22623", "192.168.11.20:22623", "192.168.11.20:22624")

	t.Log("a second cluster routes beside it, and is an outsider")
	k.host.WriteFile("ocp2.yaml", edit(t, blank(t, k.clusterFile(1, 1, 0, 0)), "name: ocp", "name: ocp2", "id: 1", "id: 2", "11.0", "21.0", "100.240", "101.240", "100.250", "101.250"))
	k.makeNetworks("ocp2", "-f", "ocp2.yaml")
	k.ok("render", "-f", "ocp2.yaml", "--out", "rendered2")
	otherMaster, otherLB := netip.MustParseAddr("192.168.21.20"), netip.MustParseAddr("192.168.21.2")
	stranger := k.host.Attach("master2", "lbc02-0", otherMaster)
	stranger.StartNodeStandIn(otherMaster)
	// It also announces the first cluster's ingress VIP.
	other := k.host.Attach("lb21", "lbc02-0", otherLB).NewAgent(releaseBin, edit(t, readFile(t, k.path("rendered2/routedlb.yaml")),
		"- 192.168.101.240", "- 192.168.101.240\n          - 192.168.100.250")).Start()
	routes.AwaitNextHops(netip.MustParseAddr("192.168.101.240"), otherLB)
	awaitBFDUp([]*lab.Agent{other})
	cannotReach(t, stranger, "192.168.100.240:6443", "192.168.100.240:22623", "192.168.11.20:22623")
	if hops := routes.Table()[ingressVIP]; hops != nil || !other.Status().VIPs[0].Advertised {
		t.Errorf("a foreign VIP goes to %v; %+v", hops, other.Status().VIPs)
	}

	t.Log("restarts of the router and of an agent change no route and cut no connection")
	r := &rig{Lab: k.Lab, t: t, router: &lab.Router{RouteLog: routes}}
	end := r.steady(secureAPI)
	var router *lab.Process
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		pid := fromJSON[cluster.Status](t, k.try("", "status", "-o", "json").Stdout).RouterPID
		contains(t, k.fails("router"), "runs already")
		if pid <= 1 || syscall.Kill(pid, signal) != nil {
			t.Fatalf("the router is %d", pid)
		}
		for _, a := range agents {
			a.Await("the session to end", func(s *api.Status) bool { return s.Neighbors[0].State != "established" })
		}
		router = k.until("listening", "router")
		awaitBFDUp(agents)
	}
	if result := agents[0].Ctl("restart"); result.Code != 0 {
		t.Errorf("got %+v", result)
	}
	awaitBFDUp(agents)
	end()

	t.Log("what others remove is put back")
	k.host.Shell("nft flush ruleset; ip route flush proto 180")
	routes.AwaitNextHops(apiVIP, lb1, lb2, lb3)
	k.Await("the rules", func() error {
		return expect(strings.Count(k.host.Shell("nft list ruleset; ip route"), "22623") == 2, "they are missing")
	})
	contains(t, k.host.Shell("ip route"), "unreachable 192.168.100.250")

	t.Log("a drain, a lost link and a stop each take a load balancer out, and a wrong password keeps it out")
	agents[2].Ctl("drain")
	routes.AwaitNextHops(apiVIP, lb1, lb2)
	k.host.IP("link set to-lb2 nomaster")
	routes.AwaitNextHops(apiVIP, lb1)
	contains(t, k.host.Shell("cat "+k.Dir+"/kvm-nsenter-*.log"), `msg="BFD lost a load balancer" node=loadbalancer-01`)
	ask(t, k.Client, secureAPI)
	agents[0].Signal(syscall.SIGTERM)
	agents[0].Wait()
	routes.AwaitNextHops(apiVIP)
	agents[0].WriteConfig(strings.ReplaceAll(lbFile, "password: ", "password: x"))
	agents[0].Start().Await("the refusal", func(s *api.Status) bool { return strings.Contains(s.Neighbors[0].LastError, "MD5") })
	k.host.IP("link set to-lb2 master lbc01-1")
	routes.AwaitNextHops(apiVIP, lb2)

	t.Log("a router that starts while one domain's network is down serves the others")
	k.host.Shell("virsh net-destroy ocp-rack3")
	router.Kill()
	k.host.Shell("ip route del 192.168.100.240 metric 20 || true")
	k.until("waiting for libvirt", "router")
	routes.AwaitNextHops(apiVIP, lb2)

	t.Log("destroying one cluster leaves the other")
	k.host.IP("link del to-lb1", "link del to-lb2", "link del to-lb3", "link del to-master")
	k.ok("destroy", "--yes")
	ask(t, k.Client, "https://192.168.101.240:6443/")
	contains(t, k.host.Footprint(), "ocp2-loadbalancer-00\n", "ocp2-rack1\n", "-loadbalancer-00.qcow2\n", "22623")
	k.host.IP("link del to-lb21", "link del to-master2")
	k.ok("destroy", "--yes", "-f", "ocp2.yaml")
	k.leftNothing(before)
}

func TestNamesAndAddresses(t *testing.T) {
	t.Parallel()
	k := newKVM(t)
	k.host.WriteFile("cluster.yaml", blank(t, k.clusterFile(2, 1, 2, 0))+"api_int_vip: 192.168.100.241\n")
	// As on a host that asks the cluster's own DNS, where a forwarded question would loop.
	k.host.ResolveBy(gateway)
	k.makeNetworks("ocp")
	k.host.Shell("virsh net-destroy ocp-rack1; virsh net-destroy ocp-rack2")
	k.host.StopLibvirt()
	// libvirt starts things by itself once a boot, which this file tells it of.
	k.host.Shell("rm -f /run/libvirt/network/autostarted")
	k.host.RestartLibvirt()
	for i, want := range []string{"192.168.11.30", "192.168.12.30"} {
		server := fmt.Sprintf("192.168.%d.1", 11+i)
		k.Await("the network", func() error {
			_, err := k.host.Try("", "dig", "+time=1", "+tries=1", "@"+server, "api.ocp.example.test")
			return err
		})
		worker := k.host.Attach(fmt.Sprint("worker", i), fmt.Sprint("lbc01-", i), netip.MustParseAddr(want))
		worker.IP(fmt.Sprintf("link set eth0 address 52:54:00:01:03:%02x", i))
		contains(t, worker.Run("busybox", "udhcpc", "-i", "eth0", "-n", "-q", "-t", "20", "-T", "1", "-s", "/bin/true"), "lease of "+want)
		for question, answer := range map[string]string{
			"api.ocp.example.test": "A\t192.168.100.240", "api-int.ocp.example.test": "192.168.100.241", "-x 192.168.100.241": "api-int.ocp.example.test.",
			"oauth-openshift.apps.ocp.example.test": "192.168.100.250", "oauth-openshift.apps.ocp.example.test AAAA": "status: NOERROR",
			"worker-01.ocp.example.test": "192.168.12.30", "-x 192.168.11.20": "master-00.ocp.example.test.", "nobody.ocp.example.test": "status: NXDOMAIN",
		} {
			contains(t, worker.Run(append([]string{"dig", "@" + server}, strings.Fields(question)...)...), answer)
		}
	}
}

// Not parallel: it boots a machine. That shares the KVM host's network, and reaches its libvirt.
func TestPackagedRouterBesideFirewalldAndResolved(t *testing.T) {
	k := newKVM(t)
	m := bootStandIn(t, k.Lab, k.host.Host, "firewalld", "systemd-resolved")
	m.WriteFile("/lbcluster.deb", readFile(t, built(t, "dist", "lbcluster_*_amd64.deb")))
	m.WriteFile("/stand-in/installer", readFile(t, releaseBin+"/installer"))
	m.WriteFile("/stand-in/settings.json", readFile(t, k.openShift.Dir+"/settings.json"))
	m.WriteFile("/100% mine/blank.qcow2", readFile(t, k.path("blank.qcow2")))
	m.WriteFile("/100% mine/pull-secret.json", readFile(t, k.path("pull-secret.json")))
	m.WriteFile("/100% mine/cluster.yaml", edit(t, blank(t, k.clusterFile(1, 1, 0, 0)), "./openshift-install", "/stand-in/installer",
		"11.0/24", `11.0/24, libvirt_uri: "qemu+tcp:///system"`, fmt.Sprintf(", package: %q", built(t, "dist", "routedlb_*_amd64.deb")), ""))
	inFolder := func(script string) string {
		return m.Shell("cd '/100% mine'; export STAND_IN_DIR=/stand-in; " + script)
	}
	k.AwaitUpTo(emulated, "firewalld", func() error { _, err := m.TryShell("firewall-cmd --state"); return err })
	findings := inFolder("dpkg -i /lbcluster.deb; lbcluster doctor || true")
	contains(t, findings, "/usr/share/lbcluster/routedlb-")
	m.Shell("bash -ec '" + strings.Join(regexp.MustCompile(`firewall-cmd .*`).FindAllString(findings, -1), "\n") + "'")
	if again := inFolder("lbcluster doctor || true"); strings.Contains(again, "firewall-cmd") {
		t.Errorf("the advice was taken, and stays:\n%s", again)
	}
	inFolder(`lbcluster apply > log 2>&1 & until grep -q 'for them to boot' log; do kill -0 $! || { cat log; exit 1; }; sleep 0.1; done
		kill $!; wait; lbcluster render --out rendered`)
	k.host.Shell("virsh destroy ocp-loadbalancer-00")

	master := k.host.Attach("master", "lbc01-0", netip.MustParseAddr("192.168.11.20"))
	master.StartNodeStandIn(netip.MustParseAddr("192.168.11.20"))
	routes := k.host.WatchRoutes()
	agents := attachBalancers(k.host, readFile(t, m.Root+"/100% mine/rendered/routedlb.yaml"), 1)
	serves := func() {
		t.Helper()
		routes.AwaitNextHops(apiVIP, lb1)
		awaitBFDUp(agents)
		k.Await("the API", func() error { _, err := k.Client.Ask(secureAPI); return err })
		k.Await("the hairpin", func() error { _, err := master.Ask(secureAPI); return err })
		cannotReach(t, k.Client, "192.168.100.240:6443", "192.168.11.20:22623")
		k.Await("the resolver", func() error {
			_, err := m.TryShell("getent hosts a.apps.ocp.example.test | grep 192.168.100.250")
			return err
		})
		contains(t, m.Shell("resolvectl default-route lbc01-0"), ": no")
	}
	serves()
	m.Shell("systemctl restart firewalld")
	serves()

	t.Log("it is back after a reboot")
	m.PowerOff()
	k.host.Shell("nft flush ruleset; ip route flush proto 180")
	routes.AwaitNextHops(apiVIP)
	m.Boot()
	serves()

	inFolder("lbcluster destroy --yes")
	if left := m.Shell("set +e; find /etc/systemd -name 'lbcluster*'; grep -rl lbc01 /etc/firewalld; pgrep -x lbcluster; nft list ruleset | grep lbc; ip route show proto 180"); left != "" {
		t.Errorf("left: %s", left)
	}
}
